from datetime import timedelta

import pytest

from planyard.simulator import Fault, Reply
from planyard.trackers.facts import Command, command_in
from tests.harness import advised_submit, read
from tests.trackers.boards import JiraCloud
from tests.trackers.conftest import deliver, every_tracker
from tests.trackers.forges import GitLab
from tests.trackers.standin import BOT, READER, SERVICE


@every_tracker
def test_a_label_gets_one_comment_that_becomes_the_plan_and_then_its_revision(connect, service, kind):
    wire = connect(kind)
    tracker, issue = wire.tracker, wire.tracker.add()
    for number in range(3):
        tracker.say(issue, f"Remark {number}", READER)
    tracker.say(issue, "Build passed", BOT)
    service.simulator.script += [read(), advised_submit(summary="The first plan.")]

    wire.send(tracker.label(issue))
    [comment], [run] = issue.ours, wire.runs
    assert "is planning this" in comment.body
    assert run["ticket"] == {"system": tracker.kind, "key": tracker.key(issue), "url": tracker.page_of(issue)}
    remarks = [f"Comment:\nRemark {number}" for number in range(3)]
    assert service.show(run["id"])["request"] == "\n\n".join([issue.title, issue.body, *remarks])

    wire.plan()
    assert "The first plan." in comment.body
    assert ("h2. Steps" if tracker.kind == "jira" else "## Steps") in comment.body
    assert f"https://plans.example/runs/{run['id']}" in comment.body

    service.simulator.script += [advised_submit(summary="The second plan.")]
    wire.send(tracker.say(issue, "/plan Use Redis"))
    assert "is revising" in comment.body
    assert "The first plan." in comment.body
    wire.plan()
    assert "The second plan." in comment.body
    assert service.show(run["id"], "/plans")["items"][1]["feedback"] == ["Use Redis"]
    assert (issue.ours, len(wire.runs)) == ([comment], 1)


@every_tracker
def test_one_happening_gives_one_run_however_it_is_reported(connect, service, kind):
    wire = connect(kind)
    tracker, issues = wire.tracker, [wire.tracker.add(labels=["plan"]) for _ in range(3)]
    first, second, third = ((tracker.open(issue), tracker.label(issue)) for issue in issues)
    command = tracker.say(tracker.add(), "/plan")
    wire.send(*first, *second[::-1], third[0], command, *first)
    for run in wire.runs:
        service.call("POST", f"/v1/runs/{run['id']}/cancel")
    wire.send(third[1], command)
    assert wire.poll()["poll_error"] is None
    assert [run["status"] for run in wire.runs] == ["cancelled"] * 4
    assert [len(issue.ours) for issue in tracker.issues.values()] == [1] * 4


@every_tracker
def test_only_writers_and_those_allowed_can_spend(connect, kind):
    wire = connect(kind)
    tracker, issue = wire.tracker, wire.tracker.add()
    wire.send(
        tracker.label(issue, by=READER),
        tracker.say(issue, "/plan", READER),
        tracker.label(issue, by=BOT),
        tracker.say(issue, "/plan", BOT),
        tracker.say(issue, "Shall I /plan this?"),
        tracker.label(issue, "bug"),
        tracker.say(tracker.add(), "/plan", SERVICE),
    )
    wire.poll()
    assert (wire.runs, issue.ours) == ([], [])
    assert {event["status"] for event in wire.log} == {"ignored"}
    reasons = " ".join(event["reason"] for event in wire.log)
    assert not [why for why in ("write access", "own account", "start with /plan", "the label") if why not in reasons]

    wire.change(allow=["reader@example.com" if tracker.kind == "linear" else "@Reader"], allow_writers=False)
    wire.send(tracker.say(issue, "/plan"))
    assert wire.runs == []
    wire.send(tracker.say(issue, "/plan", READER))
    assert [run["requested_by"].lower() for run in wire.runs] == [f"reader on {tracker.kind}"]


def test_the_person_whose_token_is_used_can_still_label(connect):
    wire = connect()
    wire.send(wire.tracker.label(wire.tracker.add(), "Plan", by=SERVICE))
    assert len(wire.runs) == 1


def test_jira_falls_back_on_groups_and_an_ignored_event_can_be_replayed(connect, service):
    wire = connect(JiraCloud)
    wire.tracker.shows_permissions = False
    wire.send(wire.tracker.label(wire.tracker.add()))
    [event] = wire.log
    assert (event["status"], wire.runs) == ("ignored", [])
    wire.change(allow=["group:writers"])
    service.call("POST", f"{wire.path}/events/{event['id']}/replay")
    deliver(wire.courier)
    assert len(wire.runs) == 1
    assert service.api.post(f"{wire.path}/events/{event['id']}/replay").status_code == 409


def test_rules_choose_repositories_team_and_profile_and_a_command_overrides_them(connect, service, project):
    service.key("member", "billing")
    service.add_repo("ledger", project, teams=["billing"])
    service.add_repo("web_app", project)
    rules = ["label:money=ledger team=billing profile=solo", "label:full stack=shop,web_app"]
    wire = connect(JiraCloud, map=rules, repo=None, budget_usd=3)
    service.call("PATCH", "/v1/teams/billing", {"name": "accounts"})
    assert wire.change()["map"][0] == "label:money=ledger team=accounts profile=solo"
    tracker = wire.tracker
    wire.send(tracker.label(tracker.add(labels=["Money"])), tracker.label(both := tracker.add(labels=["full stack"])))
    wire.send(tracker.say(tracker.add(labels=["full stack"]), r"/plan repo=web\_app Keep it small"))
    assert sorted((run["repo"], run["team"], run["profile"], run["budget_usd"]) for run in wire.runs) == [
        ("ledger", "accounts", "solo", "3"),
        ("shop", "platform", "advised", "3"),
        ("web_app", "platform", "advised", "3"),
        ("web_app", "platform", "advised", "3"),
    ]
    assert len(both.ours) == 2
    assert service.show(wire.runs[-1]["id"])["request"].endswith("Comment:\nKeep it small")

    wire.send(tracker.say(issue := tracker.add(), "/plan repo=ledger"))
    assert "no repository named {{ledger}}" in issue.ours[0].body
    assert len(wire.runs) == 4


def test_a_ticket_that_matches_nothing_is_told_the_choices_in_the_comment_that_gets_its_plan(connect, service, project):
    service.add_repo("web", project)
    wire = connect(JiraCloud, repo=None)
    wire.send(wire.tracker.label(issue := wire.tracker.add()))
    [comment] = issue.ours
    assert "{{shop}}, {{web}}." in comment.body
    wire.plan(wire.tracker.say(issue, "/plan repo=WEB"))
    wire.plan(wire.tracker.say(issue, "/plan And log it"))
    assert (issue.ours, [(run["repo"], run["plan_version"]) for run in wire.runs]) == ([comment], [("web", 2)])
    assert "Version 2" in comment.body


def test_a_project_that_is_not_the_connections_is_left_alone(connect):
    wire = connect(JiraCloud, projects=["OPS"])
    wire.send(wire.tracker.label(issue := wire.tracker.add()))
    assert (wire.runs, issue.ours) == ([], [])
    assert "project is not" in wire.log[0]["reason"]


def test_feedback_during_a_run_waits_for_its_plan(connect):
    wire = connect()
    tracker, issue = wire.tracker, wire.tracker.add()
    wire.send(tracker.label(issue), tracker.say(issue, "/plan"), tracker.say(issue, "/plan Use Redis"))
    assert [event["status"] for event in wire.log] == ["pending", "ignored", "acted"]
    wire.plan()
    wire.plan()
    assert [run["plan_version"] for run in wire.runs] == [2]


def test_labelling_again_plans_again_only_if_the_ticket_changed_and_runs_are_capped(connect):
    wire = connect(runs_per_ticket=2)
    tracker, issue = wire.tracker, wire.tracker.add()

    def label_later():
        tracker.ahead += timedelta(minutes=1)
        wire.plan(tracker.label(issue))
        return len(wire.runs)

    assert (label_later(), label_later()) == (1, 1)
    issue.body = "Per address instead."
    assert label_later() == 2
    wire.plan(tracker.say(issue, "/plan Again"))
    wire.plan(tracker.say(issue, "/plan"))
    assert [run["plan_version"] for run in wire.runs] == [1, 1]
    assert [("## Steps" in note.body, "limit of 2 runs" in note.body) for note in issue.ours] == [(1, 0), (0, 1)]


def test_a_failure_is_explained_and_a_command_goes_on_from_it(connect, service):
    wire = connect()
    tracker, issue = wire.tracker, wire.tracker.add()
    service.simulator.script += [read(), Fault(400)]
    wire.plan(tracker.label(issue))
    assert "Planning failed" in issue.ours[0].body
    wire.plan(tracker.say(issue, "/plan"))
    assert [run["status"] for run in wire.runs] == ["succeeded"]
    assert "## Steps" in issue.ours[0].body


def test_a_refusal_a_pause_and_a_run_that_cannot_start_are_explained(connect, service):
    wire = connect()
    tracker = wire.tracker
    refused, paused, poor = (tracker.add() for _ in range(3))
    service.simulator.script += [Reply([], stop_reason="refusal")]
    wire.plan(tracker.label(refused))
    assert "The model declined" in refused.ours[0].body

    wire.send(tracker.label(paused))
    service.call("PATCH", "/v1/teams/platform", {"monthly_budget_usd": "0.01"})
    wire.plan(tracker.label(poor))
    assert "is paused" in paused.ours[0].body
    assert "monthly budget" in paused.ours[0].body
    assert "could not start" in poor.ours[0].body
    assert "too small" in poor.ours[0].body

    service.call("PATCH", "/v1/teams/platform", {"monthly_budget_usd": None})
    wire.plan()
    assert "## Steps" in paused.ours[0].body


def test_a_huge_or_unstorable_ticket_keeps_its_start_and_its_latest_comment(connect, service):
    wire = connect(GitLab)
    issue = wire.tracker.add(title="Start \0 \ud83d", body="é" * 400_000)
    wire.send(wire.tracker.say(issue, "/plan The \0 end"))
    request = service.show(wire.runs[0]["id"])["request"]
    assert (request[:9], request[-9:]) == ("Start \ufffd \ufffd", "The \ufffd end")
    assert "left out for its length" in request


@pytest.mark.parametrize(
    ("comment", "command"),
    [
        ("/plan", Command()),
        (" \r\n/PLAN\r\n", Command()),
        ("\\/plan\xa0use Redis", Command(None, "use Redis")),
        ("/plan: repo=`web` first\r\nthen repo=x", Command("web", "first\r\nthen repo=x")),
        ("/plan do it in repo=web.", Command("web", "do it in")),
        ("/planning", None),
        ("/plan/a.py is wrong", None),
        ("> /plan\nWhy?", None),
    ],
)
def test_commands_as_people_type_them(comment, command):
    assert command_in(comment) == command
