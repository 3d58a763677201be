"""Reading batches: progress, and what their plans come to."""

from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from uuid import UUID

from sqlalchemy import and_, func, select
from sqlalchemy.orm import Session

from models.batches import BatchSummary, BatchView, OpenQuestions, Overlap, RepoTotals, RunRef, Saving
from models.fields import Page
from models.runs import Status
from models.tables import Batch, LedgerRow, Repo, Run, StoredPlan, Team
from planyard.access.actors import Actor
from planyard.access.teams import find_visible, is_visible
from planyard.billing.budgets import spend_of
from planyard.db import newest_first
from planyard.runs import holds
from planyard.settings import Settings

LATEST_PLAN = and_(StoredPlan.run_id == Run.id, StoredPlan.version == Run.plan_version)


def find_batch(session: Session, actor: Actor, batch_id: UUID, lock: bool = False) -> Batch:
    return find_visible(session, actor, Batch, batch_id, lock)


def show_batch(session: Session, settings: Settings, actor: Actor, batch_id: UUID) -> BatchView:
    session.flush()
    return _views(session, settings, actor, [find_batch(session, actor, batch_id)])[0]


def list_batches(session: Session, settings: Settings, actor: Actor, cursor: str | None, limit: int) -> Page[BatchView]:
    batches, cursor = newest_first(session, select(Batch).where(is_visible(actor, Batch)), Batch, cursor, limit)
    return Page(items=_views(session, settings, actor, batches), next_cursor=cursor)


def _views(session: Session, settings: Settings, actor: Actor, batches: Sequence[Batch]) -> list[BatchView]:
    counts: dict[UUID | None, dict[Status, int]] = {batch.id: {} for batch in batches}
    tally = select(Run.batch_id, Run.status, func.count()).where(Run.batch_id.in_(counts))
    for batch_id, status, count in session.execute(tally.group_by(Run.batch_id, Run.status)):
        counts[batch_id][status] = count
    teams = select(Team.id, Team.name).where(Team.id.in_({batch.team_id for batch in batches}))
    name_of = {id: name for id, name in session.execute(teams)}
    hold = holds.by_scope(session).get(holds.EVERY_MODEL)
    return [
        BatchView(
            **spend_of(batch),
            **{name: getattr(batch, name) for name in ("id", "lane", "deadline", "skipped", "created_at")},
            team=name_of[batch.team_id],
            counts=counts[batch.id],
            reason=hold.reason if hold and actor.can("read_content") else None,
            reason_code=hold.code if hold else None,
            simulated=settings.simulate,
        )
        for batch in batches
    ]


def summarise(session: Session, settings: Settings, actor: Actor, batch_id: UUID) -> BatchSummary:
    actor.require("read_content")
    view = show_batch(session, settings, actor, batch_id)
    totals: dict[str, RepoTotals] = {}
    touching: defaultdict[tuple[str, str], list[RunRef]] = defaultdict(list)
    questions = []
    columns = (Run.id, Run.title, Run.ticket, Run.status, Run.cost_usd, Repo.name, StoredPlan.document)
    query = (
        select(*columns)
        .join(Repo, Repo.id == Run.repo_id)
        .outerjoin(StoredPlan, LATEST_PLAN)
        .where(Run.batch_id == batch_id)
    )
    for run_id, title, ticket, status, cost, repo, plan in session.execute(
        query.order_by(Run.created_at).execution_options(yield_per=500)
    ):
        if repo not in totals:
            totals[repo] = RepoTotals(repo=repo, runs=0, plans=0, sizes=dict.fromkeys("SML", 0), cost_usd=Decimal(0))
        total = totals[repo]
        total.runs += 1
        total.cost_usd += cost
        if status == "succeeded":
            total.plans += 1
            total.sizes[plan["size"]] += 1
            ref = RunRef(run_id=run_id, name=(ticket or {}).get("key") or title)
            for change in plan["files"]:
                touching[repo, change["path"]].append(ref)
            if plan["questions"]:
                questions.append(OpenQuestions(**dict(ref), repo=repo, questions=plan["questions"]))
    overlaps = [Overlap(repo=repo, path=path, runs=runs) for (repo, path), runs in touching.items() if len(runs) > 1]
    return BatchSummary(
        **dict(view),
        repos=[totals[repo] for repo in sorted(totals)],
        questions=questions,
        overlaps=sorted(overlaps, key=lambda overlap: (-len(overlap.runs), overlap.repo, overlap.path)),
        saving=_saving(session, batch_id),
    )


def _saving(session: Session, batch_id: UUID) -> Saving | None:
    written = LedgerRow.cache_write_1h_tokens + LedgerRow.cache_write_5m_tokens
    sums = select(
        func.sum(LedgerRow.cost_usd),
        func.sum(LedgerRow.economy_saved_usd),
        func.sum(LedgerRow.cache_read_input_tokens),
        func.sum(written),
    )
    economy = and_(LedgerRow.run_id.in_(select(Run.id).where(Run.batch_id == batch_id)), LedgerRow.lane == "economy")
    paid, saved, read, wrote = (Decimal(total or 0) for total in session.execute(sums.where(economy)).one())
    if not paid:
        return None
    hit_rate = round(float(read / (read + wrote or 1)), 3)
    return Saving(economy_cost_usd=paid, live_cost_usd=paid + saved, saved_usd=saved, cache_hit_rate=hit_rate)
