"""Accepting a batch. Every form of submission becomes items, which are checked and stored together."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from uuid import UUID, uuid4

from pydantic import ValidationError
from sqlalchemy import Text, Uuid, any_, cast, func, select
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.orm import Session

from models.batches import MAX_ITEMS, BatchOptions, ImportOptions, NewBatch, Preview, PreviewItem, SkippedRow
from models.fields import Json
from models.plan import Plan
from models.runs import NewRun
from models.tables import Batch, Run, StoredPlan
from planyard.access.actors import Actor
from planyard.batches.estimate import estimate
from planyard.batches.tickets import FileTicket, read_backlog
from planyard.batches.views import LATEST_PLAN
from planyard.errors import Invalid, NotFound, TooLarge, describe_faults, describe_rows
from planyard.repos.anchors import compare, is_stale
from planyard.repos.git import RepoError
from planyard.repos.registry import visible_repos
from planyard.repos.selection import Selector
from planyard.runs.submit import Intake, replayed, title_of
from planyard.runtime import Runtime

_MOST_TEXT = 200 * 1024**2


@dataclass(frozen=True, slots=True)
class _Item:
    run: NewRun
    row: int | None = None
    title: str | None = None
    # Only tickets have one: any other request is planned as often as it is sent.
    fingerprint: str | None = None


@dataclass
class _Draft:
    options: BatchOptions
    items: list[_Item] = field(default_factory=list)
    skipped: list[SkippedRow] = field(default_factory=list)
    columns: dict[str, str] = field(default_factory=dict)
    file: bytes = b""

    def add(
        self, actor: Actor, run: NewRun, row: int | None, title: str | None = None, is_ticket: bool = False
    ) -> None:
        if len(self.items) == MAX_ITEMS:
            raise TooLarge(f"That makes more than {MAX_ITEMS:,} runs, which is the limit for a batch.")
        run.profile, run.ref = run.profile or self.options.profile, run.ref or self.options.ref
        identity = [str(actor.team_id), run.repo, run.ref, run.ticket and run.ticket.key, run.request]
        fingerprint = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:32] if is_ticket else None
        self.items.append(_Item(run, row, title, fingerprint))

    def skip(self, item: _Item, why: str, detail: str | None = None) -> None:
        self.skipped.append(SkippedRow(row=item.row, title=title_of(item.run.request), why=why, detail=detail))


def submit_batch(runtime: Runtime, actor: Actor, new: NewBatch, idempotency_key: str | None) -> UUID | Preview:
    actor.require("spend")
    if bool(new.items) == bool(new.request) or bool(new.request) != bool(new.repos):
        raise Invalid("Give either items, or a request and repos.")
    draft = _Draft(new)
    for position, run in enumerate(new.items, 1):
        draft.add(actor, run.model_copy(), position, is_ticket=bool(run.ticket and run.ticket.key))
    if new.request:
        for repo in _selector(runtime, actor, []).choose(new.repos):
            draft.add(actor, NewRun(repo=repo, request=new.request), None)
    return _submit(runtime, actor, draft, idempotency_key)


def import_batch(
    runtime: Runtime, actor: Actor, data: bytes, options: ImportOptions, idempotency_key: str | None
) -> UUID | Preview:
    actor.require("spend")
    selector = _selector(runtime, actor, options.map)
    fallback, backlog = selector.choose(options.repo), read_backlog(data, options)
    draft = _Draft(options, skipped=backlog.skipped, columns=backlog.columns, file=data)
    for ticket in backlog.tickets:
        try:
            for run in list(_runs_of(ticket, selector, fallback)):
                draft.add(actor, run, ticket.row, ticket.title, is_ticket=True)
        except (Invalid, ValidationError) as error:
            why = describe_faults(error.errors()) if isinstance(error, ValidationError) else str(error)
            draft.skipped.append(SkippedRow(row=ticket.row, title=ticket.title[:120], why="bad", detail=why))
    return _submit(runtime, actor, draft, idempotency_key)


def store_batch(
    session: Session,
    intake: Intake,
    actor: Actor,
    options: BatchOptions,
    rows: list[Json],
    batch_id: UUID,
    skipped: dict[str, int],
) -> None:
    session.add(
        Batch(
            id=batch_id,
            team_id=actor.team_id,
            skipped=skipped,
            **options.model_dump(include={"budget_usd", "lane", "deadline"}),
        )
    )
    session.flush()
    for row in rows:
        row["batch_id"] = batch_id
    intake.store(rows)


def _selector(runtime: Runtime, actor: Actor, rules: list[str]) -> Selector:
    with runtime.transaction() as session:
        return Selector(session.scalars(visible_repos(actor)).all(), rules)


def _runs_of(ticket: FileTicket, selector: Selector, fallback: list[str]) -> Iterator[NewRun]:
    repos = selector.by_rules(ticket.traits)
    if not repos and ticket.home:
        repos = selector.at_home(ticket.home)
        if len(repos) != 1 and not fallback:
            raise Invalid(
                f"{len(repos) or 'no'} registered repositories match {ticket.home}; "
                f"use --map repo:{ticket.home}=NAME or --repo NAME"
            )
        repos = repos if len(repos) == 1 else fallback
    if not (repos := repos or selector.choose(ticket.traits["repo"]) or fallback):
        raise Invalid("it has no repository; use --repo NAME, or a rule such as --map project:KEY=NAME")
    named = {"system": ticket.system, "key": ticket.key, "url": ticket.url} if ticket.key or ticket.url else None
    for repo in repos:
        yield NewRun.model_validate(
            {"repo": repo, "request": ticket.request, "ticket": named, "ref": ticket.ref, "profile": ticket.profile}
        )


def _submit(runtime: Runtime, actor: Actor, draft: _Draft, idempotency_key: str | None) -> UUID | Preview:
    options, batch_id = draft.options, uuid4()
    if options.deadline and options.lane == "live":
        raise Invalid("A deadline is for the economy lane.")
    if sum(len(item.run.request) for item in draft.items) > _MOST_TEXT:
        raise TooLarge("That makes more than 200 MB of requests. Split the batch.")
    stale = _stale_runs(runtime, actor, draft) if options.replan == "stale" else set()
    with runtime.transaction() as session:
        if not options.dry_run:
            if earlier := replayed(session, actor, idempotency_key, options, batch_id, draft.file):
                return earlier
            # So that the same export, sent twice at once, is still paid for once.
            session.execute(select(func.pg_advisory_xact_lock(actor.team_id.int >> 65)))
        planned = {} if options.replan == "all" else _earlier_runs(session, draft)
        intake = Intake(session, runtime, actor, options)
        accepted = list(_accept(draft, intake, {key for key, run_id in planned.items() if run_id not in stale}))
        _refuse_bad_rows(draft)
        skipped = dict(Counter(row.why for row in draft.skipped))
        if options.dry_run:
            return _preview(session, runtime, actor, draft, [item for item, _ in accepted], skipped)
        store_batch(session, intake, actor, options, [row for _, row in accepted], batch_id, skipped)
    return batch_id


def _accept(draft: _Draft, intake: Intake, planned: set[str]) -> Iterator[tuple[_Item, Json]]:
    file = draft.options if isinstance(draft.options, ImportOptions) else None
    seen, rows_taken = set[str](), set[int | None]()
    for item in draft.items:
        if item.fingerprint in planned:
            draft.skip(item, "unchanged")
        elif file and not file.all and item.fingerprint in seen:
            draft.skip(item, "repeated")
        elif file and len(rows_taken) == file.limit and item.row not in rows_taken:
            draft.skip(item, "over the limit")
        else:
            try:
                yield item, {**intake.row(item.run), "fingerprint": item.fingerprint}
            except (Invalid, NotFound) as error:
                draft.skip(item, "bad", str(error))
            seen.add(item.fingerprint or "")
            rows_taken.add(item.row)


def _refuse_bad_rows(draft: _Draft) -> None:
    is_file = isinstance(draft.options, ImportOptions)
    faults = [(row.row or 1, row.detail or "") for row in draft.skipped if row.why == "bad"]
    if faults and not getattr(draft.options, "skip_bad", False):
        advice = " Mend these rows, or pass --skip-bad to go on without them." * is_file
        raise Invalid(f"Nothing was queued.{advice}\n{describe_rows(faults, 'Row' if is_file else 'Item')}")


def _earlier_runs(session: Session, draft: _Draft) -> dict[str, UUID]:
    """Each fingerprint's latest run, unless that gave no plan and trying again could."""
    fingerprints = [item.fingerprint for item in draft.items if item.fingerprint]
    known = Run.fingerprint == any_(cast(fingerprints, ARRAY(Text)))
    rows = session.execute(
        select(Run.fingerprint, Run.id)
        .where(known, Run.status.not_in(("failed", "cancelled")))
        .order_by(Run.created_at)
    )
    return {fingerprint or "": run_id for fingerprint, run_id in rows}


def _stale_runs(runtime: Runtime, actor: Actor, draft: _Draft) -> set[UUID]:
    with runtime.transaction() as session:
        repos = {repo.id: repo for repo in session.scalars(visible_repos(actor))}
        earlier = Run.id == any_(cast(list(_earlier_runs(session, draft).values()), ARRAY(Uuid)))
        plans = session.execute(
            select(Run.id, Run.repo_id, Run.ref, StoredPlan.document, StoredPlan.anchors)
            .join(StoredPlan, LATEST_PLAN)
            .where(earlier, Run.status == "succeeded", Run.repo_id.in_(repos))
            .order_by(Run.repo_id, Run.ref)
        ).all()
    stale = set()
    for (repo_id, ref), group in groupby(plans, lambda plan: (plan.repo_id, plan.ref)):
        members = list(group)
        try:
            tree = runtime.mirrors.current_tree(repos[repo_id], ref)
        except RepoError:
            # They are queued, and fail there with the cause, which spends nothing and holds up no other.
            stale |= {plan.id for plan in members}
        else:
            stale |= {
                plan.id
                for plan in members
                if is_stale(*compare(Plan.model_validate(plan.document), plan.anchors, tree))
            }
    return stale


def _preview(
    session: Session, runtime: Runtime, actor: Actor, draft: _Draft, items: list[_Item], skipped: dict[str, int]
) -> Preview:
    shown = [
        PreviewItem.model_construct(
            **dict(item.run),
            title=item.title or title_of(item.run.request),
            row=item.row,
            title_only=item.run.request == item.title,
        )
        for item in items
    ]
    return Preview(
        columns=draft.columns,
        items=shown,
        skipped=skipped,
        skipped_rows=sorted(draft.skipped, key=lambda row: row.row or 0),
        estimate=estimate(session, runtime, actor, [item.run for item in items]),
    )
