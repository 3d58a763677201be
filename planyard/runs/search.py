"""Which runs a search or a filter means."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from typing import Any
from uuid import UUID

from sqlalchemy import ColumnElement, Select, Uuid, any_, cast, exists, false, func, select, text
from sqlalchemy.dialects.postgresql import ARRAY, TSQUERY
from sqlalchemy.orm import Session

from models.runs import RunFilter
from models.tables import Attempt, LedgerRow, Repo, Run, RunWords, Team
from planyard.access.actors import Actor
from planyard.access.teams import is_visible
from planyard.db import newest_first

# More matches than this are met soon enough by reading runs in order.
_FEW_RUNS = 2000


def matching_runs(
    session: Session, actor: Actor, wanted: RunFilter, cursor: str | None, limit: int
) -> tuple[Sequence[Run], str | None]:
    plan_each_time(session)
    query = select(Run).where(is_visible(actor, Run), *_within(Run.created_at, wanted.since, wanted.until))
    owners: list[Sequence[UUID]] = [] if actor.can("see_all_teams") else [[actor.team_id]]
    for name, table, column in ((wanted.team, Team, Run.team_id), (wanted.repo, Repo, Run.repo_id)):
        if name:
            # Looked up first, so that Postgres knows how many runs each has. A name that was reused has several ids.
            owners.append(session.scalars(select(table.id).where(table.name == name)).all())
            query = query.where(column.in_(owners[-1]))
    if not all(owners):
        return [], None
    if wanted.status:
        query = query.where(Run.status == wanted.status)
    if wanted.batch_id:
        query = query.where(Run.batch_id == wanted.batch_id)
    query = query.where(*_spent(wanted))
    if words := (wanted.q or "").strip():
        with suppress(ValueError):
            query, words = query.where(Run.id == UUID(words)), ""
    if not words:
        return newest_first(session, query, Run, cursor, limit)
    # Which words a title has is content, even if the title is not shown.
    actor.require("read_content")
    return newest_first(session, *_with_words(session, query, words, wanted, owners), cursor, limit)


def plan_each_time(session: Session) -> None:
    """One status or team can have a million runs and the next have none, so no one plan suits both."""
    session.execute(text("SET LOCAL plan_cache_mode = force_custom_plan"))


def _with_words(
    session: Session, query: Select[Run], words: str, wanted: RunFilter, owners: list[Sequence[UUID]]
) -> tuple[Select[Run], type[Run | RunWords]]:
    """The narrowed query, and the table to read in order.

    Postgres takes a rare word for a fairly common one, and would read every run to fill a page; so look first.
    """
    terms = owned = func.plainto_tsquery("english", func.spaced(words))
    # Words such as "the" leave no terms, and must match nothing rather than all of the owner's runs.
    if not session.scalar(select(func.numnode(terms))):
        return query.where(false()), Run
    for ids in owners:
        owned = func.tsquery_and(owned, cast(" | ".join(f"'{id}'" for id in ids), TSQUERY))
    found = select(RunWords.id).where(RunWords.words.bool_op("@@")(owned)).offset(0).subquery()
    few = session.scalars(select(found).limit(_FEW_RUNS + 1)).all()
    if len(few) <= _FEW_RUNS:
        return query.where(Run.id == any_(cast(few, ARRAY(Uuid)))), Run
    if wanted.batch_id or wanted.status not in (None, "succeeded"):
        # These are fewer than the runs with the words.
        own = select(RunWords.words).where(RunWords.created_at == Run.created_at, RunWords.id == Run.id)
        return query.where(own.scalar_subquery().bool_op("@@")(terms)), Run
    dated = _within(
        RunWords.created_at, wanted.since, min(filter(None, (wanted.until, wanted.spent_until)), default=None)
    )
    return query.join(RunWords, RunWords.id == Run.id).where(RunWords.words.bool_op("@@")(terms), *dated), RunWords


def _spent(wanted: RunFilter) -> list[ColumnElement[bool]]:
    days = (wanted.spent_since, wanted.spent_until)
    if wanted.outcome == "unknown":
        traits = [Attempt.model == wanted.model] if wanted.model else []
        traits += [Attempt.outcome == "unknown", *_within(Attempt.sent_at, *days)]
        return [exists().where(Attempt.run_id == Run.id, *traits)]
    traits = [
        getattr(LedgerRow, name) == value for name in ("model", "role", "outcome") if (value := getattr(wanted, name))
    ]
    # Spares looking into a long queue, none of which has made an attempt.
    attempted = [Run.commit.is_not(None)] if wanted.outcome else []
    if traits := [*traits, *_within(LedgerRow.booked_at, *days)]:
        # No run spends before it is submitted, which spares looking at all the later ones.
        return [
            exists().where(LedgerRow.run_id == Run.id, *traits),
            *attempted,
            *_within(Run.created_at, None, days[1]),
        ]
    return []


def _within(moment: Any, first: date | None, last: date | None) -> list[ColumnElement[bool]]:
    return [
        *([moment >= datetime.combine(first, time(), UTC)] if first else []),
        *([moment < datetime.combine(last + timedelta(days=1), time(), UTC)] if last else []),
    ]
