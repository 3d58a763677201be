import re

import httpx2
import pytest
from joserfc.jwk import ECKey

from planyard.errors import Invalid
from planyard.settings import load_settings
from tests.console.conftest import visitor, words
from tests.console.identity import CLIENT, SECRET, IdentityProvider
from tests.stubs import http_stub

RULES = "planners=platform:member, planners=platform:viewer, web=web:member, staff=platform:viewer, old=gone:admin"
OIDC = {"public_url": "http://testserver", "oidc_client_id": CLIENT, "oidc_client_secret": SECRET, "oidc_groups": RULES}


@pytest.fixture
def provider():
    provider = IdentityProvider()
    with http_stub(provider.answer) as provider.url:
        yield provider


@pytest.fixture
def service(start_service, provider):
    return start_service(oidc_issuer=provider.url, **OIDC)


def callback(browser, next="/"):
    away = browser.get("/login/oidc", params={"next": next}, follow_redirects=False).headers["location"]
    return httpx2.get(away, trust_env=False).headers["location"]


def test_groups_give_a_team_and_role_and_runs_record_the_person(service, provider):
    provider.claims = {"email": "planner@example.com", "groups": ["planners", "unmapped"]}
    for browser in (visitor(service), visitor(service)):
        assert "work account" in browser.read("/login")
        assert "Member in platform API reference" in browser.read(callback(browser))
    run_id = browser.send_form("/", repo="shop", request="Change the api").url.path.removeprefix("/runs/")
    assert service.show(run_id)["requested_by"] == "planner@example.com"

    (key,) = [key for key in service.call("GET", "/v1/keys")["items"] if key["prefix"] == "oidc"]
    service.call("DELETE", f"/v1/keys/{key['id']}")
    provider.claims["groups"] = "staff"
    assert "Viewer in platform" in (demoted := visitor(service)).read(callback(demoted))
    assert browser.get("/runs").url.path == "/login"


def test_someone_in_two_teams_can_open_the_plans_of_both_and_switch(service, provider):
    page, browser = f"/runs/{service.run()['id']}", visitor(service)
    service.call("POST", "/v1/teams", {"name": "web"})
    provider.userinfo = {"groups": ["web", "staff"]}
    landed = browser.get(callback(browser, page))
    assert (landed.url.path, "Simulated plan for" in landed.text) == (page, True)
    assert browser.send_form(f"{page}/revise", feedback="More").status_code == 403
    assert "No runs yet" in browser.read("/runs")
    switched = browser.send_form(re.search(r'formaction="(.+?)"', browser.get("/runs").text)[1])
    assert "Add rate limiting" in switched.text
    ((admin_key,),) = service.sql("SELECT id FROM api_keys WHERE role = 'admin'")
    assert browser.send_form(f"/act-as/{admin_key}").status_code == 404


def test_an_answer_that_does_not_check_out_signs_nobody_in(service, provider):
    browser = visitor(service)
    for fault in ({"aud": "another"}, {"iss": "https://example.com"}, {"nonce": "old"}, {"exp": 1}):
        provider.claims = {"groups": ["planners"], **fault}
        assert "was not accepted" in browser.read(callback(browser), 401), fault
    provider.claims = {"groups": ["old"]}
    assert "is in no group that has a team" in browser.read(callback(browser), 403)
    provider.claims = {"groups": ["planners"]}
    assert "another browser" in visitor(service).read(callback(browser), 401)
    assert "another browser" in browser.read(callback(browser).replace("state=", "state=x"), 401)
    assert "invalid_grant" in browser.read(callback(browser).replace("code=", "code=x"), 401)
    provider.signing_key = ECKey.generate_key()
    assert "was not accepted" in browser.read(callback(browser), 401)
    provider.refuses = True
    assert "access_denied" in browser.read(callback(browser), 401)
    assert service.sql("TABLE sign_ins") == []


def test_keys_still_work_while_the_provider_is_down(start_service, closed_port):
    service = start_service(
        oidc_issuer=f"http://127.0.0.1:{closed_port}", **{**OIDC, "oidc_groups": "*=platform:viewer"}
    )
    assert "did not answer" in words(visitor(service).get("/login/oidc").text)
    assert "No runs yet" in visitor(service, service.key("viewer", "platform")).read("/")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"oidc_issuer": "http://id.example.com"}, "https"),
        ({"public_url": ""}, "PLANYARD_PUBLIC_URL"),
        ({"oidc_groups": "staff=web:boss"}, "GROUP=TEAM:ROLE"),
    ],
)
def test_incomplete_settings_are_refused_with_the_cause(monkeypatch, change, cause):
    for name, value in {"oidc_issuer": "https://id.example.com", **OIDC, **change}.items():
        monkeypatch.setenv(f"PLANYARD_{name.upper()}", value)
    with pytest.raises(Invalid, match=cause):
        load_settings()
