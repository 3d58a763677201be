"""Which runs a search or a filter means."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from typing import Any
from uuid import UUID

from sqlalchemy import ColumnElement, Select, Text, cast, exists, func, select, text
from sqlalchemy.dialects.postgresql import TSQUERY
from sqlalchemy.orm import Session

from models.runs import RunFilter
from models.tables import Attempt, LedgerRow, Repo, Run, Team
from models.tables.lookups import RunWords
from planyard.access.actors import Actor
from planyard.access.teams import is_visible
from planyard.db import newest_first

# Words that fill no page among this many runs are rare enough to look up in the index.
_RECENT_RUNS = 5000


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
    return _with_words(session, query, _text_query(words, owners), wanted, cursor, limit)


def plan_each_time(session: Session) -> None:
    """One status or team can have a million runs and the next have none, so no one plan suits both."""
    session.execute(text("SET LOCAL plan_cache_mode = force_custom_plan"))


def _with_words(
    session: Session, query: Select[Run], terms: Any, wanted: RunFilter, cursor: str | None, limit: int
) -> tuple[Sequence[Run], str | None]:
    """Postgres cannot tell a rare word from an absent one, and would read every run in order to find that out."""
    dated = select(RunWords).where(*_within(RunWords.created_at, wanted.since, wanted.until))
    recent = dated.order_by(RunWords.created_at.desc(), RunWords.id.desc()).limit(_RECENT_RUNS).subquery()
    among_recent = query.join(recent, recent.c.id == Run.id).where(recent.c.words.bool_op("@@")(terms))
    runs, next_cursor = newest_first(session, among_recent, recent.c, cursor, limit)
    if next_cursor:
        return runs, next_cursor
    found = dated.where(RunWords.words.bool_op("@@")(terms)).offset(0).subquery()
    return newest_first(session, query.join(found, found.c.id == Run.id), found.c, cursor, limit)


def _text_query(words: str, owners: list[Sequence[UUID]]) -> Any:
    terms: Any = func.plainto_tsquery("english", func.spaced(words))
    # Words such as "the" leave an empty query, which must match nothing rather than all of the owner's runs.
    terms = func.coalesce(cast(func.nullif(cast(terms, Text), ""), TSQUERY), cast("'-'", TSQUERY))
    for ids in owners:
        terms = terms.op("&&")(cast(" | ".join(f"'{id}'" for id in ids), TSQUERY))
    return terms.self_group()


def _spent(wanted: RunFilter) -> list[ColumnElement[bool]]:
    days = (wanted.spent_since, wanted.spent_until)
    if wanted.outcome == "unknown":
        traits = [Attempt.model == wanted.model] if wanted.model else []
        traits += [Attempt.outcome == "unknown", *_within(Attempt.sent_at, *days)]
        return [exists().where(Attempt.run_id == Run.id, *traits)]
    traits = [
        getattr(LedgerRow, name) == value for name in ("model", "role", "outcome") if (value := getattr(wanted, name))
    ]
    if traits := [*traits, *_within(LedgerRow.booked_at, *days)]:
        # No run spends before it is submitted, which spares looking at all the later ones.
        return [exists().where(LedgerRow.run_id == Run.id, *traits), *_within(Run.created_at, None, days[1])]
    return []


def _within(moment: Any, first: date | None, last: date | None) -> list[ColumnElement[bool]]:
    return [
        *([moment >= datetime.combine(first, time(), UTC)] if first else []),
        *([moment < datetime.combine(last + timedelta(days=1), time(), UTC)] if last else []),
    ]
