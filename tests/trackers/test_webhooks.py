import json
import time
from datetime import UTC, datetime, timedelta
from urllib.parse import urlencode

import pytest

from planyard.trackers.destinations import new_secret
from tests.harness import SHARED_DATA
from tests.trackers.boards import JiraCloud, Linear
from tests.trackers.conftest import deliver, every_tracker
from tests.trackers.forges import GitHub, GitLab


@every_tracker
def test_what_the_tracker_did_not_sign_is_refused_with_nothing_spent(connect, kind):
    wire = connect(kind)
    tracker, secret = wire.tracker, wire.connection["secret"]
    headers, payload = tracker.label(tracker.add())
    body = json.dumps(payload).encode()
    huge = json.dumps({**payload, "padding": "x" * 2_100_000}).encode()
    attempts = [
        (body, {}, 401),
        (body, tracker.signed(new_secret(), body), 401),
        (body + b" ", tracker.signed(secret, body), 401),
        (body, dict.fromkeys(tracker.signed(secret, body), "é".encode("latin-1")), 401),
        (huge, tracker.signed(secret, huge), 413),
    ]
    tracker.requests.clear()
    for content, signature, status in attempts * 2:
        assert wire.post(content, {**headers, **signature}).status_code == status
    deliver(wire.courier)
    assert (wire.runs, tracker.requests) == ([], [])
    assert {event["status"] for event in wire.log} == {"refused"}
    assert len(wire.log) <= 3

    assert wire.receive((headers, payload)) == "Accepted."
    assert tracker.requests == []


@pytest.mark.parametrize("seconds", [-400, 400])
def test_a_stale_timestamp_is_refused(connect, seconds):
    gitlab, linear = connect(GitLab), connect(Linear)
    body = json.dumps(gitlab.tracker.label(gitlab.tracker.add())[1]).encode()
    at = datetime.now(UTC) + timedelta(seconds=seconds)
    assert gitlab.post(body, gitlab.tracker.signed(gitlab.connection["secret"], body, at)).status_code == 401

    payload = linear.tracker.label(linear.tracker.add())[1]
    body = json.dumps({**payload, "webhookTimestamp": at.timestamp() * 1000}).encode()
    assert linear.post(body, linear.tracker.signed(linear.connection["secret"], body)).status_code == 401
    deliver(linear.courier)
    assert linear.runs == []


def test_gitlabs_plain_token_serves_and_so_does_githubs_form_encoding(connect):
    gitlab, github = connect(GitLab, secret="chosen by an admin\n"), connect(GitHub)
    assert gitlab.connection["secret"] is None
    payload = gitlab.tracker.label(gitlab.tracker.add())[1]
    del payload["user"]["id"]
    assert gitlab.post(json.dumps(payload), {"X-Gitlab-Token": "wrong"}).status_code == 401
    assert gitlab.post(json.dumps(payload), {"X-Gitlab-Token": "chosen by an admin"}).status_code == 200

    headers, payload = github.tracker.label(github.tracker.add())
    body = urlencode({"payload": json.dumps(payload)}).encode()
    github.post(body, {**headers, **github.tracker.signed(github.connection["secret"], body)})
    deliver(github.courier)
    assert sorted(run["ticket"]["system"] for run in github.runs) == ["github", "gitlab"]


@pytest.mark.parametrize("kind", [GitHub, GitLab, JiraCloud])
def test_a_signed_body_of_the_wrong_shape_is_logged_and_answered_200(connect, kind):
    wire = connect(kind)
    wrong = b'{"issue": 1, "object_kind": "note", "webhookEvent": "jira:issue_created"}'
    for body in (b"", b"\xff", b"[]", b"null", b"payload=", b"[" * 100_000, wrong):
        headers = {"X-GitHub-Event": "issues", **wire.tracker.signed(wire.connection["secret"], body)}
        assert wire.post(body, headers).json()["detail"].startswith("Ignored.")


# Each real payload's ticket and actor, if it asks for a plan once its label is the connection's, or its comment /plan.
SAMPLES = {
    "github/issues_opened": ("bug", "user-one/Hello-World#1", "user-one"),
    "github/issues_opened_null_body": ("bug", "user-one/Hello-World#1", "user-one"),
    "github/issues_labeled": ("bug", "user-one/Hello-World#1", "user-one"),
    "github/issues_labeled_app": ("enhancement", "user-two/circadian.nvim#1", "user-two"),
    "github/issue_comment_created": ("bug", "user-one/Hello-World#1", "user-one"),
    "gitlab/issue_labeled": ("critical", "gitlab-org/hello-world#1", "user-one"),
    "gitlab/issue_opened_with_labels": ("API", "gitlabhq/gitlab-test#23", "root"),
    "gitlab/note_on_issue": ("critical", "gitlab-org/hello-world#1", "user-one"),
    "jira/cloud_issue_created": ("test-label", "TES-41", "Test User"),
    "jira/cloud_issue_created_no_description": ("test-label", "TES-41", "Test User"),
    "jira/cloud_issue_labeled": ("sad", "TES-41", "Test User"),
    "jira/cloud_comment_created": ("sad", "TES-41", "Test User"),
    "jira/cloud_comment_with_mention": ("sad", "TES-41", "Test User"),
    "jira/server_comment_created_no_issue": ("sad", "10013", "User Three"),
    "jira/server_issue_commented": ("sad", "PRJA-42", "Test User"),
    "linear/issue_created_with_labels": ("Bug", "3443a709-f2b5-46f2-a136-a0445fd432be", None),
    "linear/comment_created": ("Bug", "f9a37fcf-eb52-44be-a52c-0477f70e9952", "User One"),
}
LABELS = {"github": "bug", "gitlab": "critical", "jira": "test-label", "linear": "Bug"}


@pytest.mark.skipif(not SHARED_DATA.exists(), reason="the samples are absent")
@pytest.mark.parametrize("kind", [GitHub, GitLab, JiraCloud, Linear])
def test_every_real_payload_gives_the_right_action_or_is_ignored(connect, service, kind):
    wire = connect(kind)
    files = sorted((SHARED_DATA / "tickets" / kind.kind).glob("*.json"))
    assert len(files) >= 5
    for file in files:
        payload = {**json.loads(file.read_bytes()), "webhookTimestamp": time.time() * 1000}
        event = "ping" if "zen" in payload else "issue_comment" if "comment" in payload else "issues"
        wire.change(label="plan")
        assert wire.receive(({"X-GitHub-Event": event}, payload)).startswith("Ignored."), file.name
        assert "JSON" not in wire.log[0]["reason"], file.name

        label, ticket, person = SAMPLES.get(f"{kind.kind}/{file.stem}", (LABELS[kind.kind], None, None))
        wire.change(label=label)
        for part, field in (("comment", "body"), ("data", "body"), ("object_attributes", "note")):
            if field in payload.get(part, {}):
                payload[part][field] = "/plan"
        service.sql("DELETE FROM inbound_events")
        wire.receive(({"X-GitHub-Event": event}, payload))
        [logged] = wire.log
        assert logged["status"] == ("pending" if ticket else "ignored"), file.name
        assert not ticket or (logged["ticket"], logged["person"]) == (ticket, person or logged["person"]), file.name
