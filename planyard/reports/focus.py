"""The ledger as FOCUS 1.4 Cost and Usage: a row per iteration and kind of token, and one per adjustment."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from sqlalchemy import select

from models.fields import Json
from models.finance import ReportQuery
from models.tables import LedgerRow, Repo, Run, Team
from planyard.access.actors import Actor
from planyard.errors import Conflict, Invalid
from planyard.reports.facts import LEDGER
from planyard.reports.periods import midnight, months_from, span_of
from planyard.runtime import Runtime
from planyard.settings import Settings

COLUMNS = (
    "BilledCost", "EffectiveCost", "ContractedCost", "ListCost", "BillingAccountId", "BillingAccountName",
    "BillingCurrency", "BillingPeriodStart", "BillingPeriodEnd", "ChargePeriodStart", "ChargePeriodEnd",
    "ChargeCategory", "ChargeClass", "ChargeDescription", "ChargeFrequency", "PricingQuantity", "PricingUnit",
    "ListUnitPrice", "ContractedUnitPrice", "ConsumedQuantity", "ConsumedUnit", "SkuId", "SkuPriceId",
    "SkuPriceDetails", "ServiceCategory", "ServiceSubcategory", "ServiceName", "ServiceProviderName",
    "HostProviderName", "InvoiceIssuerName", "Tags", "x_Entry", "x_CorrectsEntry", "x_RunId", "x_Role", "x_Lane",
    "x_Outcome", "x_Author", "x_CostSource",
)  # fmt: skip
# Each count's name, direction and cache action.
_KINDS = {
    "input_tokens": ("input", "Input", "Uncached"),
    "output_tokens": ("output", "Output", None),
    "cache_read_input_tokens": ("cache-read", "Input", "Read"),
    "cache_write_5m_tokens": ("cache-write-5m", "Input", "Write"),
    "cache_write_1h_tokens": ("cache-write-1h", "Input", "Write"),
    "web_searches": ("web-search", None, None),
}
_COSTS = ("BilledCost", "EffectiveCost", "ContractedCost")


def charges(runtime: Runtime, actor: Actor, query: ReportQuery) -> Iterator[list[object]]:
    if query.by or query.tz.upper() != "UTC":
        raise Invalid("FOCUS has a row per charge, in UTC, so it takes no `by` or `tz`.")
    span = span_of(query)
    chosen = (LEDGER.within([(span.start, span.end)]), *LEDGER.filters(actor, query))
    tables = (
        LEDGER.tables(query, ["run"]).join(Team, Team.id == LedgerRow.team_id).outerjoin(Repo, Repo.id == Run.repo_id)
    )
    rows = select(
        LedgerRow.__table__, Team.name.label("team"), Repo.name.label("repo"), Run.tags, Run.ticket
    ).select_from(tables)
    later = LedgerRow.__table__.alias()
    never_priced = ~select(later.c.id).where(later.c.corrects_id == LedgerRow.id).exists()
    with runtime.transaction() as session:
        unpriced = (
            select(LedgerRow.model).select_from(tables).where(*chosen, LedgerRow.cost_usd.is_(None), never_priced)
        )
        if model := session.scalar(unpriced.limit(1)):
            raise Conflict(
                f"FOCUS cannot show that {model} has no price. Add one with `planyard finance price`, and reprice."
            )
        for row in session.execute(
            rows.where(*chosen).order_by(LedgerRow.booked_at, LedgerRow.id).execution_options(yield_per=2000)
        ):
            shared = _shared(row, runtime.settings)
            for charge in _usage(row) if row.attempt_id else [_adjustment(row)]:
                yield list(map((shared | charge).get, COLUMNS))


def _shared(row: Any, settings: Settings) -> Json:
    booked, hour = row.booked_at.astimezone(UTC), row.sent_at.astimezone(UTC).replace(minute=0, second=0, microsecond=0)
    first, after = months_from(booked.year, booked.month)
    ours = {
        "team": row.team,
        "cost_centre": row.cost_centre,
        "repo": row.repo,
        "profile": row.profile,
        "ticket": (row.ticket or {}).get("key"),
    }
    cloud = "Amazon Web Services" if settings.provider == "aws" else "Anthropic"
    return {
        "BillingAccountId": settings.billing_account,
        "BillingAccountName": settings.billing_account,
        "BillingCurrency": "USD",
        "BillingPeriodStart": _stamp(midnight(first)),
        "BillingPeriodEnd": _stamp(midnight(after)),
        "ChargePeriodStart": _stamp(hour),
        "ChargePeriodEnd": _stamp(hour + timedelta(hours=1)),
        "ChargeClass": "Correction" if row.booked_at != row.sent_at else None,
        "ServiceCategory": "AI and Machine Learning",
        "ServiceSubcategory": "Generative AI",
        "ServiceName": "Claude API",
        "ServiceProviderName": "Anthropic",
        "HostProviderName": "Anthropic",
        "InvoiceIssuerName": cloud,
        # Ours are prefixed, so that a user's tag cannot take their place.
        "Tags": json.dumps(
            {**(row.tags or {}), **{f"planyard/{name}": value for name, value in ours.items() if value}}
        ),
        "x_Entry": row.id,
        "x_CorrectsEntry": row.corrects_id,
        "x_RunId": row.run_id,
        "x_Role": row.role,
        "x_Lane": row.lane,
        "x_Outcome": row.outcome,
        "x_Author": row.author,
        "x_CostSource": "Simulated" if settings.simulate else "Calculated",
    }


def _usage(row: Any) -> Iterator[Json]:
    for count, (kind, direction, cache_action) in _KINDS.items():
        if amount := getattr(row, count):
            # With no rates, the whole cost is in the adjustment that priced it.
            paid, listed = (Decimal((rates or {}).get(count, 0)) for rates in (row.rates, row.list_rates or row.rates))
            millions, unit = Decimal(amount).scaleb(-6), "Tokens" if direction else "Requests"
            details = {"x_ModelId": row.model, "x_TokenDirection": direction, "x_TokenCacheAction": cache_action}
            yield {
                **dict.fromkeys(_COSTS, millions * paid),
                "ListCost": millions * listed,
                "ChargeCategory": "Usage",
                "ChargeDescription": f"{row.model} {kind}",
                "ChargeFrequency": "Usage-Based",
                "PricingQuantity": millions,
                "PricingUnit": f"1000000 {unit}",
                "ListUnitPrice": listed,
                "ContractedUnitPrice": paid,
                "ConsumedQuantity": amount,
                "ConsumedUnit": unit,
                "SkuId": f"{row.model}/{kind}",
                "SkuPriceId": f"{row.model}/{kind}/{row.lane}/{listed}",
                "SkuPriceDetails": json.dumps({name: value for name, value in details.items() if value}),
            }


def _adjustment(row: Any) -> Json:
    costs = dict.fromkeys((*_COSTS, "ListCost"), row.cost_usd)
    return {**costs, "ChargeCategory": "Adjustment", "ChargeDescription": row.reason, "ChargeFrequency": "One-Time"}


def _stamp(moment: datetime) -> str:
    return f"{moment:%Y-%m-%dT%H:%M:%SZ}"
