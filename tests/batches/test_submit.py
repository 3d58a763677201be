import csv
import io
import json
import zipfile
from decimal import Decimal

import pytest
from python_calamine import CalamineWorkbook

from planyard.home import Home
from planyard.simulator import Fault
from tests.harness import APP, PROJECT, advised_submit, commit, make_repo, read, wait_for

ITEM = {"repo": "shop", "request": "Change the api"}


def upload(service, text, status=202, **options):
    response = service.api.post("/v1/batches/import", content=text.encode(), params=options)
    assert response.status_code == status, response.text
    return response.json()


def queued(service, batch):
    runs = service.call("GET", "/v1/runs", batch_id=batch["id"])["items"][::-1]
    return [(run["repo"], run["title"]) for run in runs]


@pytest.fixture
def fleet(service, project):
    service.add_repo("svc-api", project, tags=["python"])
    service.add_repo("svc-web", "git@github.com:Acme/Web.git", tags=["node"])
    return service


def test_one_request_fans_out_by_name_glob_or_tag(fleet):
    def repos(*selectors):
        batch = fleet.call("POST", "/v1/batches", {"request": "Move on", "repos": selectors})
        return [repo for repo, _ in queued(fleet, batch)]

    assert repos("svc-*") == ["svc-api", "svc-web"]
    assert repos("tag:python", "shop", "svc-api") == ["svc-api", "shop"]
    assert "'tag:go'" in fleet.api.post("/v1/batches", json={"request": "x", "repos": ["shop", "tag:go"]}).text
    outsider = fleet.client("member", "other")
    assert outsider.post("/v1/batches", json={"request": "x", "repos": ["*"]}).status_code == 422


def test_a_ticket_gets_a_run_in_each_repository_that_its_rules_match(fleet):
    text = 'Key,Title,Labels,Component,Repo\nA-1,Both,"api, UI",,\nB-2,Project,,,\nA-3,Part,,Cart,\n'
    text += "A-4,Own,,,svc-web\nA-5,Rest,,,\n"
    rules = ["label:api=svc-api", "label:ui=svc-web", "project:B=tag:node", "component:cart=svc-api"]
    assert queued(fleet, upload(fleet, text, map=rules, repo="shop")) == [
        *[("svc-api", "Both"), ("svc-web", "Both"), ("svc-web", "Project")],
        *[("svc-api", "Part"), ("svc-web", "Own"), ("shop", "Rest")],
    ]


def test_a_gh_export_finds_its_repository_by_its_url(fleet):
    issues = [{"number": 1, "title": "Known", "url": "https://github.com/acme/web/issues/1"}]
    assert queued(fleet, upload(fleet, json.dumps(issues))) == [("svc-web", "Known")]
    other = json.dumps([{"number": 1, "title": "New", "repository": {"nameWithOwner": "other/web"}}])
    assert "--map repo:other/web=NAME" in upload(fleet, other, 422)["detail"]


def test_all_bad_rows_are_reported_at_once_and_nothing_is_queued_unless_they_are_skipped(service):
    text = "Title,Repo,Profile\nGood,shop,\n,shop,\nA,nope,\nB,nope,\nC,shop,fancy\nD,,\n"
    detail = upload(service, text, 422)["detail"]
    assert [line.partition(":")[0] for line in detail.split("\n")[1:]] == ["Row 3", "Rows 4-5", "Row 6", "Row 7"]
    assert service.sql("TABLE runs") == service.sql("TABLE batches") == []
    batch = upload(service, text, skip_bad=True)
    assert (queued(service, batch), batch["skipped"]) == ([("shop", "Good")], {"bad": 5})


def test_next_weeks_export_pays_only_for_what_changed(service, tmp_path):
    folder = make_repo(tmp_path / "moving", PROJECT)
    service.add_repo("moving", folder)
    week = "Key,Title,Description,Updated\n1,Same,api,{0}\n2,Edited,api {0},{0}\n3,Failed,api,{0}\n1,Same,api,{0}\n"
    service.simulator.script.extend([read(), advised_submit(), read(), advised_submit(), Fault(400)])
    assert upload(service, week.format("Monday"), repo="moving")["skipped"] == {"repeated": 1}
    service.drain()

    def planned(**options):
        preview = upload(service, week.format("Friday"), 200, repo="moving", dry_run=True, **options)
        return [item["title"] for item in preview["items"]]

    assert planned() == planned(replan="stale") == ["Edited", "Failed"]
    assert planned(limit=1) == ["Edited"]
    assert planned(replan="all") == ["Same", "Edited", "Failed"]
    commit(folder, {"shop/app.py": f"{APP}# changed\n"})
    assert (planned(), planned(replan="stale")) == (["Edited", "Failed"], ["Same", "Edited", "Failed"])


def test_the_same_export_sent_twice_at_once_is_queued_once(service):
    text = "Title\n" + "".join(f"Ticket {n}\n" for n in range(200))
    for sent in [service.in_background(lambda: upload(service, text, repo="shop")) for _ in range(3)]:
        sent.result()
    assert service.sql("SELECT count(*) FROM runs") == [(200,)]


def test_a_dry_run_queues_nothing_and_estimates_from_history_once_there_is_some(service):
    def preview():
        return upload(service, "Title,Body,State\nA,api,\nB,,\nC,,closed\n", 200, repo="shop", dry_run=True)

    first = preview()
    assert [(item["request"], item["title_only"]) for item in first["items"]] == [("A\n\napi", False), ("B", True)]
    assert (first["skipped"], first["columns"]["description"], service.sql("TABLE runs")) == ({"closed": 1}, "Body", [])
    assert {cost["basis"] for cost in first["estimate"]} == {"assumptions"}
    costs = [Decimal(service.run()["cost_usd"]) for _ in range(5)]
    live, economy = preview()["estimate"]
    assert (live["basis"], economy["basis"]) == ("history", "assumptions")
    assert abs(Decimal(live["low_usd"]) - 2 * min(costs)) < 0.01 > abs(Decimal(live["high_usd"]) - 2 * max(costs))


@pytest.mark.parametrize("earlier_plans", [0, 1, 5])
def test_an_economy_estimate_without_history_follows_the_live_one(service, earlier_plans):
    for _ in range(earlier_plans):
        service.run()
    tickets = "Title\n" + "".join(f"Ticket {number}\n" for number in range(100))
    live, economy = upload(service, tickets, 200, repo="shop", dry_run=True)["estimate"]
    assert float(economy["low_usd"]) == pytest.approx(float(live["low_usd"]) / 2, abs=0.01)
    assert float(economy["high_usd"]) == pytest.approx(float(live["high_usd"]) * 1.25, abs=0.02)


def test_repositories_are_registered_in_bulk_all_or_none(service):
    def register(text):
        return service.api.post("/v1/repos/import", content=text.encode()).json()

    assert register("https://git.example/a/one.git\r\ngit@git.example:a/two\r\n")["added"] == ["one", "two"]
    table = 'Name;URL;Tags\none;https://git.example/a/one.git;"py, api"\nthree;/srv/three;\n'
    clashes = register(f"{table}two;https://git.example/b/two;\nfour;nonsense;\n")["detail"]
    assert [line.partition(":")[0] for line in clashes.split("\n")[1:]] == ["Row 4", "Row 5"]
    assert register(table) == {"added": ["three"], "changed": ["one"], "unchanged": []}
    assert service.call("GET", "/v1/repos/one")["tags"] == ["py", "api"]


def test_a_batch_reads_one_commit_per_repository_whichever_home_pins_it(service, tmp_path):
    folder = make_repo(tmp_path / "moving", PROJECT)
    service.add_repo("moving", f"file://{folder}")
    service.call("POST", "/v1/batches", {"items": [{**ITEM, "repo": "moving"}] * 3})
    service.driver.take_turn()
    commit(folder, {"later.py": ""})
    service.driver = service.new_driver(home=Home(tmp_path / "other"))
    service.drain()
    assert service.sql("SELECT count(DISTINCT commit), bool_and(status = 'succeeded') FROM runs") == [(1, True)]


def test_an_unreachable_repository_fails_all_its_runs_at_once_and_no_others(service, closed_port):
    service.add_repo("down", f"http://127.0.0.1:{closed_port}/r.git")
    batch = service.call("POST", "/v1/batches", {"items": [{**ITEM, "repo": "down"}] * 50 + [ITEM]})
    service.drain()
    assert service.call("GET", f"/v1/batches/{batch['id']}")["counts"] == {"failed": 50, "succeeded": 1}
    assert service.sql("SELECT sum(failures) FROM runs")[0][0] < 50


def test_runs_with_one_prefix_wait_for_the_first_to_begin_answering(service, gate):
    service.simulator.script.append(lambda request: gate.wait() and read())
    service.call("POST", "/v1/batches", {"items": [ITEM] * 4})
    leader = service.in_background(service.driver.take_turn)
    wait_for(lambda: service.requests)
    while service.driver.take_turn():
        pass
    assert len(service.requests) == 1
    gate.set()
    leader.result()
    service.drain()
    firsts = [exchange for exchange in service.simulator.exchanges if len(exchange.request.messages) == 1]
    assert [first.message["usage"]["cache_read_input_tokens"] > 1000 for first in firsts] == [False, True, True, True]


def test_pause_resume_cancel_and_retry(service, gate):
    path = f"/v1/batches/{service.call('POST', '/v1/batches', {'items': [ITEM] * 3})['id']}"
    service.simulator.script.extend([Fault(400), read(gate=gate)])
    service.driver.take_turn()
    turn = service.turn_in_flight()
    assert service.call("POST", f"{path}/pause")["counts"] == {"failed": 1, "paused": 2}
    gate.set()
    turn.result()
    assert (service.driver.take_turn(), service.sql("SELECT sum(turns) FROM runs")) == (False, [(1,)])
    assert service.call("POST", f"{path}/resume")["counts"] == {"failed": 1, "queued": 2}
    assert service.call("POST", f"{path}/cancel")["counts"] == {"failed": 1, "cancelled": 2}
    service.call("POST", f"{path}/retry")
    service.drain()
    assert service.call("GET", path)["counts"] == {"succeeded": 3}
    run_id = service.call("GET", "/v1/runs")["items"][0]["id"]
    assert [event["status"] for event in service.events(run_id, "status")][:4] == [
        "paused",
        "queued",
        "cancelled",
        "queued",
    ]


@pytest.fixture
def finished(service):
    items = [{**ITEM, "request": "=HYPERLINK(1) [x](y)", "ticket": {"key": "../../A-1"}}, ITEM, ITEM]
    risky = advised_submit(summary="@SUM(1)", questions=["-1 or <b>2</b>?"])
    service.simulator.script.extend([read(), risky, read(), advised_submit(size="L"), Fault(400)])
    path = f"/v1/batches/{service.call('POST', '/v1/batches', {'items': items})['id']}"
    service.drain()
    return path


def test_the_summary_has_sizes_cost_questions_and_shared_files(service, finished):
    summary = service.call("GET", f"{finished}/summary")
    (shop,) = summary["repos"]
    assert (shop["runs"], shop["sizes"], Decimal(shop["cost_usd"])) == (
        3,
        {"S": 1, "M": 0, "L": 1},
        service.simulator.bill,
    )
    assert [asked["questions"] for asked in summary["questions"]] == [["-1 or <b>2</b>?"]]
    assert [(overlap["path"], len(overlap["runs"])) for overlap in summary["overlaps"]] == [("shop/app.py", 2)]


def test_exports_keep_text_as_text_and_numbers_as_numbers(service, finished):
    def export(format):
        return service.api.get(f"{finished}/export", params={"format": format}).content

    first, _, failed = csv.DictReader(io.StringIO(export("csv").decode("utf-8-sig")))
    assert (first["title"][:3], first["summary"], first["questions"][:3]) == ("'=H", "'@SUM(1)", "'-1")
    assert (failed["status"], first["files"]) == ("failed", "modify shop/app.py")

    workbook = export("xlsx")
    header, row, *_ = (
        CalamineWorkbook.from_filelike(io.BytesIO(workbook)).get_sheet_by_index(0, load_merged_cells=False).to_python()
    )
    assert (row[header.index("title")], row[header.index("cost_usd")]) == (
        "=HYPERLINK(1) [x](y)",
        float(first["cost_usd"]),
    )
    assert b"<f>" not in zipfile.ZipFile(io.BytesIO(workbook)).read("xl/worksheets/sheet1.xml")

    lines = [json.loads(line) for line in export("jsonl").splitlines()]
    assert lines == json.loads(export("json"))["items"]
    assert (lines[0]["summary"], lines[0]["cost_usd"]) == ("@SUM(1)", first["cost_usd"])

    archive = zipfile.ZipFile(io.BytesIO(export("markdown")))
    index, plans = archive.read("index.md").decode(), set(archive.namelist()) - {"index.md"}
    assert len(plans) == 2
    assert all(f"]({name})" in index and name.startswith("shop/") and ".." not in name for name in plans)
    assert "[x](y)" not in index
    assert "**failed**" in index
