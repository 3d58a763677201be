from decimal import Decimal

import pytest

from planyard.simulator.script import consult
from tests.harness import APP, PROJECT, git, make_repo, read, submit, write_files


@pytest.fixture
def history(service, tmp_path):
    folder = make_repo(tmp_path / "history", PROJECT)
    for message, files in (
        ("Limit each api handler\n\nSigned-off-by: Someone", {"shop/app.py": f"{APP}# limit", "shop/limits.py": ""}),
        ("Bump the version to 2.0", {"shop/db.py": "# 2.0"}),
        ("Reword the whole readme", {"README.md": "New"}),
        ("wip", {"shop/db.py": "# wip"}),
        ("Pool the database connections", {"shop/db.py": "# pool", ".env": "POOL=3"}),
    ):
        git(write_files(folder, files), "add", "--all")
        git(folder, "commit", "-m", message)
    service.add_repo("history", folder)
    return folder


def evaluate(service, **options):
    path = f"/v1/evaluations/{service.call('POST', '/v1/evaluations', {'repo': 'history', **options})['id']}"
    for run in service.call("GET", "/v1/runs")["items"]:
        service.finish(run["id"])
    return service.call("GET", path)


def test_commits_are_planned_from_their_parents_and_scored_by_their_files(service, history):
    def always_app_py(request):
        if len(request.messages) == 1:
            return read()
        return submit(*[consult()] * bool(request.advisor))

    service.simulator.behaviour = always_app_py
    result = evaluate(service, profiles=["advised", "solo"])
    runs = {(run["commit"], service.show(run["id"])["request"]) for run in service.call("GET", "/v1/runs")["items"]}
    assert runs == {
        (git(history, "rev-parse", "HEAD~1"), "Pool the database connections"),
        (git(history, "rev-parse", "HEAD~5"), "Limit each api handler"),
    }
    advised, solo = result["items"]
    # One commit changed app.py and one other file; the other changed only db.py.
    assert (advised["recall"], advised["precision"], advised["turns"], result["compared"]) == (0.25, 0.5, 2, 2)
    assert [(row["consulted"], row["first_consulted_turn"]) for row in (advised, solo)] == [(1, 2), (0, None)]
    assert abs(2 * (Decimal(advised["cost_usd"]) + Decimal(solo["cost_usd"])) - service.simulator.bill) < 1e-5


@pytest.mark.usefixtures("history")
def test_efforts_compare_the_same_way_and_only_on_commits_that_all_finished(service):
    result = evaluate(service, profiles=["solo"], efforts=["low", "high"], budget_usd="0.19")
    assert [row["variant"] for row in result["items"]] == ["solo/low", "solo/high"]
    assert {exchange.request.effort for exchange in service.simulator.exchanges} <= {"low", "high"}
    assert result["batch"]["counts"]["paused"]
    assert {row["runs"] for row in result["items"]} == {result["compared"]} != {2}


def test_a_repository_with_no_usable_history_says_so(service):
    assert "no recent commit" in service.api.post("/v1/evaluations", json={"repo": "shop", "profiles": ["solo"]}).text
