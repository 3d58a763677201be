import json

import pytest

from planyard.runs import sweep
from planyard.simulator import Fault, Reply
from planyard.simulator.script import consult, text
from tests.harness import APP, PROJECT, advised_submit, commit, git, make_repo, plan, read, submit, write_files


def revise(service, run, *script, feedback="Use Redis for the counters"):
    service.simulator.script.extend(script)
    service.call("POST", f"/v1/runs/{run['id']}/revise", {"feedback": feedback})
    run = service.finish(run["id"])
    assert not service.simulator.script
    service.check_books()
    return run


def expire_transcripts(service):
    with service.runtime.transaction() as session:
        assert sweep.expire_transcripts(session, days=0)


@pytest.mark.parametrize("profile", ["advised", "thrifty", "solo", "deep"])
def test_feedback_continues_the_conversation_and_old_versions_stay(service, profile):
    first = service.run(profile=profile)
    earlier = service.requests[-1]
    revised = revise(service, revise(service, first), feedback="Per user")
    assert (revised["status"], revised["plan_version"], revised["turns"]) == ("succeeded", 3, first["turns"] + 2)
    assert service.requests[-1]["messages"][: len(earlier["messages"])] == earlier["messages"]
    assert service.simulator.exchanges[-1].message["usage"]["cache_creation_input_tokens"] < 1000
    versions = service.show(first["id"], "/plans")["items"]
    assert [version["feedback"] for version in versions][1:] == [
        ["Use Redis for the counters"],
        ["Use Redis for the counters", "Per user"],
    ]
    assert (versions[0]["plan"], versions[2]["plan"]) == (first["plan"], revised["plan"])
    assert "Per user" in str(revised["plan"])


def test_a_revision_is_checked_like_any_plan_and_a_failed_one_keeps_the_first(service):
    run = revise(service, service.run(read(), submit(), submit()), *[submit(summary="")] * 3)
    assert (run["status"], run["plan_version"]) == ("failed", 2)
    assert service.call("GET", f"/v1/runs/{run['id']}/plan", format="json", version=1)["faults"] == []


def test_feedback_waits_for_an_open_advisor_call_and_no_plan_counts_before_it(service):
    run = service.run(read(consult()), Reply(advised_submit().blocks, leave_advisor_open=True))
    run = revise(service, run, submit(summary="Too early."), submit(summary="Revised."))
    assert ["<feedback>" in str(request) for request in service.requests[-2:]] == [False, True]
    assert (run["plan"]["summary"], run["plan_version"]) == ("Revised.", 2)


def test_a_revision_gets_its_tools_and_turns_back_after_the_last_resort(start_service):
    service = start_service(profiles={"solo": {"max_turns": 2}})
    run = service.run(read(), Reply([text(json.dumps(plan()))]), profile="solo")
    assert revise(service, run, submit())["plan_version"] == 2
    assert "tool_choice" not in service.requests[-1]


def test_after_the_transcript_has_expired_a_revision_starts_from_the_plan(service):
    first = service.run(read(), advised_submit(summary="The first idea."))
    expire_transcripts(service)
    run = revise(service, first, Fault(400))
    assert (run["status"], run["plan"]) == ("failed", first["plan"])
    expire_transcripts(service)
    sent = len(service.requests)
    service.call("POST", f"/v1/runs/{run['id']}/retry")
    assert service.finish(run["id"])["plan_version"] == 2
    opening, feedback = service.requests[sent]["messages"]
    assert "rate limiting" in str(opening)
    assert all(part in str(feedback) for part in ("The first idea.", "Use Redis"))


def test_only_a_finished_run_with_a_plan_can_be_revised(service):
    def status(run_id, feedback="More"):
        return service.api.post(f"/v1/runs/{run_id}/revise", json={"feedback": feedback}).status_code

    planless, planned = service.run(Fault(400))["id"], service.run()["id"]
    assert [status(planless), status(planned, " "), status(planned), status(planned)] == [409, 422, 202, 409]


def test_the_prompt_export_is_self_contained(service):
    run = revise(service, service.run(read(), advised_submit(), request="Limit it\n```\nfenced\n```"), submit())
    prompt = service.api.get(f"/v1/runs/{run['id']}/plan", params={"format": "prompt"}).text
    assert "````text\nLimit it\n```\nfenced\n```\n````" in prompt
    assert all(part in prompt for part in ("Use Redis", "Add a decorator.", "def handler_0", run["commit"][:12]))
    assert service.api.get(f"/v1/runs/{run['id']}/plan", params={"version": 3}).status_code == 404


def test_a_clone_links_to_its_origin_only_for_a_commit_that_was_pushed(service, tmp_path):
    folder = make_repo(tmp_path / "clone", PROJECT)
    git(folder, "remote", "add", "origin", "git@github.com:acme/shop.git")
    git(folder, "update-ref", "refs/remotes/origin/main", "HEAD")
    service.add_repo("clone", folder)
    pushed = service.run(read(), advised_submit(), repo="clone")
    commit(folder, {"local.py": ""})
    local = service.run(read(), advised_submit(), repo="clone")
    link = f"(https://github.com/acme/shop/blob/{pushed['commit']}/shop/app.py#L1-L2)"
    assert link in service.api.get(f"/v1/runs/{pushed['id']}/plan").text
    assert "github.com" not in service.api.get(f"/v1/runs/{local['id']}/plan").text


@pytest.mark.parametrize(
    ("changes", "stale", "files", "cited"),
    [
        ({"README.md": "Unrelated"}, False, ["unchanged", "unchanged"], ("unchanged", 1)),
        ({"shop/app.py": f"# One\n# Two\n{APP}"}, True, ["changed", "unchanged"], ("moved", 3)),
        ({"shop/app.py": APP.replace("response 0", "reply 0")}, True, ["changed", "unchanged"], ("changed", None)),
        ({"shop/limits.py": ""}, True, ["unchanged", "created"], ("unchanged", 1)),
        (None, True, ["deleted", "unchanged"], ("deleted", None)),
    ],
)
@pytest.mark.parametrize("in_git", [True, False])
def test_staleness(service, tmp_path, in_git, changes, stale, files, cited):
    folder = (make_repo if in_git else write_files)(tmp_path / "moving", PROJECT)
    service.add_repo("moving", f"file://{folder}" if in_git else folder)
    planned = [*plan()["files"], {"path": "shop/limits.py", "action": "create", "why": ""}]
    run = service.run(read(), advised_submit(files=planned), repo="moving")
    if changes is None:
        (folder / "shop" / "app.py").unlink()
    (commit if in_git else write_files)(folder, changes or {})
    found = service.show(run["id"], "/staleness")
    assert (found["stale"], [file["state"] for file in found["files"]]) == (stale, files)
    assert [(line["state"], line["now_at_line"]) for line in found["evidence"]] == [cited]
    assert len(service.requests) == 2
