import csv
import io
import re
from datetime import UTC, datetime
from decimal import Decimal
from html import unescape

from api.console.formats import usd
from planyard.runs import holds, sweep
from planyard.simulator import Reply
from planyard.simulator.script import text
from tests.console.conftest import visitor, words
from tests.harness import PROJECT, advised_submit, commit, make_repo, read

TICKETS = b"Issue key,Summary,Status\nSHOP-1,Limit the api,Open\nSHOP-2,Cache the api,Open\nSHOP-3,Old,Done\n"
HOSTILE = (
    '</textarea><script>alert(1)</script><img src="//example.com/x"> ![a](//example.com/y) [b](//example.com) \u202e'
)


def pages_of(run_id, batch_id):
    return [
        *("/runs", "/batches", "/spend", "/spend?by=repo", "/spend?by=model", "/spend/budgets", "/status", "/docs"),
        *(f"/runs/{run_id}", f"/batches/{batch_id}"),
    ]


def test_empty_pages_say_what_to_do_next(service, sign_in, project):
    service.call("DELETE", "/v1/repos/shop")
    admin = sign_in()
    assert "planyard repos add NAME SOURCE --team web" in sign_in("member", "web").read("/")
    assert "Ask for a plan" in admin.read("/runs")
    assert "Upload a file" in admin.read("/batches")
    assert "ask for a plan" in admin.read("/spend")
    assert "Start one with planyard worker" in admin.read("/status")
    assert "Start with a repository" in admin.read("/")
    assert admin.send_form("/repos", name="a b", source=str(project)).status_code == 422
    assert "What should change?" in admin.send_form("/repos", name="shop", source=str(project)).text
    assert sign_in("member").send_form("/repos", name="other", source=str(project)).status_code == 403


def test_a_refused_request_keeps_its_text_and_a_double_click_pays_once(service, sign_in):
    member, form = sign_in("member"), {"repo": "shop", "request": "Limit the api\r\nPer key", "form_id": "1"}
    for budget, cause in (("0.0001", "too small"), ("lots", "budget_usd")):
        refused = member.send_form("/", **form, budget_usd=budget)
        assert (refused.status_code, cause in refused.text) == (422, True)
        assert ">Limit the api\nPer key</textarea>" in refused.text
    (page,) = {member.send_form("/", **form, budget_usd="$2", ref="").url.path for _ in range(2)}
    run = service.show(page.removeprefix("/runs/"))
    assert (run["request"], run["budget_usd"], run["ref"]) == ("Limit the api\nPer key", "2", None)
    assert member.send_form("/", **form, budget_usd="3").url.path != page


def test_the_timeline_has_every_attempt_and_keeps_its_costs_when_the_transcript_expires(service, sign_in):
    run = service.run(read(breaks="drop"), read(), advised_submit())
    viewer, usage = sign_in("viewer"), service.show(run["id"], "/usage")["items"]
    page = viewer.read(f"/runs/{run['id']}")
    assert re.search("Turn 1 unknown .+ Turn 1, attempt 2 .+ Read shop/app.py .+ Turn 2 .+ Consulted claude-opus", page)
    with service.runtime.transaction() as session:
        assert sweep.expire_transcripts(session, 0) == 1
    expired = viewer.read(f"/runs/{run['id']}")
    assert "Read shop/app.py" not in expired
    assert "def handler_0" in expired
    for item in usage:
        assert usd(item["cost_usd"] or item["bound_usd"]) in expired


def test_a_run_is_cancelled_retried_given_money_and_revised(service, sign_in):
    member, page = sign_in("member"), f"/runs/{(run_id := service.submit())}"
    assert "Cancelled by platform-member" in member.send_form(f"{page}/cancel").text
    member.send_form(f"{page}/retry")
    member.send_form(f"{page}/budget", budget_usd="0")
    assert service.finish(run_id)["status"] == "paused"
    assert "Run budget" in member.read("/status")
    member.send_form(f"{page}/budget", budget_usd="7")
    assert service.finish(run_id)["status"] == "succeeded"
    refused = member.send_form(f"{page}/revise", feedback="Keep it small", budget_usd="0")
    assert (refused.status_code, "Keep it small</textarea>" in refused.text) == (409, True)
    member.send_form(f"{page}/revise", feedback="Keep it small")
    service.finish(run_id)
    assert "Revised for Keep it small" in member.read(page)
    assert "Keep it small" not in member.read(page, version=1)
    assert "the latest is 2" in member.read(page, 404, version=3)
    assert member.get(f"{page}/plan").text == service.api.get(f"/v1{page}/plan").text


def test_staleness_names_what_changed(service, sign_in, tmp_path):
    service.add_repo("moving", folder := make_repo(tmp_path / "moving", PROJECT))
    page, viewer = f"/runs/{service.run(read(), advised_submit(), repo='moving')['id']}/staleness", sign_in("viewer")
    assert "Up to date" in viewer.read(page)
    commit(folder, {"shop/app.py": "import os\n" + PROJECT["shop/app.py"]})
    assert "shop/app.py was changed Cited lines shop/app.py:1-2 moved to line 2" in viewer.read(page)
    service.call("DELETE", "/v1/repos/moving")
    assert "Could not check" in viewer.read(page, 404)


def test_other_peoples_text_stays_text_on_every_page(service, tmp_path):
    files = {**PROJECT, "shop/app.py": f"# {HOSTILE}\n{PROJECT['shop/app.py']}"}
    service.add_repo("odd", make_repo(tmp_path / "odd", files))
    step = {"title": HOSTILE, "detail": f"{HOSTILE}\n\n```<b>\n{HOSTILE}\n```\n__init__.py", "files": ["shop/app.py"]}
    service.simulator.script.extend(
        [read(text(HOSTILE)), advised_submit(summary=HOSTILE, steps=[step], questions=[HOSTILE])]
    )
    item = {"repo": "odd", "request": f"{HOSTILE}\n{HOSTILE}", "ticket": {"key": HOSTILE, "url": "javascript:alert(1)"}}
    batch_id = service.call("POST", "/v1/batches", {"items": [item]})["id"]
    service.drain()
    (run,) = service.call("GET", "/v1/runs")["items"]
    admin = visitor(service, service.call("POST", "/v1/keys", {"team": "x", "role": "admin", "name": HOSTILE})["key"])
    responses = [admin.get(path) for path in ("/", f"/batches/{batch_id}/summary", *pages_of(run["id"], batch_id))]
    assert "__init__.py" in responses[-2].text
    responses += [
        admin.get(path, params=dict.fromkeys(("q", "repo", "period"), HOSTILE)) for path in ("/runs", "/spend")
    ]
    upload = {"file": ("t.tsv", f"key\ttitle\nA-1\t{HOSTILE}\n")}
    responses.append(admin.send_form("/batches/upload", upload, repo="odd"))
    for response in responses:
        assert "&lt;script&gt;alert(1)" in response.text
        assert "default-src 'none'" in response.headers["content-security-policy"]
        assert not re.search("<script>|<b>|\u202e", response.text)
        assert all(re.match("/(?!/)|#", url) for url in re.findall(r'<[^>]*(?:href|src|action)="(.*?)"', response.text))


def test_each_role_sees_and_does_what_the_api_lets_it(service, sign_in):
    item = {"repo": "shop", "request": "CONFIDENTIAL api"}
    batch_id = service.call("POST", "/v1/batches", {"items": [item]})["id"]
    service.drain()
    run_id = service.call("GET", "/v1/runs")["items"][0]["id"]
    run, batch = f"/runs/{run_id}", f"/batches/{batch_id}"
    content = [f"{run}/plan", f"{run}/events", f"{run}/staleness", f"{batch}/summary", f"{batch}/export"]
    finance, viewer, outsider = sign_in("finance"), sign_in("viewer"), sign_in("member", "web")
    for path in pages_of(run_id, batch_id):
        assert not re.search("CONFIDENTIAL|app.py", finance.read(path)), path
        assert not re.search("Revise this|Upload a file", viewer.read(path)), path
        assert not re.search("CONFIDENTIAL|platform", outsider.read(path, 404 if path in (run, batch) else 200)), path
    for path in content:
        assert [browser.get(path).status_code for browser in (viewer, finance, outsider)] == [200, 403, 404], path
    finance.read("/runs", 403, q="confidential")
    for path in ("/", f"{run}/cancel", f"{run}/retry", f"{batch}/pause", "/spend/budgets/platform"):
        assert [browser.send_form(path).status_code for browser in (viewer, finance)] == [403, 403], path
    assert outsider.send_form(f"{run}/revise", feedback="More").status_code == 404
    assert viewer.send_form("/spend/months/2020-01/close").status_code == 403
    viewer.read("/spend/months/2020-01/statements", 403)


def test_a_file_is_previewed_queued_steered_and_summarised(service, sign_in):
    member, file = sign_in("member"), {"file": ("jira.csv", TICKETS)}
    assert "Choose a file" in member.send_form("/batches/upload").text
    assert "it has no repository" in member.send_form("/batches/upload", file).text
    preview = words(member.send_form("/batches/upload", file, map="project:SHOP=shop\r\n").text)
    assert re.search("2 tickets to plan .+ 1 closed .+ SHOP-1 Limit the api", preview)
    assert service.sql("TABLE batches") == []
    form = {"repo": "shop", "budget_usd": "20", "queue": "yes", "form_id": "1"}
    (page,) = {member.send_form("/batches/upload", file, **form).url.path for _ in range(2)}
    assert "2 runs are paused" in member.send_form(f"{page}/pause").text
    assert "of $30.00" in member.send_form(f"{page}/budget", budget_usd="30").text
    member.send_form(f"{page}/resume")
    service.drain()
    assert "2 of 2 planned" in member.read("/batches")
    assert "None of its runs is failed" in member.read(page, status="failed")
    assert "shop/app.py 2 SHOP-1 SHOP-2" in member.read(f"{page}/summary")
    assert "SHOP-2" in member.get(f"{page}/export?format=csv").text


def test_every_link_on_the_spend_page_leads_to_the_runs_that_spent_it(service, sign_in):
    advised = service.run(read(breaks="drop"), read(), advised_submit(), request="Advised")
    refused = service.run(read(), Reply([], "refusal", category="bio"), request="Refused", profile="solo")
    service.submit("Unspent")
    admin, led_to = sign_in(), {}
    for by in ("team", "repo", "model"):
        page = admin.get("/spend", params={"by": by}).text
        assert f"Cost {usd(Decimal(advised['cost_usd']) + Decimal(refused['cost_usd']))}" in words(page)
        for path in set(re.findall(r'href="(/runs\?.+?)"', page)):
            found = re.findall("Advised|Refused|Unspent", admin.read(unescape(path)))
            assert led_to.setdefault(path.rpartition(";")[2], found) == found
    both = ["Refused", "Advised"]
    assert led_to == {
        **dict.fromkeys(
            ("team=platform", "repo=shop", "model=claude-sonnet-5-5", "role=executor", "outcome=useful"), both
        ),
        **{name: ["Advised"] for name in ("model=claude-opus-5-5", "role=advisor", "outcome=unknown")},
        "outcome=wasted": ["Refused"],
    }


def test_a_month_is_closed_and_its_statements_downloaded(service, sign_in):
    finance, admin = sign_in("finance"), sign_in()
    service.call("POST", "/v1/adjustments", {"team": "platform", "amount_usd": 12, "reason": "r", "month": "2020-01"})
    assert "platform draft $0.00 $12.00" in finance.read("/spend/months", month="2020-01")
    assert "No repository" in finance.read("/spend", period="2020", by="repo")
    assert "has not ended" in finance.send_form(f"/spend/months/{datetime.now(UTC):%Y-%m}/close").text
    assert "Closed by platform-finance" in finance.send_form("/spend/months/2020-01/close").text
    (line,) = csv.DictReader(io.StringIO(finance.get("/spend/months/2020-01/statements").content.decode("utf-8-sig")))
    assert (line["number"], Decimal(line["amount_usd"])) == ("2020-01-001", 12)
    assert finance.get("/spend/export?by=team&period=2020").json()["total"]["cost_usd"] == "12"
    admin.send_form("/spend/budgets/platform", monthly_budget_usd="250")
    assert "$250.00" in finance.read("/spend/budgets")
    admin.send_form("/spend/budgets/platform", monthly_budget_usd="")
    assert "no cap" in finance.read("/spend/budgets")


def test_status_says_why_the_queue_is_held(service, sign_in):
    run_id = service.submit()
    with service.runtime.transaction() as session:
        holds.place(session, "*", "no_credit", "The account has no credit.", 60, by_probe=False)
    member = sign_in("member")
    assert re.search("1 run .+ Every model is on hold. The account has no credit.", member.read("/status"))
    assert "The account has no credit." in member.read(f"/runs/{run_id}")


def test_an_admin_sees_failed_deliveries_and_sends_them_again(service, sign_in, closed_port):
    service.call("POST", "/v1/callbacks", {"name": "ci", "url": f"http://127.0.0.1:{closed_port}"})
    for _ in range(2):
        service.call("POST", f"/v1/runs/{service.submit()}/cancel")
    admin, member = sign_in(), sign_in("member")
    assert "No ticket comment or callback has failed" in admin.read("/status")
    failed = service.sql("UPDATE deliveries SET status = 'failed', due_at = NULL, reason = 'Gone away' RETURNING id")
    assert admin.read("/status").count("Callback run.cancelled Gone away ci") == 2
    assert "deliveries" not in member.read("/status")
    assert member.send_form("/status/replay").status_code == 403
    assert admin.send_form(f"/status/replay/{failed[0].id}").text.count("Gone away") == 1
    admin.send_form("/status/replay")
    assert service.sql("SELECT status FROM deliveries") == [("pending",)] * 2


def test_a_bad_address_gets_a_page_that_names_the_cause(sign_in):
    admin = sign_in()
    for path, status, cause in (
        ("/nowhere", 404, "no page at this address"),
        ("/runs/12", 422, "run_id"),
        ("/runs?since=9999-12-31", 422, "since"),
        ("/runs?cursor=x", 422, "cursor"),
        ("/runs?q=%00'%26!:*\\", 200, "No run matches"),
        ("/spend?period=03/04/2026", 422, "ambiguous"),
        ("/spend?period=last+9999+days", 422, "ten years"),
        ("/spend?by=colour", 422, "by"),
        ("/spend/months?month=2026", 422, "whole month"),
    ):
        assert cause in admin.read(path, status), path
    assert admin.get("/v1/nowhere").headers["content-type"] == "application/problem+json"
