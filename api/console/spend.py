"""Spend over time, budgets, and closing a month."""

from datetime import UTC, datetime

from fastapi import Request, Response

from api.console import charts
from api.console.formats import link
from api.console.forms import MISTAKES, amounts
from api.console.pages import redirect, render
from api.console.visitors import Asked, Fields, private_pages
from api.dependencies import Caller, Service
from api.routes import access, finance
from models.admin import TeamChange
from models.fields import Label, Name
from models.finance import Closing, OverviewQuery
from planyard.access.actors import Actor
from planyard.access.teams import team_names
from planyard.reports.overview import overview
from planyard.reports.periods import months_from
from planyard.runtime import Runtime

(router,) = ROUTERS = [private_pages()]

_PERIODS = [
    *(f"last {days} days" for days in (7, 30, 90, 365)),
    *(f"{which} {unit}" for unit in ("month", "quarter", "year") for which in ("this", "last")),
]


@router.get("/spend")
def show_spend(request: Request, runtime: Service, actor: Caller, asked: Asked) -> Response:
    asked = {"by": "team" if actor.can("see_all_teams") else "repo", "period": "last 30 days", **asked}
    wanted = {name: value for name, value in asked.items() if name in OverviewQuery.model_fields}
    spend = error = None
    with runtime.transaction() as session:
        teams = team_names(session, actor)
        try:
            spend = overview(session, actor, OverviewQuery.model_validate(wanted))
        except MISTAKES as mistake:
            error = mistake
    chart = spend and charts.stacked([interval.costs for interval in spend.intervals])
    return render(request, "spend.html", error, spend=spend, chart=chart, wanted=wanted, teams=teams, periods=_PERIODS)


router.get("/spend/export")(finance.report_usage)
router.get("/spend/months/{month}/statements")(finance.export_statements)


@router.get("/spend/budgets")
def show_budgets(request: Request, runtime: Service, actor: Caller) -> Response:
    return _budgets_page(request, runtime, actor)


@router.post("/spend/budgets/{team}")
def set_team_budget(request: Request, team: Name, runtime: Service, actor: Caller, fields: Fields) -> Response:
    try:
        change = TeamChange.model_validate({"monthly_budget_usd": amounts(fields).get("monthly_budget_usd")})
        access.change_team(team, change, runtime, actor)
    except MISTAKES as error:
        return _budgets_page(request, runtime, actor, error)
    return redirect("/spend/budgets")


def _budgets_page(request: Request, runtime: Runtime, actor: Actor, error: Exception | None = None) -> Response:
    lines, first_day = finance.report_budgets(runtime, actor).items, datetime.now(UTC).date().replace(day=1)
    return render(request, "budgets.html", error, lines=lines, first_day=first_day)


@router.get("/spend/months")
def show_month(request: Request, runtime: Service, actor: Caller, month: Label = "last month") -> Response:
    return _month_page(request, runtime, actor, month)


@router.post("/spend/months/{month}/close")
def close_month(request: Request, month: Label, runtime: Service, actor: Caller, fields: Fields) -> Response:
    try:
        closed = finance.close_month(month, runtime, actor, Closing(accept_unknown="accept_unknown" in fields))
    except MISTAKES as error:
        return _month_page(request, runtime, actor, month, error)
    return redirect(link("/spend/months", month=closed.month))


def _month_page(
    request: Request, runtime: Runtime, actor: Actor, month: str, error: Exception | None = None
) -> Response:
    today = datetime.now(UTC)
    months = [f"{months_from(today.year, today.month - back)[0]:%Y-%m}" for back in range(24)]
    return render(request, "month.html", error, view=finance.show_month(month, runtime, actor), months=months)
