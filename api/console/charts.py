"""The geometry of a stacked bar chart, in percent, so that it is drawn without script or inline style."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal

_MOST_LABELS = 6


@dataclass(frozen=True)
class Segment:
    series: int
    amount: Decimal
    top: float
    height: float


@dataclass(frozen=True)
class Bar:
    left: float
    width: float
    is_labelled: bool
    segments: list[Segment]


@dataclass(frozen=True)
class Chart:
    bars: list[Bar]
    # Each grid line's amount, and how far down it is.
    ticks: Mapping[Decimal, float]


def stacked(columns: Sequence[Sequence[Decimal]]) -> Chart:
    """A bar per column, and a segment per amount. Credits are left to the table beside it."""
    highest = max((sum(amount for amount in column if amount > 0) for column in columns), default=0)
    step = _round_step(Decimal(highest or 1) / 4)
    top = step * max(math.ceil(highest / step), 1)
    slot, every, bars = 100 / len(columns), math.ceil(len(columns) / _MOST_LABELS), []
    for place, column in enumerate(columns):
        level, segments = 100.0, []
        for series, amount in enumerate(column):
            if amount > 0:
                level -= (height := float(amount / top) * 100)
                segments.append(Segment(series, amount, round(level, 2), round(height, 2)))
        width = min(slot * 0.76, 9)
        left = round(slot * (place + 0.5) - width / 2, 2)
        bars.append(Bar(left, round(width, 2), place % every == every // 2, segments))
    return Chart(
        bars, {step * line: round(100 - float(step * line / top) * 100, 2) for line in range(int(top / step) + 1)}
    )


def _round_step(least: Decimal) -> Decimal:
    magnitude = Decimal(1).scaleb(least.adjusted())
    return next(magnitude * factor for factor in (1, 2, 5, 10) if magnitude * factor >= least)
