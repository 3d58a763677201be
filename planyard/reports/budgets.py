"""This month so far, against each team's budget."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

from sqlalchemy import and_, select
from sqlalchemy.orm import Session

from models.fields import Page
from models.finance import BudgetLine, ReportQuery
from models.tables import Team, TeamMonth
from planyard.access.actors import Actor
from planyard.reports.engine import ReportRun
from planyard.reports.periods import midnight, months_from


def month_to_date(session: Session, actor: Actor) -> Page[BudgetLine]:
    now = datetime.now(UTC)
    first, after = months_from(now.year, now.month)
    # At least a day, or a plan made just after midnight on the first would project to a fortune.
    elapsed = max(now - midnight(first), timedelta(days=1))
    scale = Decimal((after - first) / elapsed)
    lines = {
        line["team"]: line
        for line in ReportRun(actor, ReportQuery(by=["team"], period=f"{first:%Y-%m}")).lines(session)
    }
    this_month = and_(TeamMonth.team_id == Team.id, TeamMonth.month == first)
    items = []
    for team, held in session.execute(
        select(Team, TeamMonth.held_usd)
        .outerjoin(TeamMonth, this_month)
        .where(Team.removed_at.is_(None))
        .order_by(Team.name)
    ):
        if actor.sees_team(team.id):
            cost, adjusted, unknown = (
                lines.get(team.name, {}).get(name, Decimal(0))
                for name in ("cost_usd", "adjustments_usd", "unknown_usd")
            )
            # An adjustment happens once, so it is not projected.
            projected, budget = round((cost - adjusted) * scale + adjusted, 2), team.monthly_budget_usd
            share = round(float(projected / budget), 3) if budget else None
            items.append(
                BudgetLine(
                    team=team.name,
                    budget_usd=budget,
                    cost_usd=cost,
                    unknown_usd=unknown,
                    held_usd=held or Decimal(0),
                    projected_usd=projected,
                    projected_share=share,
                )
            )
    return Page(items=items)
