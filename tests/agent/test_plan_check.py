import pytest

from models.conversation import Entry
from planyard.agent.check import check_plan
from planyard.agent.transcript import Transcript
from planyard.simulator import Reply
from planyard.simulator.script import call
from tests.harness import PROJECT, plan, read, submit
from tests.repos.conftest import workspace_of


@pytest.fixture(scope="module")
def faults_of(tmp_path_factory):
    workspace = workspace_of(tmp_path_factory.mktemp("check"), {**PROJECT, "logo.png": b"\0PNG"}, exclude=("vendor",))
    shown = [["shop/app.py", 1, 10], ["shop/app.py", 11, 12], ["shop/app.py", 20, 30], ["shop/db.py", 1, 1]]
    transcript = Transcript([Entry("results", None, {"shown": shown, "read": ["shop/app.py"]})])
    return lambda **changes: check_plan(plan(**changes), transcript, workspace)[1]


@pytest.mark.parametrize(
    ("action", "path", "fault"),
    [
        ("modify", "shop/app.py", None),
        ("Modify", "./shop//app.py", None),
        ("delete", "shop/db.py", None),
        ("delete", "logo.png", None),
        ("create", "shop/new/limits.py", None),
        ("modify", "shop/gone.py", "does not exist"),
        ("delete", "shop/gone.py", "does not exist"),
        ("modify", "shop/db.py", "have not read it"),
        ("modify", "logo.png", "cannot be read"),
        ("modify", ".env", "cannot be read"),
        ("create", "shop/db.py", "already exists"),
        ("create", ".env", "already exists"),
        ("create", "shop", "is a folder"),
        ("create", "shop/app.py/inner.py", "not a path within"),
        ("create", "../outside.py", "not a path within"),
        ("create", "/etc/cron.d/job", "not a path within"),
        ("create", ".git/hooks/pre-commit", "not a path within"),
        ("create", "vendor/lib.py", "not a path within"),
    ],
)
def test_files(faults_of, action, path, fault):
    faults = faults_of(files=[{"path": path, "action": action, "why": ""}])
    assert [fault in found for found in faults] == ([True] if fault else [])


@pytest.mark.parametrize(
    ("path", "start", "end", "shown"),
    [
        ("shop/app.py", 5, 12, True),
        ("shop/db.py", 1, 1, True),
        ("shop/app.py", 5, 13, False),
        ("shop/app.py", 10, 25, False),
        ("shop/app.py", 0, 2, False),
        ("shop/app.py", 5, 4, False),
        ("shop/app.py", 50, 40, False),
        ("README.md", 1, 1, False),
    ],
)
def test_evidence_must_have_been_shown_in_full(faults_of, path, start, end, shown):
    assert (not faults_of(evidence=[{"path": path, "start_line": start, "end_line": end, "note": ""}])) == shown


def test_other_faults_are_named(faults_of):
    assert "neither exists" in faults_of(steps=[{"title": "", "detail": "", "files": ["ghost.py"]}])[0]
    assert "more than once" in faults_of(files=plan()["files"] * 2)[0]
    assert "size" in faults_of(size="XL")[0]


def test_faults_go_back_and_a_repaired_plan_succeeds(service):
    run = service.run(submit(), read(), submit(), profile="solo")
    (result,) = service.requests[1]["messages"][-1]["content"]
    assert result["is_error"]
    assert "Cannot modify shop/app.py" in result["content"]
    assert "lines 1-2" in result["content"]
    assert (run["status"], run["plan"], run["plan_faults"]) == ("succeeded", plan(), [])
    assert run["excerpts"][0]["text"] == "def handler_0(request):\n    return 'api response 0'"


def test_a_read_in_the_same_turn_as_the_plan_had_not_been_seen(service):
    both = Reply([call("read_file", path="shop/app.py"), call("submit_plan", **plan())])
    assert service.run(both, submit(), profile="solo")["turns"] == 2


def test_after_two_repairs_the_plan_is_kept_with_its_faults_on_a_failed_run(service):
    run = service.run(submit(), submit(), submit(summary="Third."), profile="solo")
    assert (run["status"], run["reason_code"], run["plan"]["summary"]) == ("failed", "plan_check", "Third.")
    assert len(run["plan_faults"]) == 2
    assert "failed its check" in service.api.get(f"/v1/runs/{run['id']}/plan").text

    service.simulator.script.extend([read(), submit()])
    service.call("POST", f"/v1/runs/{run['id']}/retry")
    run = service.finish(run["id"])
    assert (run["status"], run["plan_faults"]) == ("succeeded", [])
