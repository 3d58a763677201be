"""Bringing a ticket's comment up to date: created once, and from then on edited."""

import hashlib
from datetime import timedelta

from sqlalchemy import ColumnElement, and_, case, exists, func, select, update

from models.fields import Json
from models.tables import Connection, Delivery, Repo, Run, TicketComment
from planyard.db import seconds_from_now
from planyard.outbox.deliveries import SENT, first_due, settle
from planyard.outbox.http import TIMEOUT_SECONDS, RemoteError
from planyard.outbox.retries import faults_explained, hold, setback
from planyard.runs.plans import plan_documents
from planyard.runtime import Runtime
from planyard.trackers.adapters import TRACKERS
from planyard.trackers.adapters.base import Tracker
from planyard.trackers.comment_text import News, comment_text, reference_of
from planyard.trackers.facts import Ticket
from planyard.trackers.request import is_ours
from planyard.trackers.routing import actor_for, may_show_plan, serves

# Trackers count length in their own ways, after converting the markup, and refuse with one of these.
_MAYBE_TOO_LONG = (400, 413, 422)
_SHORTEST = 4000


def has_room(is_bulk: bool) -> ColumnElement[bool]:
    """Whether a connection may write now. A batch leaves half of the burst to people who are waiting."""
    seconds = {
        kind: (tracker.burst // 2 if is_bulk else tracker.burst - 1) * tracker.seconds_per_write
        for kind, tracker in TRACKERS.items()
    }
    return func.extract("epoch", Connection.paced_until - func.now()) <= case(seconds, value=Connection.kind)


def comment_is_due(is_bulk: bool) -> ColumnElement[bool]:
    due = (Delivery.connection_id == Connection.id, Delivery.is_bulk == is_bulk, Delivery.due_at <= func.now())
    return and_(has_room(is_bulk), exists().where(*due))


def send_next_comment(runtime: Runtime, tracker: Tracker, is_bulk: bool) -> bool:
    """The caller holds the connection's lock. False if none is due."""
    connection = tracker.connection
    with runtime.transaction() as session:
        if not session.scalar(select(has_room(is_bulk)).where(Connection.id == connection.id)):
            return False
        delivery = first_due(session, Delivery.connection_id == connection.id, Delivery.is_bulk == is_bulk)
    if delivery is None:
        return False
    assert delivery.comment
    try:
        with faults_explained():
            values = _Writer(runtime, tracker, delivery.comment).write()
    except RemoteError as error:
        with runtime.transaction() as session:
            hold(session, connection, error)
            settle(session, delivery, setback(delivery, error, runtime.settings.retry_seconds))
    else:
        runtime.persist(lambda session: settle(session, delivery, values))
    return True


class _Writer:
    def __init__(self, runtime: Runtime, tracker: Tracker, comment: TicketComment) -> None:
        self._runtime, self._tracker, self._comment = runtime, tracker, comment

    def write(self) -> Json:
        """The delivery's new values."""
        tracker, comment = self._tracker, self._comment
        # Read again each time, as its project may have been made public since.
        ticket = tracker.ticket(comment.ticket)
        if comment.run_id and not serves(tracker.connection, ticket):
            raise RemoteError("The ticket's project is not one of this connection's.", 403)
        if comment.creating_since and (wait := self._find_lost(ticket)):
            return {"due_at": seconds_from_now(wait)}
        news, longest = self._news(ticket), tracker.longest_comment
        while True:
            body = comment_text(news, tracker.markup, self._runtime.settings, longest)
            try:
                self._put(ticket, body)
            except RemoteError as error:
                longest = len(body) // 2
                if error.http_status not in _MAYBE_TOO_LONG or longest < _SHORTEST:
                    raise
            else:
                return SENT

    def _find_lost(self, ticket: Ticket) -> float:
        """Looks for a comment whose creation had no answer. Returns how much longer it could take to appear."""
        tracker, comment = self._tracker, self._comment
        with self._runtime.transaction() as session:
            now = session.scalars(select(func.now())).one()
        for found in tracker.comments(ticket):
            if is_ours(found, tracker.account, reference_of(comment)):
                self._note(remote_id=found.id, creating_since=None, body_sha256=None)
                return 0
        age = (now - (comment.creating_since or now)).total_seconds()
        return max(4 * TIMEOUT_SECONDS * self._runtime.settings.retry_seconds - age, 0)

    def _news(self, ticket: Ticket) -> News:
        connection = self._tracker.connection
        with self._runtime.transaction() as session:
            session.connection(execution_options={"isolation_level": "REPEATABLE READ"})
            comment = session.get_one(TicketComment, self._comment.id)
            if comment.run_id is None:
                return News(comment, None, None, False)
            run = session.get_one(Run, comment.run_id)
            documents = plan_documents(session, self._runtime.settings, actor_for(connection, run.team_id), run.id)
            is_shown = may_show_plan(connection, ticket, session.get_one(Repo, run.repo_id))
        sound = [document for document in documents if not document.faults]
        return News(comment, run, sound[-1] if sound else None, is_shown and not comment.is_confidential)

    def _put(self, ticket: Ticket, body: str) -> None:
        comment, digest = self._comment, hashlib.sha256(body.encode()).hexdigest()
        if comment.remote_id:
            if digest == comment.body_sha256:
                return
            try:
                self._note(is_write=True, body_sha256=None)
                self._tracker.edit_comment(ticket, comment.remote_id, body)
                self._note(body_sha256=digest)
                return
            except RemoteError as error:
                # The ticket is there, so someone has deleted the comment.
                if error.http_status != 404:
                    raise
        self._note(is_write=True, remote_id=None, creating_since=func.now(), ticket_id=ticket.id)
        try:
            remote_id = self._tracker.create_comment(ticket, body)
        except RemoteError as error:
            if error.is_refusal:
                self._note(creating_since=None)
            raise
        self._note(remote_id=remote_id, creating_since=None, body_sha256=digest)

    def _note(self, is_write: bool = False, **values: object) -> None:
        with self._runtime.transaction() as session:
            noted = update(TicketComment).where(TicketComment.id == self._comment.id).values(values)
            self._comment = session.scalars(noted.returning(TicketComment)).one()
            if is_write:
                step = timedelta(seconds=self._tracker.seconds_per_write)
                paced = update(Connection).values(paced_until=func.greatest(Connection.paced_until, func.now()) + step)
                session.execute(paced.where(Connection.id == self._tracker.connection.id))
