"""Reports, and keeping the books."""

from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import StreamingResponse

from api.dependencies import Caller, Paging, Service
from api.downloads import download
from models.fields import Label, Page
from models.finance import (
    AdjustmentView,
    BudgetLine,
    Closing,
    MonthView,
    NewAdjustment,
    NewPriceRule,
    PriceRuleView,
    ReconcileQuery,
    Reconciliation,
    Report,
    ReportQuery,
    Repriced,
    Repricing,
)
from planyard.reports import budgets, closing, corrections, export, reconcile
from planyard.tabular.write import Format

router = APIRouter(prefix="/v1", tags=["finance"])


@router.get("/reports/usage", response_model=Report)
def report_usage(query: Annotated[ReportQuery, Query()], runtime: Service, actor: Caller) -> StreamingResponse:
    """Spend, grouped and filtered. Members and viewers get their own team's."""
    suffix = "csv" if query.format == "focus" else query.format
    return download(
        export.export_report(runtime, actor, query), "focus" if query.format == "focus" else "usage", suffix
    )


@router.get("/reports/budgets")
def report_budgets(runtime: Service, actor: Caller) -> Page[BudgetLine]:
    """This month so far against each team's budget, with a projection."""
    with runtime.transaction() as session:
        return budgets.month_to_date(session, actor)


@router.post("/reports/reconcile")
def reconcile_reports(query: ReconcileQuery, runtime: Service, actor: Caller) -> Reconciliation:
    """The ledger against Anthropic's usage and cost reports."""
    return reconcile.reconcile(runtime, actor, query)


@router.post("/prices", status_code=201)
def add_price_rule(new: NewPriceRule, runtime: Service, actor: Caller) -> PriceRuleView:
    """Applies to what is sent from now on. `POST /v1/reprice` applies it to the past."""
    with runtime.transaction() as session:
        return corrections.add_price_rule(session, runtime.prices, actor, new)


@router.get("/prices")
def list_price_rules(runtime: Service, actor: Caller) -> Page[PriceRuleView]:
    with runtime.transaction() as session:
        return corrections.list_price_rules(session, actor)


@router.post("/reprice")
def reprice(order: Repricing, runtime: Service, actor: Caller) -> Repriced:
    return corrections.reprice(runtime, actor, order)


@router.post("/adjustments", status_code=201)
def adjust(new: NewAdjustment, runtime: Service, actor: Caller) -> AdjustmentView:
    with runtime.transaction() as session:
        return corrections.adjust(session, actor, new)


@router.get("/adjustments")
def list_adjustments(runtime: Service, actor: Caller, page: Paging) -> Page[AdjustmentView]:
    with runtime.transaction() as session:
        return corrections.list_adjustments(session, actor, page.cursor, page.limit)


@router.get("/months/{month}")
def show_month(month: Label, runtime: Service, actor: Caller) -> MonthView:
    """What is unknown or in flight, and the statements: drafts, until the month is closed."""
    with runtime.transaction() as session:
        return closing.show_month(session, runtime.settings, actor, month)


@router.get("/months/{month}/statements")
def export_statements(month: Label, runtime: Service, actor: Caller, format: Format = "csv") -> StreamingResponse:
    view = show_month(month, runtime, actor)
    return download(closing.export_statements(view, format), f"statements-{view.month}", format)


@router.post("/months/{month}/close")
def close_month(month: Label, runtime: Service, actor: Caller, options: Closing | None = None) -> MonthView:
    with runtime.transaction() as session:
        return closing.close_month(session, runtime.settings, actor, month, options or Closing())
