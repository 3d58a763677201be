"""Whether work is moving, for readiness probes, Prometheus and the console."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import redis
from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from sqlalchemy import func, null, select
from sqlalchemy.orm import Session

from models.health import FleetStatus, HeldRuns, HoldView, Readiness, WorkerView
from models.tables import Run, TeamMonth, Worker
from planyard import metrics
from planyard.access.actors import Actor
from planyard.access.teams import is_visible
from planyard.billing.budgets import month_of
from planyard.db import OUTAGES
from planyard.outbox.deliveries import count_failed
from planyard.queue import connect_redis
from planyard.runs import holds
from planyard.runs.admission import STARTED
from planyard.runs.leases import is_alive
from planyard.runs.search import plan_each_time
from planyard.runtime import Runtime
from planyard.settings import Settings

STALL_SECONDS = 30


@dataclass(frozen=True)
class QueueState:
    workers: int
    slots: int
    in_flight: int
    due: int
    age_seconds: float


def queue_state(session: Session, settings: Settings) -> QueueState:
    workers, slots, in_flight = session.execute(
        select(func.count(), func.sum(Worker.slots), func.sum(func.cardinality(Worker.leases))).where(
            is_alive(settings.lease_seconds)
        )
    ).one()
    due, age = 0, timedelta(0)
    for partition in (STARTED, Run.started_at.is_(None)):
        waiting = select(func.count(), func.now() - func.min(Run.due_at)).where(partition, Run.due_at <= func.now())
        row: Any = session.execute(waiting).one()
        due, age = due + row[0], max(age, row[1] or age)
    return QueueState(workers, slots or 0, in_flight or 0, due, age.total_seconds())


def redis_problem(settings: Settings) -> str | None:
    try:
        with connect_redis(settings) as client:
            client.ping()
    except redis.RedisError as error:
        return f"Redis does not answer ({type(error).__name__}). Check PLANYARD_REDIS_URL."
    return None


def readiness(runtime: Runtime) -> Readiness:
    """Not ready when accepted work cannot move. A long queue behind busy workers is still progress."""
    problems = [problem] if (problem := redis_problem(runtime.settings)) else []
    try:
        with runtime.transaction() as session:
            queue = queue_state(session, runtime.settings)
            hold = holds.by_scope(session).get(holds.EVERY_MODEL)
    except OUTAGES:
        return Readiness(ready=False, problems=["Postgres does not answer.", *problems])
    if hold and queue.due:
        # This route needs no key, so it gives the code and not the reason.
        problems.append(f"The queue is held: {hold.code}.")
    elif queue.age_seconds > STALL_SECONDS and not queue.in_flight:
        problems.append(f"Runs have been due for {queue.age_seconds:.0f} s, and no worker is taking them.")
    return Readiness(
        ready=not problems, problems=problems, workers=queue.workers, due=queue.due, queue_age_seconds=queue.age_seconds
    )


def fleet_status(runtime: Runtime, actor: Actor) -> FleetStatus:
    """The workers are everyone's. Held runs are those that the actor may see."""
    state, reads = readiness(runtime), actor.can("read_content")
    workers = select(Worker).where(is_alive(runtime.settings.lease_seconds)).order_by(Worker.id)
    held = (
        select(Run.status, Run.reason_code.label("code"), func.count().label("runs"))
        .add_columns((func.min(Run.reason.collate("C")) if reads else null()).label("reason"))
        .where(is_visible(actor, Run), Run.status.in_(("waiting", "paused")))
        .group_by(Run.status, Run.reason_code)
        .order_by(func.count().desc())
    )
    with runtime.transaction() as session:
        plan_each_time(session)
        return FleetStatus(
            **dict(state),
            fleet=[
                WorkerView(id=row.id, slots=row.slots, in_flight=len(row.leases), heartbeat_at=row.heartbeat_at)
                for row in session.scalars(workers)
            ],
            holds=[
                HoldView(scope=row.scope, code=row.code, reason=row.reason if reads else None, until=row.until)
                for row in holds.by_scope(session).values()
            ],
            held=[HeldRuns(**row) for row in session.execute(held).mappings()],
        )


def prometheus_text(session: Session, runtime: Runtime, actor: Actor) -> bytes:
    actor.require("see_all_teams")
    runtime.tally.flush(session)
    queue = queue_state(session, runtime.settings)
    this_month = TeamMonth.month == month_of(datetime.now(UTC))
    unknown, held = session.execute(
        select(func.sum(TeamMonth.unknown_usd), func.sum(TeamMonth.held_usd)).where(this_month)
    ).one()
    gauges = {
        "queue_age_seconds": ("How long the oldest due run has waited", queue.age_seconds),
        "runs_due": ("Runs waiting for a slot", queue.due),
        "turns_in_flight": ("Turns that workers are taking", queue.in_flight),
        "workers": ("Workers with a fresh heartbeat", queue.workers),
        "slots": ("Turns that those workers can take at once", queue.slots),
        "unknown_usd": ("The most that this month's unknown attempts can have cost", unknown or 0),
        "failed_deliveries": ("Comments and callbacks that were given up", count_failed(session)),
        "held_usd": ("Money set aside for attempts in flight", held or 0),
    }
    families: list[Metric] = [
        GaugeMetricFamily(f"planyard_{name}", meaning, float(value)) for name, (meaning, value) in gauges.items()
    ]
    provider = GaugeMetricFamily("planyard_provider_hold", "1 while turns are held back", labels=["scope", "code"])
    for hold in holds.by_scope(session).values():
        provider.add_metric([hold.scope, hold.code], 1)
    return generate_latest(_Collected([*families, provider, *metrics.families(session)]))


@dataclass
class _Collected:
    families: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families
