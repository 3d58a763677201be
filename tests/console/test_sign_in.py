import re
from uuid import uuid4

import httpx2
import pytest

from api import console
from api.console import run as run_page
from tests.cli.conftest import terminal  # noqa: F401
from tests.console.conftest import visitor, words
from tests.harness import free_port

PUBLIC = {"/login", "/login/oidc", "/login/oidc/callback", "/docs"}


def private_routes(method):
    for module in console.PAGES:
        for route in (route for router in module.ROUTERS for route in router.routes):
            if method in route.methods and route.path not in PUBLIC:
                yield re.sub(r"\{\w+\}", str(uuid4()), route.path.replace("{action}", "cancel"))


def test_every_page_and_form_needs_a_sign_in(service):
    stranger = visitor(service, follow_redirects=False)
    stranger.headers["Authorization"] = service.api.headers["Authorization"]
    for method in ("GET", "POST"):
        paths = list(private_routes(method))
        assert len(paths) > 8
        for path in paths:
            assert stranger.request(method, path).headers["location"].startswith("/login"), path


def test_a_link_signs_in_once_and_then_says_how_to_get_another(service):
    link = service.call("POST", "/v1/login-links")
    assert link["url"] == f"http://127.0.0.1:8000{link['path']}"
    first = visitor(service)
    cookie = first.get(link["path"], follow_redirects=False).headers["set-cookie"]
    assert "HttpOnly" in cookie
    assert "SameSite=lax" in cookie
    assert "What should change?" in first.read(link["path"])
    assert "already used" in visitor(service).read(link["path"], 401)
    assert first.cookies["planyard-sign-in"] not in str(service.sql("TABLE sign_ins"))
    assert first.get("/v1/runs").status_code == 401


def test_up_and_login_print_links_that_open_the_console(terminal):  # noqa: F811
    up = terminal.start("up", "--port", free_port(), "--simulate")
    printed = next(line for line in up.stderr if "/login?token=" in line)
    for link in (printed.split()[-1], terminal.run("login").strip()):
        page = words(httpx2.get(link, follow_redirects=True, trust_env=False).text)
        assert re.search("simulated .+ Start with a repository", page)


def test_an_open_stream_says_no_more_once_its_sign_in_has_ended(service, sign_in, monkeypatch):
    monkeypatch.setattr(run_page, "_RECHECK_SECONDS", 0)
    run_id, client = service.submit(), service.serve()
    client.cookies = dict(sign_in("viewer").cookies)
    service.driver.take_turn()
    with client.stream("GET", f"/runs/{run_id}/events?after={service.show(run_id)['event_count'] - 1}") as stream:
        lines = filter(None, stream.iter_lines())
        assert next(lines).startswith("data:")
        service.sql("DELETE FROM sign_ins")
        service.driver.take_turn()
        assert [line for line in lines if not line.startswith("id:")] == []


def test_links_and_sign_ins_expire_and_neither_serves_as_the_other(service, sign_in):
    admin, path = sign_in(), service.call("POST", "/v1/login-links")["path"]
    assert visitor(service, cookies={"planyard-sign-in": path.partition("=")[2]}).get("/runs").url.path == "/login"
    visitor(service).read("/login", 401, token=admin.cookies["planyard-sign-in"])
    service.sql("UPDATE sign_ins SET expires_at = now()")
    visitor(service).read(path, 401)
    assert admin.get("/runs").url.path == "/login"


def test_a_link_to_a_run_lands_there_after_signing_in(service):
    page, stranger = f"/runs/{service.run()['id']}?version=1", visitor(service)
    next = stranger.get(page).url.params["next"]
    refused = stranger.post("/login", data={"key": "wrong", "next": next})
    assert (refused.status_code, f'value="{page}"' in refused.text) == (401, True)
    landed = stranger.post("/login", data={"key": f" {service.key('viewer', 'platform')}\n", "next": next})
    assert landed.url == f"http://testserver{page}"


def test_signing_in_never_leads_to_another_site(service):
    key, stranger = service.key("admin", "platform"), visitor(service, follow_redirects=False)
    for next in ("//example.com", "https://example.com", "/\\example.com", "/\t/example.com", "javascript:1", "/\n/x"):
        assert stranger.post("/login", data={"key": key, "next": next}).headers["location"] == "/"
        assert stranger.get("/login", params={"next": next}).headers["location"] == "/"


def test_a_sign_in_follows_its_key_and_ends_with_it_or_its_team(service, sign_in):
    created = service.call("POST", "/v1/keys", {"team": "platform", "role": "member"})
    holder, other, leaver = visitor(service, created["key"]), sign_in("member", "web"), sign_in()
    service.call("PATCH", f"/v1/keys/{created['id']}", {"role": "viewer"})
    holder.read("/batches/upload", 403)
    service.call("DELETE", f"/v1/keys/{created['id']}")
    service.call("DELETE", "/v1/teams/web")
    service.sql("UPDATE api_keys SET removed_at = NULL")
    kept = visitor(service, cookies=dict(leaver.cookies))
    leaver.send_form("/logout")
    for browser in (holder, other, leaver, kept):
        assert browser.get("/runs").url.path == "/login"


def test_no_form_is_taken_without_its_own_token(service, sign_in):
    admin = sign_in()
    anothers = re.search(r'name="csrf" value="(\w+)"', sign_in().get("/").text)[1]
    for path in private_routes("POST"):
        for fields in ({}, {"csrf": anothers}, {"csrf": "é"}):
            refused = admin.post(path, data={"repo": "shop", "request": "Change it", **fields})
            assert (refused.status_code, "earlier sign-in" in refused.text) == (403, True), path
    assert service.sql("TABLE runs") == []


@pytest.mark.parametrize(
    "headers", [{"Sec-Fetch-Site": "same-site"}, {"Origin": "http://testserver:81"}, {"Origin": "null"}]
)
def test_no_form_is_taken_from_another_site(service, sign_in, headers):
    admin = sign_in()
    admin.headers.update(headers)
    assert "another site" in words(admin.send_form("/", repo="shop", request="Change it").text)
    assert admin.post("/login", data={"key": service.key("admin", "platform")}).status_code == 403


def test_an_upload_is_not_read_until_its_sender_may_spend(service, sign_in):
    def body():
        pytest.fail("the body was read")
        yield b""

    headers = {"Content-Type": "multipart/form-data; boundary=b"}
    assert sign_in("viewer").post("/batches/upload", content=body(), headers=headers).status_code == 403
    stranger = visitor(service, follow_redirects=False)
    assert stranger.post("/batches/upload", content=body(), headers=headers).status_code == 303


def test_cookies_are_secure_behind_https(start_service):
    service = start_service(public_url="https://plans.example.com")
    signed_in = visitor(service, follow_redirects=False).post(
        "/login", data={"key": service.key("admin", "platform")}, headers={"Origin": "https://plans.example.com"}
    )
    assert re.match(r"__Host-planyard-sign-in=.+; Secure", signed_in.headers["set-cookie"])
