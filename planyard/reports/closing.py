"""Closing a month: what is still open, and then a frozen, numbered statement per team."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, date, datetime
from decimal import ROUND_HALF_UP, Decimal

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from models.fields import Json, decimal_string
from models.finance import Closing, MonthView, ReportQuery, StatementLine, StatementView
from models.tables import Attempt, ClosedMonth, Team
from planyard.access.actors import Actor
from planyard.billing.budgets import lock_month
from planyard.errors import Conflict
from planyard.reports.engine import ReportRun
from planyard.reports.periods import midnight, month_named, months_from
from planyard.settings import Settings
from planyard.tabular.write import Format, write_table

_CENT = Decimal("0.01")
_COLUMNS = ("number", "month", "team", "line", "cost_centre", "model", "amount_usd", "simulated")


def show_month(session: Session, settings: Settings, actor: Actor, name: str) -> MonthView:
    """As it was frozen, or else as closing it now would freeze it."""
    actor.require("keep_books")
    month = month_named(name)
    closed = session.get(ClosedMonth, month)
    return MonthView.model_validate(closed.document) if closed else _draft(session, settings, actor, month)


def close_month(session: Session, settings: Settings, actor: Actor, name: str, closing: Closing) -> MonthView:
    actor.require("keep_books")
    month, now = month_named(name), datetime.now(UTC)
    if now < midnight(months_from(month.year, month.month)[1]):
        raise Conflict(f"{month:%Y-%m} has not ended, in UTC.")
    # Whoever books into this month holds one of these rows, so nothing can land after the figures are read.
    for team_id in session.scalars(select(Team.id).order_by(Team.id)).all():
        lock_month(session, team_id, midnight(month)).is_closed = True
    if session.get(ClosedMonth, month):
        raise Conflict(f"{month:%Y-%m} is already closed. Corrections to it land in the open month.")
    view = _draft(session, settings, actor, month)
    if (view.in_flight_attempts or view.unknown_attempts or view.unpriced_iterations) and not closing.accept_unknown:
        raise Conflict(
            f"{view.month} has {view.in_flight_attempts} attempts in flight, {view.unknown_attempts} unknown ones "
            f"(up to ${decimal_string(view.unknown_usd)}) and {view.unpriced_iterations} unpriced iterations. "
            "Pass --accept-unknown to close it anyway; whatever they come to then lands in the open month."
        )
    view.closed_at, view.closed_by = now, actor.name
    for number, statement in enumerate(view.statements, 1):
        statement.number = f"{view.month}-{number:03}"
    session.add(ClosedMonth(month=month, closed_at=now, closed_by=actor.name, document=view.model_dump(mode="json")))
    return view


def export_statements(view: MonthView, format: Format) -> Iterator[bytes]:
    """A row per charge. A team's rows add up to its total."""

    def rows(statement: StatementView) -> Iterator[list[object]]:
        charges = [
            (kind, line.cost_centre, line.model, amount)
            for line in statement.lines
            for kind, amount in (("cost", line.cost_usd), ("adjustment", line.adjustments_usd))
        ]
        for *what, amount in [*charges, ("markup", None, None, statement.markup_usd)]:
            if Decimal(amount or 0):
                yield [
                    statement.number or "draft",
                    view.month,
                    statement.team,
                    *what,
                    Decimal(amount or 0),
                    view.simulated,
                ]

    return write_table(format, _COLUMNS, (row for statement in view.statements for row in rows(statement)))


def _draft(session: Session, settings: Settings, actor: Actor, month: date) -> MonthView:
    report = ReportRun(actor, ReportQuery(by=["team", "cost_centre", "model"], period=f"{month:%Y-%m}"))
    lines_of: defaultdict[str, list[Json]] = defaultdict(list)
    for line in report.lines(session):
        lines_of[line["team"]].append(line)
    # Where a name was used again, the newest team's markup applies.
    markups = {
        name: percent
        for name, percent in session.execute(select(Team.name, Team.markup_percent).order_by(Team.created_at))
    }
    sent_then = (Attempt.sent_at >= report.span.start, Attempt.sent_at < report.span.end)
    (in_flight, held), (unknown, _) = (
        session.execute(
            select(func.count(), func.sum(Attempt.bound_usd)).where(Attempt.outcome == outcome, *sent_then)
        ).one()
        for outcome in ("open", "unknown")
    )
    return MonthView(
        month=f"{month:%Y-%m}",
        closed_at=None,
        closed_by=None,
        in_flight_attempts=in_flight,
        held_usd=held or Decimal(0),
        unknown_attempts=unknown,
        unknown_usd=report.total["unknown_usd"],
        unpriced_iterations=max(0, report.total["unpriced_iterations"]),
        statements=[_statement(month, team, lines, markups[team]) for team, lines in lines_of.items()],
        simulated=settings.simulate,
    )


def _statement(month: date, team: str, lines: list[Json], markup_percent: Decimal) -> StatementView:
    """The report has rounded each line once, so that all teams' lines add up to the month's rounded total."""
    # A line that is all adjustment keeps its spare cent there, and does not show a cost that it never had.
    adjustments = [
        line["rounded_usd"] if line["adjustments_usd"] == line["cost_usd"] else _cents(line["adjustments_usd"])
        for line in lines
    ]
    costs = [line["rounded_usd"] - adjusted for line, adjusted in zip(lines, adjustments, strict=True)]
    markup = _cents(sum(line["cost_usd"] for line in lines) * markup_percent / 100)
    return StatementView(
        number=None,
        month=f"{month:%Y-%m}",
        team=team,
        cost_usd=_written(sum(costs)),
        adjustments_usd=_written(sum(adjustments)),
        markup_percent=markup_percent,
        markup_usd=_written(markup),
        total_usd=_written(sum(costs) + sum(adjustments) + markup),
        unknown_usd=sum((line["unknown_usd"] for line in lines), Decimal(0)),
        lines=[
            StatementLine(
                cost_centre=line["cost_centre"],
                model=line["model"],
                cost_usd=_written(cost),
                adjustments_usd=_written(adjusted),
            )
            for line, cost, adjusted in zip(lines, costs, adjustments, strict=True)
        ],
    )


def _cents(amount: Decimal) -> Decimal:
    return amount.quantize(_CENT, ROUND_HALF_UP)


def _written(amount: Decimal | int) -> str:
    return f"{amount:z.2f}"
