from concurrent.futures import wait
from contextlib import closing

import pytest

from planyard.simulator import Fault
from planyard.trackers.courier import Courier
from tests.harness import advised_submit, read, wait_for
from tests.trackers.boards import JiraCloud, Linear
from tests.trackers.conftest import deliver, every_tracker
from tests.trackers.forges import GitHub, GitLab


def until_sent(wire):
    wait_for(lambda: deliver(wire.courier) or not wire.deliveries(status="pending"))


@every_tracker
def test_a_lost_reply_a_rate_limit_and_a_deleted_comment_each_leave_one_comment(connect, service, kind):
    wire = connect(kind)
    tracker, issue = wire.tracker, wire.tracker.add()
    for number in range(3):
        tracker.say(issue, f"Remark {number}")
    tracker.write_faults += [503, "lose"]
    wire.send(tracker.label(issue))
    until_sent(wire)
    assert (len(issue.ours), list(tracker.write_faults)) == (1, [])

    tracker.write_faults += ["limit"]
    wire.plan()
    tracker.requests.clear()
    wire.poll()
    [held] = wire.deliveries()
    assert (held["status"], held["attempts"], tracker.requests) == ("pending", 0, [])
    assert 100 < service.sql("SELECT extract(epoch FROM held_until - now()) FROM connections")[0][0] <= 120

    issue.notes.remove(issue.ours[0])
    service.sql("UPDATE connections SET held_until = now()")
    deliver(wire.courier)
    [comment] = issue.ours
    assert "Steps" in comment.body


def test_a_crash_after_the_comment_was_made_and_two_workers_at_once_leave_one_comment(connect, service):
    wire = connect()
    issues = [wire.tracker.add() for _ in range(6)]
    for issue in issues:
        wire.receive(wire.tracker.label(issue))
    with closing(Courier(service.runtime)) as other:
        wait_for(lambda: not wait([*other.dispatch(), *wire.courier.dispatch()]).done)
    # What a worker leaves if it dies between the tracker's answer and its own commit.
    service.sql("UPDATE ticket_comments SET remote_id = NULL, creating_since = now()")
    wire.plan()
    assert [["## Steps" in note.body for note in issue.ours] for issue in issues] == [[True]] * 6


def test_the_outbox_is_written_by_the_transaction_that_ends_the_run(connect, service):
    wire = connect()
    wire.send(wire.tracker.label(wire.tracker.add()))
    with service.runtime.engine.connect() as connection:
        connection.exec_driver_sql("UPDATE runs SET status = 'failed', due_at = NULL, finished_at = now()")
        assert connection.exec_driver_sql("SELECT status FROM deliveries").all() == [("pending",)]
    assert service.sql("SELECT status FROM deliveries") == [("sent",)]


def test_a_refused_comment_is_listed_and_can_be_replayed(connect, service):
    wire = connect()
    wire.tracker.write_faults += [403]
    wire.send(wire.tracker.label(issue := wire.tracker.add()))
    [failed] = wire.deliveries(status="failed")
    assert (failed["subject"], failed["run_id"], "403" in failed["reason"]) == ("acme/shop#1", wire.runs[0]["id"], True)
    assert "planyard_failed_deliveries 1.0" in service.api.get("/metrics").text
    for _ in range(2):
        service.call("POST", f"/v1/deliveries/{failed['id']}/replay")
        deliver(wire.courier)
    assert (len(issue.ours), wire.deliveries(status="failed")) == (1, [])


@pytest.mark.parametrize(("kind", "longest"), [(GitHub, None), (JiraCloud, None), (Linear, None), (Linear, 9000)])
def test_a_long_plan_is_shortened_with_a_link(connect, service, kind, longest):
    wire = connect(kind)
    wire.tracker.longest = longest or wire.tracker.longest
    steps = [{"title": f"Step {n}", "detail": "[*] " * 300, "files": ["shop/app.py"]} for n in range(36)]
    service.simulator.script += [read(), advised_submit(steps=steps)]
    wire.plan(wire.tracker.label(issue := wire.tracker.add()))
    body = issue.ours[0].body
    assert ("Step 1" in body, "Step 35" in body, "too long" in body, "plans.example/runs" in body) == (1, 0, 1, 1)
    assert len(body) > wire.tracker.longest / 3


@pytest.mark.parametrize(
    ("kind", "trait"),
    [
        *((kind, "is_public") for kind in (GitHub, GitLab, JiraCloud, Linear)),
        *((kind, "is_service_desk") for kind in (GitLab, JiraCloud)),
    ],
)
def test_outsiders_get_a_link_and_nothing_of_a_private_repository(connect, service, kind, trait):
    wire = connect(kind, allow=["writer", "user-2"])
    tracker = wire.tracker
    setattr(tracker, trait, True)
    planned, failed, unmatched = (tracker.add() for _ in range(3))
    wire.plan(tracker.label(planned))
    service.simulator.script += [Fault(400)]
    wire.plan(tracker.label(failed), tracker.say(unmatched, "/plan repo=nothing"))
    assert "plans.example/runs/" in planned.ours[0].body
    said = " ".join(issue.ours[0].body for issue in (planned, failed, unmatched))
    assert not [leak for leak in ("shop", "app.py", "Steps", wire.runs[1]["reason"][:20]) if leak in said]
    assert bool(planned.ours[0].is_restricted) == (trait == "is_service_desk")

    wire.change(public_repos=["shop"])
    service.call("POST", f"/v1/deliveries/{wire.deliveries()[-1]['id']}/replay")
    deliver(wire.courier)
    assert "Steps" in planned.ours[0].body


@pytest.mark.parametrize("kind", [GitHub, GitLab])
def test_a_public_ticket_gets_the_plan_for_its_own_repository_only(connect, service, kind):
    wire = connect(kind)
    wire.send(wire.tracker.label(issue := wire.tracker.add()))
    wire.tracker.is_public = True
    wire.plan()
    assert "Steps" not in issue.ours[0].body
    for source, is_shown in (("https://elsewhere.example", False), (wire.tracker.url, True)):
        service.call("PATCH", "/v1/repos/shop", {"source": f"{source}/Acme/shop.git"})
        service.call("POST", f"/v1/deliveries/{wire.deliveries()[0]['id']}/replay")
        deliver(wire.courier)
        assert ("Steps" in issue.ours[0].body) == is_shown


@pytest.mark.parametrize("kind", [GitLab, JiraCloud])
def test_restricted_comments_do_not_reach_the_tickets_other_readers(connect, service, kind):
    wire = connect(kind)
    tracker, issue = wire.tracker, wire.tracker.add()
    tracker.say(issue, "Between us", is_restricted=True)
    wire.plan(tracker.label(issue))
    assert "Between us" not in service.show(wire.runs[0]["id"])["request"]
    for text, is_restricted in (("/plan Between us", True), ("/plan Shorter", False)):
        wire.plan(tracker.say(issue, text, is_restricted=is_restricted))
        assert "The plan is ready" in issue.ours[0].body


def batch_of(service, tickets):
    items = [{"repo": "shop", "request": f"Request {n}", "ticket": ticket} for n, ticket in enumerate(tickets)]
    batch_id = service.call("POST", "/v1/batches", {"items": items})["id"]
    service.drain()
    return f"/v1/batches/{batch_id}/post"


@every_tracker
def test_a_batchs_plans_are_posted_once_and_can_be_revised_there(connect, service, kind):
    wire = connect(kind)
    tracker = wire.tracker
    first, second = tracker.add(), tracker.add()
    elsewhere = {"key": tracker.key(first), "url": f"https://other.example/browse/{tracker.key(first)}"}
    path = batch_of(service, [{"url": tracker.page_of(first)}, {"key": tracker.key(second)}, elsewhere])
    assert service.call("POST", path) == {"queued": 2, "skipped": {"with no ticket on a connection": 1}}
    deliver(wire.courier)
    assert service.call("POST", path)["skipped"]["posted already"] == 2
    wire.plan(tracker.say(first, "/plan Use Redis"))
    assert [["Version 2" in note.body for note in issue.ours] for issue in (first, second)] == [[True], [False]]


def test_a_later_batchs_plan_takes_the_earlier_ones_place(connect, service):
    wire = connect()
    ticket = {"key": wire.tracker.key(issue := wire.tracker.add())}
    earlier = batch_of(service, [ticket])
    service.call("POST", earlier)
    wire.send()
    service.call("POST", batch_of(service, [None, ticket]))
    wire.send()
    assert [wire.runs[-1]["id"] in note.body for note in issue.ours] == [True]
    assert service.call("POST", earlier) == {"queued": 0, "skipped": {"with a newer plan on the ticket": 1}}


def test_a_batch_is_paced_and_leaves_room_for_people(connect, service):
    wire = connect()
    tracker = wire.tracker
    issues = [tracker.add() for _ in range(4)]
    path = batch_of(service, [{"key": tracker.key(issue)} for issue in issues[:3]])
    # As after 29 writes at once: two short of a batch's share of GitHub's burst.
    service.sql("UPDATE connections SET paced_until = now() + interval '8.2 s' * 29")
    service.call("POST", path)
    wire.send()
    wire.send(tracker.label(issues[3]))
    assert [len(issue.ours) for issue in issues] == [1, 1, 0, 1]


def test_a_batch_needs_one_connection_of_its_team(connect, service):
    path = batch_of(service, [{"key": "SHOP-1"}])
    service.key("member", "web")
    service.call("PATCH", "/v1/repos/shop", {"teams": ["platform", "web"]})
    connect(JiraCloud, team="web"), connect(Linear, team="web")
    assert service.client("member", "platform").post(path).status_code == 404
    assert "Name the connection" in service.api.post(path).json()["detail"]
    assert service.call("POST", path, {"connection": "linear"})["queued"] == 1
