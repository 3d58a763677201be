"""What people can do to a run: cancel, retry or revise it, and change its budget."""

from decimal import Decimal
from uuid import UUID

from sqlalchemy import ColumnElement, and_
from sqlalchemy.orm import Session

from models.conversation import Entry
from models.fields import decimal_string
from models.runs import UNFINISHED, Revision
from models.tables import Purse, Repo, Run, StoredPlan, Team
from planyard import events
from planyard.access.actors import Actor
from planyard.errors import Conflict
from planyard.repos.registry import visible_repos
from planyard.runs.lifecycle import resume_many, stop, store_entries
from planyard.runs.views import find_run


def cancel_run(session: Session, actor: Actor, run_id: UUID) -> None:
    """The worker's next heartbeat closes any stream in flight, and the worker settles its cost."""
    actor.require("spend")
    run = find_run(session, actor, run_id, lock=True)
    if run.status in UNFINISHED:
        stop(session, run, "cancelled", "cancelled", f"Cancelled by {actor.name}. Retry the run to go on.")
    elif run.status != "cancelled":
        raise Conflict(f"This run has already ended as {run.status}.")


def retry_run(session: Session, actor: Actor, run_id: UUID) -> None:
    actor.require("spend")
    run = find_run(session, actor, run_id, lock=True)
    if run.status not in ("failed", "paused", "cancelled"):
        raise Conflict(f"This run is {run.status}. Only a failed, paused or cancelled run can be retried.")
    _require_usable(session, actor, run)
    prepare_retry(session, run)
    resume_many(session, Run.id == run.id)


def prepare_retry(session: Session, run: Run) -> None:
    if run.feedback and not run.entry_count:
        # The conversation has expired, and the revision that it was working on with it.
        _ask_for_revision(session, run, run.feedback)
    elif run.status == "failed" and run.entry_count:
        # The agent's limits count from here.
        store_entries(session, run, [Entry("retry")])


def revise_run(session: Session, actor: Actor, run_id: UUID, revision: Revision) -> None:
    actor.require("spend")
    run = find_run(session, actor, run_id, lock=True)
    if run.status in UNFINISHED or run.lease:
        raise Conflict(f"This run is {run.status} and not yet finished. Revise it when it has ended.")
    if run.plan_version is None:
        raise Conflict("This run has no plan to revise. Retry it, or submit a new request.")
    _require_usable(session, actor, run)
    if revision.budget_usd is not None:
        set_cap(run, revision.budget_usd)
    run.feedback, run.refusal_category = revision.feedback, None
    _ask_for_revision(session, run, revision.feedback)
    events.record(session, run, "revision", by=actor.name, version=run.plan_version + 1)
    resume_many(session, Run.id == run.id)


def _ask_for_revision(session: Session, run: Run, feedback: str) -> None:
    previous = None if run.entry_count else session.get_one(StoredPlan, (run.id, run.plan_version)).document
    store_entries(session, run, [Entry("revision", None, {"feedback": feedback, "previous": previous})])


def _require_usable(session: Session, actor: Actor, run: Run) -> None:
    usable = session.scalar(visible_repos(actor).where(Repo.id == run.repo_id))
    if not usable or session.get_one(Team, run.team_id).removed_at:
        raise Conflict("This run's repository or team was removed, or is no longer yours to use.")


def set_run_budget(session: Session, actor: Actor, run_id: UUID, budget: Decimal) -> None:
    actor.require("spend")
    run = find_run(session, actor, run_id, lock=True)
    set_cap(run, budget)
    if run.status == "paused" and run.reason_code == "run_budget":
        resume_many(session, Run.id == run.id)


def set_cap(purse: Purse, budget: Decimal) -> None:
    committed = purse.cost_usd + purse.unknown_usd + purse.held_usd
    if budget < committed:
        raise Conflict(f"${decimal_string(committed)} is already spent or held, so the budget cannot go below that.")
    purse.budget_usd = budget


def resume_paused(session: Session, code: str, among: ColumnElement[bool]) -> None:
    """Any that still lack money pause again, having spent nothing."""
    resume_many(session, and_(among, Run.status == "paused", Run.reason_code == code))
