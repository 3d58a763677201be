"""What the four stand-in trackers share: tickets, people, faults, and a loopback server."""

import hashlib
import hmac
import json
import re
from collections import deque
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import count
from urllib.parse import parse_qsl, urlsplit

TOKEN = "tracker-token-0123456789"
# Far fewer than clients ask for, so that short lists have several pages.
PAGE = 2


@dataclass(frozen=True)
class User:
    id: int
    name: str
    writes: bool = False
    is_bot: bool = False


SERVICE, WRITER, READER = User(1, "planner", writes=True), User(2, "writer", writes=True), User(3, "reader")
BOT = User(4, "project_7_bot_1", writes=True, is_bot=True)
USERS = (SERVICE, WRITER, READER, BOT)


@dataclass
class Note:
    id: int
    by: User
    body: str
    at: datetime
    is_restricted: bool = False
    edits: int = 0


@dataclass
class Issue:
    number: int
    title: str
    body: str | None
    by: User
    at: datetime
    labels: list = field(default_factory=list)
    labellings: list = field(default_factory=list)
    notes: list = field(default_factory=list)

    @property
    def updated(self):
        return max([self.at, *(note.at for note in self.notes), *(at for _, _, at in self.labellings)])

    @property
    def ours(self):
        return [note for note in self.notes if note.by == SERVICE]


class Refusal(Exception):
    def __init__(self, status, body=None, headers=None):
        self.answer = status, headers or {}, body or {"message": f"Refused with {status}"}


def route(method, pattern):
    def mark(handler):
        handler.route = method, re.compile(pattern)
        return handler

    return mark


class StandIn:
    """`open`, `label` and `say` change a ticket, and return the webhook that reports it as (headers, payload)."""

    def __init__(self):
        self.issues, self.requests, self.url = {}, [], ""
        self.is_public = self.is_service_desk = False
        # Each is used up by one write: "lose" its reply, "limit" its rate, or a status to refuse it with.
        self.write_faults = deque()
        self.ahead = timedelta()
        self._ids = count(100)

    def now(self):
        return datetime.now(UTC) + self.ahead

    def add(self, title="Add rate limiting to the API", body="Per key, please.", labels=(), by=WRITER):
        number = len(self.issues) + 1
        issue = self.issues[number] = Issue(number, title, body, by, self.now(), list(labels))
        issue.labellings += [(label, by, issue.at) for label in labels if self.logs_first_labels]
        return issue

    def open(self, issue):
        return self.opened_event(issue)

    def label(self, issue, name="plan", by=WRITER):
        before = [label for label in issue.labels if label != name]
        issue.labels = [*before, name]
        issue.labellings.append((name, by, self.now()))
        return self.labelled_event(issue, before, by)

    def say(self, issue, text, by=WRITER, is_restricted=False):
        issue.notes.append(Note(next(self._ids), by, text, self.now(), is_restricted))
        return self.comment_event(issue, issue.notes[-1])

    def hmac(self, secret, body):
        return hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()

    def answer(self, request, body):
        parts = urlsplit(request.path)
        self.requests.append((request.command, parts.path))
        try:
            self.authenticate(request.headers, parts.path)
            status, headers, result = self._dispatch(request.command, parts, json.loads(body) if body else None)
        except Refusal as refusal:
            status, headers, result = refusal.answer
        return status, {"Content-Type": "application/json", **headers}, json.dumps(result).encode()

    def _dispatch(self, method, parts, body):
        for name in dir(type(self)):
            wanted, pattern = getattr(getattr(type(self), name), "route", (None, None))
            if wanted == method and (found := pattern.fullmatch(parts.path)):
                result = getattr(self, name)(body or dict(parse_qsl(parts.query)), *found.groups())
                return result if isinstance(result, tuple) else (200, {}, result)
        raise Refusal(404)

    def issue(self, number):
        if int(number) not in self.issues:
            raise Refusal(404)
        return self.issues[int(number)]

    def write(self, text, issue=None, note_id=None, is_restricted=False):
        fault = self.write_faults.popleft() if self.write_faults else None
        if fault == "limit":
            raise self.rate_limit()
        if isinstance(fault, int):
            raise Refusal(fault)
        if len(text) > self.longest:
            raise self.too_long()
        if note_id is None:
            note = Note(next(self._ids), SERVICE, text, self.now(), is_restricted)
            issue.notes.append(note)
        else:
            notes = [note for known in self.issues.values() for note in known.ours if note.id == int(note_id)]
            if not notes:
                raise self.no_comment()
            note = notes[0]
            note.body, note.edits = text, note.edits + 1
        if fault == "lose":
            raise Refusal(504)
        return note

    def rate_limit(self):
        return Refusal(429, headers={"Retry-After": "120"})

    def too_long(self):
        return Refusal(400)

    def no_comment(self):
        return Refusal(404)

    def linked_page(self, items, query):
        assert int(query["per_page"]) <= 100
        page = int(query.get("page", 1))
        more = {"Link": f'<{self.url}/next?page={page + 1}>; rel="next"'} if len(items) > page * PAGE else {}
        return 200, more, items[(page - 1) * PAGE : page * PAGE]
