from datetime import timedelta
from unittest.mock import Mock

from tests.trackers.boards import JiraCloud
from tests.trackers.conftest import every_tracker
from tests.trackers.forges import GitHub, GitLab
from tests.trackers.standin import READER, Refusal


@every_tracker
def test_polling_alone_serves_and_never_reaches_back_before_the_connection(connect, serve, kind):
    tracker = serve(kind())
    tracker.ahead = timedelta(seconds=-30)
    old = tracker.add(labels=["plan"])
    tracker.say(old, "/plan")
    labelled, commanded = tracker.add(), tracker.add()
    tracker.ahead = timedelta()
    wire = connect(tracker)

    tracker.say(old, "Any news?")
    for name in ("bug", "api", "plan"):
        tracker.label(labelled, name)
    for text in ("One", "Two", "/plan"):
        tracker.say(commanded, text)
    opened = tracker.add(labels=["plan"])
    tracker.label(tracker.add(), by=READER)
    assert wire.poll()["poll_error"] is None
    wire.plan()
    wire.poll()
    assert sorted(run["ticket"]["key"] for run in wire.runs) == list(map(tracker.key, (labelled, commanded, opened)))
    assert [len(issue.ours) for issue in tracker.issues.values()] == [0, 1, 1, 1, 0]

    tracker.say(labelled, "/plan Use Redis")
    wire.poll()
    wire.plan()
    assert "Version 2" in labelled.ours[0].body


def test_a_poll_that_fails_is_made_up_for_by_the_next(connect, service, monkeypatch):
    wire = connect()
    service.sql("UPDATE connections SET created_at = now() - interval '1 day'")
    wire.tracker.ahead = timedelta(hours=-3)
    wire.tracker.add(labels=["plan"])
    with monkeypatch.context() as patch:
        patch.setattr(wire.tracker, "app_key", "which makes the token wrong")
        failed = wire.poll()
    assert ("401" in failed["poll_error"], failed["polled_at"]) == (True, None)
    assert (wire.poll()["poll_error"], len(wire.runs)) == (None, 1)


def test_jiras_empty_answer_to_a_dead_token_is_not_taken_for_no_news(connect):
    wire = connect(JiraCloud)
    as_a_stranger = Refusal(200, {"issues": []}, {"X-Seraph-LoginReason": "AUTHENTICATED_FAILED"})
    wire.tracker.authenticate = Mock(side_effect=as_a_stranger)
    polled = wire.poll()
    assert (polled["poll_error"], polled["polled_at"]) == ("Jira did not accept the token.", None)

    def refuse_without_a_sign(headers, path):
        raise Refusal(401) if path.endswith("/myself") else Refusal(200, {"issues": []})

    wire.tracker.authenticate = refuse_without_a_sign
    assert wire.poll()["polled_at"] is None


def test_a_missing_project_is_reported_and_holds_back_no_other(connect):
    wire = connect(projects=["acme/gone", "acme/shop"])
    wire.tracker.add(labels=["plan"])
    polled = wire.poll()
    assert ("acme/gone" in polled["poll_error"], bool(polled["polled_at"]), len(wire.runs)) == (True, True, 1)


def test_a_forge_is_polled_for_its_mapped_repositories_and_for_projects_that_were_heard_from(connect, serve, service):
    heard = connect(projects=[])
    heard.tracker.add(labels=["plan"])
    assert "no project to poll" in heard.poll()["poll_error"]
    heard.send(heard.tracker.say(heard.tracker.add(), "Hello"))
    heard.poll()
    assert [run["repo"] for run in heard.runs] == ["shop"]

    tracker = serve(GitHub())
    service.add_repo("hosted", f"{tracker.url}/acme/shop.git")
    mapped = connect(tracker, projects=[], repo=None)
    tracker.add(labels=["plan"])
    mapped.poll()
    assert [run["repo"] for run in mapped.runs] == ["shop", "hosted"]


def test_strangers_public_gitlab_project_is_not_polled(connect):
    wire = connect(GitLab)
    wire.tracker.members = (2,)
    wire.tracker.add(labels=["plan"])
    assert ("not a member" in wire.poll()["poll_error"], wire.runs) == (True, [])
