"""From a label or a command to a run: the one flow that every tracker shares."""

from dataclasses import dataclass, field
from datetime import timedelta
from uuid import UUID

from pydantic import ValidationError
from sqlalchemy import ColumnElement, and_, exists, func, or_, select, update
from sqlalchemy.orm import Session

from models.fields import Json
from models.runs import ACTIVE, UNFINISHED, NewRun, Revision
from models.tables import InboundEvent, Run, TicketComment
from planyard.errors import Conflict, Invalid, NotFound, describe_faults
from planyard.outbox.deliveries import arm
from planyard.outbox.http import RemoteError
from planyard.outbox.retries import faults_explained, hold, setback
from planyard.runs import control
from planyard.runs.lifecycle import lock_run
from planyard.runs.submit import submit_run
from planyard.runtime import Runtime
from planyard.trackers.adapters.base import Tracker
from planyard.trackers.facts import Command, Ignored, Ticket, Trigger, command_in
from planyard.trackers.request import request_of
from planyard.trackers.routing import Route, Router, actor_for, may_show_plan, serves
from planyard.trackers.thread import Thread

# `opened`, `labeled` and a poll give one labelling times that differ a little.
_SAME_LABELLING = timedelta(seconds=10)
_MOST_CHOICES = 50


def event_is_due() -> ColumnElement[bool]:
    is_busy = or_(Run.status.in_(UNFINISHED), Run.lease.is_not(None))
    return and_(InboundEvent.due_at <= func.now(), ~exists().where(Run.id == InboundEvent.awaited_run_id, is_busy))


def act_on_next(runtime: Runtime, tracker: Tracker) -> bool:
    """The caller holds the connection's lock. False if no event is due."""
    with runtime.transaction() as session:
        due = select(InboundEvent).where(InboundEvent.connection_id == tracker.connection.id, event_is_due())
        if (event := session.scalar(due.order_by(InboundEvent.due_at).limit(1))) is None:
            return False
    try:
        with faults_explained():
            _act(runtime, tracker, event)
    except RemoteError as error:
        with runtime.transaction() as session:
            hold(session, tracker.connection, error)
            _update(session, event, setback(event, error, runtime.settings.retry_seconds))
    return True


def _act(runtime: Runtime, tracker: Tracker, event: InboundEvent) -> None:
    trigger = Trigger.model_validate(event.trigger)
    # Payloads are partial, and may be old.
    ticket = tracker.ticket(trigger.ticket)
    try:
        _check_allowed(tracker, trigger, ticket)
    except Ignored as ignored:
        with runtime.transaction() as session:
            _update(session, event, {"ticket": ticket.key, "status": "ignored", "due_at": None, "reason": str(ignored)})
        return
    request = request_of(ticket, tracker.comments(ticket), tracker.account, trigger.comment)
    with runtime.transaction() as session:
        # The lock can be lost with its database connection, but the event is still acted on once.
        if session.get_one(InboundEvent, event.id, with_for_update=True).status == "pending":
            outcome = _Answer(session, runtime, tracker, trigger, ticket, request).give()
            _update(session, event, {"ticket": ticket.key, **outcome})


def _check_allowed(tracker: Tracker, trigger: Trigger, ticket: Ticket) -> None:
    connection, person = tracker.connection, trigger.person
    if not serves(connection, ticket):
        raise Ignored("The ticket's project is not one of this connection's.")
    allowed = {name.removeprefix("@").casefold() for name in connection.allow}
    if person.handle.casefold() in allowed:
        return
    names, can_write = tracker.standing(person, ticket)
    if not (can_write and connection.allow_writers) and allowed.isdisjoint(map(str.casefold, names)):
        access = f"{tracker.title} does not show write access for" if connection.allow_writers else "Nothing allows"
        raise Ignored(f"{access} {person.name}, and the allow-list does not have '{person.handle}'.")


def _update(session: Session, event: InboundEvent, values: Json) -> None:
    session.execute(update(InboundEvent).where(InboundEvent.id == event.id).values(values))


@dataclass
class _Outcome:
    done: list[str] = field(default_factory=list)
    left: list[str] = field(default_factory=list)
    # What the person who asked needs to be told.
    notices: list[str] = field(default_factory=list)


class _Answer:
    def __init__(
        self, session: Session, runtime: Runtime, tracker: Tracker, trigger: Trigger, ticket: Ticket, request: str
    ) -> None:
        self._session, self._runtime, self._connection = session, runtime, tracker.connection
        self._trigger, self._ticket, self._request = trigger, ticket, request
        self._command = (trigger.comment and command_in(trigger.comment.body)) or Command()
        self._router = Router(session, self._connection)
        self._thread = Thread(session, self._connection, ticket)
        self._outcome = _Outcome()

    def give(self) -> Json:
        """The event's new values."""
        trigger, outcome, thread = self._trigger, self._outcome, self._thread
        labellings = [row.labelled_at for row in thread.comments if row.labelled_at]
        if not trigger.comment and labellings and trigger.at <= max(labellings) + _SAME_LABELLING:
            return {"status": "ignored", "due_at": None, "reason": "This labelling was acted on already."}
        earlier = {row.repo_id: lock_run(self._session, row.run_id) for row in thread.comments if row.run_id}
        routes = self._routes(list(earlier.values()))
        for run in (earlier.get(route.repo.id) for route in routes):
            if self._command.text and run and (run.status in UNFINISHED or run.lease):
                return {"awaited_run_id": run.id, "reason": f"It waits for run {run.id} to end."}
        for route in routes:
            self._serve(route, earlier.get(route.repo.id))
        if not routes:
            outcome.notices.append(self._choices())
        if outcome.notices:
            thread.notify("\n\n".join(dict.fromkeys(outcome.notices)))
        if not trigger.comment and (outcome.done or not outcome.notices):
            for row in thread.comments:
                row.labelled_at = trigger.at
        reason = " ".join(dict.fromkeys(outcome.done + outcome.left))[:1000] or "It matches no repository."
        state = {"status": "acted", "trigger": None} if outcome.done else {"status": "ignored"}
        return {**state, "due_at": None, "reason": reason}

    def _routes(self, earlier: list[Run]) -> list[Route]:
        """Feedback is for the plans that the ticket has, wherever the rules would send it now."""
        named = self._command.repo
        planned = [self._router.route_of(run) for run in earlier]
        kept = [route for route in planned if route and (not named or route.repo.name.lower() == named.lower())]
        if kept and self._command.text:
            return kept
        return self._router.routes(self._ticket, named) or kept

    def _serve(self, route: Route, run: Run | None) -> None:
        outcome, limit = self._outcome, self._connection.runs_per_ticket
        is_unchanged = run is not None and run.request == self._request
        if run and run.status in ACTIVE:
            outcome.left.append(f"Run {run.id} is under way.")
        elif run and is_unchanged and not self._trigger.comment and run.status in ("succeeded", "refused"):
            outcome.left.append(f"The ticket has not changed since run {run.id}.")
        elif sum(row.runs for row in self._thread.comments) >= limit:
            outcome.left.append(f"The ticket has reached its limit of {limit} runs.")
            outcome.notices.append(f"This ticket has reached its limit of {limit} runs. An admin can raise the limit.")
        else:
            try:
                with self._session.begin_nested():
                    verb, run_id = self._spend(route, run, is_unchanged)
            except (Invalid, Conflict, NotFound, ValidationError) as error:
                why = describe_faults(error.errors()) if isinstance(error, ValidationError) else str(error)
                outcome.left.append(why)
                shown = "The connection's log says why." if self._ticket.outsiders_read else why
                outcome.notices.append(f"Planyard could not start on this. {shown}")
            else:
                outcome.done.append(f"{verb} run {run_id}.")
                self._attach(self._thread.comment_for(route.repo.id), run_id)

    def _spend(self, route: Route, run: Run | None, is_unchanged: bool) -> tuple[str, UUID]:
        session, connection, ticket = self._session, self._connection, self._ticket
        if run:
            payer = actor_for(connection, run.team_id, self._trigger.person.name)
            if self._command.text and run.plan_version:
                control.revise_run(session, payer, run.id, Revision(feedback=self._command.text))
                return "Revising", run.id
            if is_unchanged and run.status in ("failed", "paused", "cancelled"):
                control.retry_run(session, payer, run.id)
                return "Retrying", run.id
            if run.status == "paused":
                control.cancel_run(session, payer, run.id)
        new = NewRun.model_validate(
            {
                "repo": route.repo.name,
                "request": self._request,
                "profile": route.profile,
                "budget_usd": connection.budget_usd,
                "ticket": {"system": connection.kind, "key": ticket.key[:255], "url": ticket.url},
            }
        )
        actor = actor_for(connection, route.team_id, self._trigger.person.name)
        return "Started", submit_run(session, self._runtime, actor, new, None)

    def _attach(self, row: TicketComment, run_id: UUID) -> None:
        comment = self._trigger.comment
        is_confidential = bool(comment and comment.is_restricted and self._command.text)
        row.is_confidential = is_confidential or (row.run_id == run_id and row.is_confidential)
        row.run_id, row.runs = run_id, row.runs + 1
        arm(self._session, [row.id])

    def _choices(self) -> str:
        ticket, named = self._ticket, self._command.repo
        # A private repository's name is not for outsiders either.
        repos = {route.repo.name: route.repo for route in self._router.choices(ticket)}
        names = [f"`{name}`" for name in sorted(repos) if may_show_plan(self._connection, ticket, repos[name])]
        listed = ", ".join(names[:_MOST_CHOICES])
        if len(names) > _MOST_CHOICES or len(names) < len(repos):
            listed += f"{', or ' if names else ''}any that `planyard repos list` or the console shows you"
        trouble = f"There is no repository named `{named[:100]}`" if named else "No repository is mapped"
        advice = f"Comment `/plan repo=NAME`, choosing from: {listed}." if repos else "An admin needs to add one."
        return f"{trouble} for this ticket. {advice}"
