"""Counters for Prometheus. Each process adds its own to Postgres, so one scrape covers the fleet."""

import threading
from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal

from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric
from sqlalchemy import select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session

from models.tables import Counter

# Name: its label and its meaning.
COUNTERS = {
    "attempts": ("outcome", "Attempts settled"),
    "retries": ("cause", "Attempts that failed and will be tried again"),
    "refusals": ("category", "Runs that the model refused"),
    "runs_ended": ("status", "Runs that ended or paused"),
    "turn_limit_endings": ("status", "Runs that ended at or near their turn limit"),
    "advisor_errors": ("code", "Advisor calls that returned an error"),
    "tokens": ("kind", "Tokens in the ledger"),
    "spend_usd": ("model", "Exact spend"),
    "unpriced_iterations": ("model", "Iterations on a model with no price"),
}
_TURN_BUCKETS = ("0.1", "0.5", "1", "5", "15", "30", "60", "120", "300", "600", "+Inf")

Counts = defaultdict[tuple[str, str], Decimal]


def counts_of(session: Session) -> Counts:
    """What this transaction adds, if it commits."""
    counts: Counts = session.info.setdefault("counts", defaultdict(Decimal))
    return counts


def count(session: Session, name: str, label: str, amount: Decimal | int = 1) -> None:
    counts_of(session)[name, label] += amount


def time_turn(session: Session, seconds: float) -> None:
    count(session, "turn_seconds", next(top for top in _TURN_BUCKETS if seconds <= float(top)))
    count(session, "turn_seconds", "sum", Decimal(f"{seconds:.3f}"))


class Tally:
    """Committed counts that are not yet in Postgres. A killed process loses a few seconds of them."""

    def __init__(self) -> None:
        self._counts: Counts = defaultdict(Decimal)
        self._lock = threading.Lock()

    def add(self, counts: Counts) -> None:
        with self._lock:
            for key, amount in counts.items():
                self._counts[key] += amount

    def flush(self, session: Session) -> None:
        with self._lock:
            counts, self._counts = self._counts, defaultdict(Decimal)
        if not counts:
            return
        # Sorted, so that two processes lock rows in the same order.
        rows = [{"name": name, "label": label, "value": n} for (name, label), n in sorted(counts.items())]
        statement = insert(Counter).values(rows)
        total = {"value": Counter.value + statement.excluded.value}
        try:
            session.execute(statement.on_conflict_do_update(index_elements=["name", "label"], set_=total))
        except Exception:
            self.add(counts)
            raise


def families(session: Session) -> Iterator[Metric]:
    values: defaultdict[str, dict[str, float]] = defaultdict(dict)
    for row in session.scalars(select(Counter)):
        values[row.name][row.label] = float(row.value)
    for name, (label, meaning) in COUNTERS.items():
        family = CounterMetricFamily(f"planyard_{name}", meaning, labels=[label])
        for value, amount in values[name].items():
            family.add_metric([value], amount)
        yield family
    timings, buckets, below = values["turn_seconds"], [], 0.0
    for top in _TURN_BUCKETS:
        below += timings.get(top, 0)
        buckets.append((top, below))
    yield HistogramMetricFamily(
        "planyard_turn_seconds", "From sending a turn to its end", buckets, timings.get("sum", 0)
    )
