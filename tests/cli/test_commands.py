"""The commands as clients of a deployment."""

import json
import threading

import pytest

from planyard.simulator import Reply
from tests.harness import PROJECT, git, make_repo, write_files


@pytest.fixture
def planyard(terminal, service):
    http = service.serve()
    terminal.env.update(PLANYARD_URL=str(http.base_url), PLANYARD_API_KEY=http.headers["Authorization"].split()[1])
    return terminal.run


@pytest.fixture
def working(service):
    stop = threading.Event()

    def work():
        while not stop.wait(0.02):
            service.driver.take_turn()

    worker = service.in_background(work)
    yield
    stop.set()
    worker.result()


def test_admins_manage_teams_keys_credentials_and_repositories(planyard, service):
    planyard("teams", "add", "web", "--monthly-budget", "$200")
    assert "site  200" in planyard("teams", "change", "web", "--rename", "site")
    key = json.loads(planyard("keys", "create", "--team", "site", "--name", "ci", "--json"))
    assert "viewer" in planyard("keys", "change", key["id"], "--role", "viewer")
    assert "hunter2" not in planyard("credentials", "add", "bot", stdin="hunter2\n")
    planyard("credentials", "change", "bot", "--username", "robot")
    planyard(
        "repos", "add", "mono", "https://git.example/m.git", "--credential", "bot", "--path", "api", "--team", "site"
    )
    repo = json.loads(planyard("repos", "change", "mono", "--credential", "", "--exclude", "gen/", "--json"))
    assert (repo["credential"], repo["paths"], repo["exclude"], repo["teams"]) == (None, ["api"], ["gen/"], ["site"])
    for kind, name in (("repos", "mono"), ("credentials", "bot"), ("keys", key["id"]), ("teams", "site")):
        assert name in planyard(kind, "list")
        planyard(kind, "remove", name)
        assert name not in str(service.call("GET", f"/v1/{kind}"))


@pytest.mark.usefixtures("working")
def test_plan_exits_zero_only_with_a_plan(planyard, terminal, service):
    run = json.loads(
        planyard("plan", "shop", "Change the api \x1b[2J", "--profile", "thrifty", "--budget", "1", "--json")
    )
    assert (run["profile"], run["budget_usd"]) == ("thrifty", "1")
    shown = [planyard("runs", *command) for command in (["list"], ["show", run["id"]], ["usage", run["id"]])]
    assert all(run["cost_usd"] in output and "\x1b" not in output for output in shown)
    assert planyard("runs", "watch", run["id"]) == shown[1]

    service.simulator.script.append(Reply([], "refusal", category="cyber"))
    for arguments, says in (
        (["shop", "Refuse this"], "refused: "),
        (["shop", "x", "--ref", "nope"], "Unknown ref"),
        (["shop", " "], "request: it is empty"),
        ([".", "x"], "registered names only"),
        (["shop", "x", "--simulate"], "real deployment"),
    ):
        planyard("plan", *arguments, code=1)
        assert says in terminal.stderr


def test_budgets_can_be_raised(planyard, service):
    batch = service.call("POST", "/v1/batches", {"items": [{"repo": "shop", "request": "x"}], "budget_usd": 1})
    (run,) = service.call("GET", "/v1/runs")["items"]
    assert json.loads(planyard("runs", "budget", run["id"], "7.5", "--json"))["budget_usd"] == "7.5"
    assert json.loads(planyard("batch", "budget", batch["id"], "9", "--json"))["budget_usd"] == "9"
    assert "cancelled" in planyard("runs", "cancel", run["id"])
    assert "cancelled=1" in planyard("batch", "list")


@pytest.mark.usefixtures("working")
def test_a_backlog_from_file_to_folder(planyard, terminal, project, tmp_path):
    assert planyard("repos", "import", "-", stdin=f"name,source,tags\nsvc,{project},python\n").startswith("1 added")
    (tickets := tmp_path / "t.csv").write_text("Key,Title,Status\nA-1,Limit the api,Open\nA-2,Old,Done\n")
    preview = planyard("batch", "submit", tickets, "--tag", "python", "--repo", "shop", "--dry-run")
    assert all(part in preview for part in ("2 runs in 2 repositories", "1 closed", "only a title", "economy lane"))
    batch = json.loads(planyard("batch", "submit", tickets, "--map", "project:A=svc", "--watch", "--json"))
    assert "S=0,M=1,L=0" in planyard("batch", "show", batch["id"])
    for destination in ("plans", "plans.xlsx"):
        planyard("batch", "export", batch["id"], tmp_path / destination)
    assert len(list((tmp_path / "plans" / "svc").glob("A-1-Limit-the-api-*.md"))) == 1
    planyard("batch", "export", batch["id"], tmp_path / "plans", code=1)
    assert "not empty" in terminal.stderr

    options = ["--request", "Move on", "--repo", "s*", "--lane", "economy", "--deadline", "8h", "--json"]
    fanned = json.loads(planyard("batch", "submit", *options))
    assert "paused=2" in planyard("batch", "pause", fanned["id"])


def test_doctor_exits_one_when_a_check_fails(planyard, service, closed_port):
    assert "call solo" in planyard("doctor", "--call", "--profile", "solo")
    service.add_repo("gone", "/no/such/folder")
    assert "failed  repository gone" in planyard("doctor", code=1)
    assert "Cannot reach" in planyard("doctor", code=1, PLANYARD_URL=f"http://127.0.0.1:{closed_port}")


def test_locate_answers_an_argument_or_each_line(planyard, terminal):
    assert planyard("locate", "shop", "connect to the db", "--limit", "1") == "shop/db.py\n"
    lines = '\ufeff{"request": "api handler"}\r\n\r\n{"request": "connect", "id": 2}'
    answers = planyard("locate", "shop", "--json", stdin=lines).splitlines()
    assert [json.loads(answer)["files"][0] for answer in answers] == ["shop/app.py", "shop/db.py"]
    planyard("locate", "shop", stdin='{"request": "api"}\nnonsense', code=1)
    assert "Line 2" in terminal.stderr


@pytest.mark.usefixtures("working")
def test_revise_export_stale_and_eval(planyard, service, tmp_path):
    folder = make_repo(tmp_path / "moving", PROJECT)
    service.add_repo("moving", folder)
    run_id = service.finish(service.submit(repo="moving"))["id"]
    assert "Version 2." in planyard("runs", "revise", run_id, "Per user")
    assert json.loads(planyard("runs", "export", run_id, "--format", "json", "--version", "1"))["feedback"] == []
    assert "unchanged" in planyard("runs", "stale", run_id)
    write_files(folder, {"shop/app.py": "rewritten = True\n"})
    git(folder, "commit", "-am", "Rewrite the api handlers")
    assert "changed    shop/app.py" in planyard("runs", "stale", run_id, code=1)
    table = planyard("eval", "moving", "--profiles", "solo, thrifty").splitlines()
    assert [row.split()[:4] for row in table[1:]] == [["solo", "1", "1", "1.0"], ["thrifty", "1", "1", "1.0"]]


def test_finance_closes_a_month_from_the_command_line(planyard, terminal, service, tmp_path):
    service.run()
    terminal.env["PLANYARD_API_KEY"] = service.key("finance", "accounts")
    assert "advisor" in planyard("report", "--by", "team,role", "--period", "this month")
    planyard("report", "--period", "03/04/2026", code=1)
    assert "ambiguous" in terminal.stderr
    planyard("teams", "change", "platform", "--markup", "10%")
    planyard("finance", "price", "--from", "2026-01-01", "--discount", "10%", "--reason", "Contract")
    assert json.loads(planyard("finance", "reprice", "--from", "2026", "--reason", "Contract", "--json"))["adjustments"]
    planyard("finance", "adjust", "--team", "platform", "--month", "last month", "--amount", "$20", "--reason", "Help")
    planyard("finance", "close", "last month", stdin="n\n", code=1)
    assert "22.00" in planyard("finance", "close", "last month", stdin="y\n")
    planyard("finance", "statements", "last month", "-o", str(tmp_path / "out.csv"))
    assert "-001" in (tmp_path / "out.csv").read_text()
