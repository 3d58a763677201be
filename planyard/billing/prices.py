"""Rates: genai-prices' table, under the overrides in settings, under finance's dated rules."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache

from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, TieredPrices
from sqlalchemy import select
from sqlalchemy.orm import Session

from models.finance import PriceRuleView
from models.prices import Price
from models.runs import Tokens
from models.tables import PriceRule
from planyard.errors import Invalid

# USD per million of each of `Tokens`' counts.
Rates = dict[str, Decimal]
# The fields of a `Price`, in order.
_Quoted = tuple[Decimal, Decimal, Decimal | None, Decimal | None, Decimal | None]

US_PREMIUM = Decimal("1.1")
_FRESH_SECONDS = 2
_WEB_SEARCHES = Decimal(10_000)


@dataclass(frozen=True)
class Terms:
    """What, besides the model, sets a request's rates."""

    sent_at: datetime
    batch: bool = False
    fast: bool = False
    us_only: bool = False


class PriceList:
    def __init__(self, overrides: Mapping[str, Price]) -> None:
        self._overrides = overrides
        # The latest to take effect comes first.
        self._rules: list[PriceRuleView] = []
        self._read_at = -math.inf

    def refresh(self, session: Session, at_once: bool = False) -> None:
        """Take up finance's rules. Every process does within a few seconds, and repricing mends the rest."""
        if at_once or time.monotonic() - self._read_at > _FRESH_SECONDS:
            rules = session.scalars(select(PriceRule).order_by(PriceRule.effective_from.desc(), PriceRule.id.desc()))
            self._rules = [PriceRuleView.model_validate(rule, from_attributes=True) for rule in rules]
            self._read_at = time.monotonic()

    def rates(self, model: str, prompt_tokens: int, terms: Terms) -> Rates | None:
        """What is paid, after any discount. None if the model has no price."""
        rates = self.list_rates(model, prompt_tokens, terms)
        # A model's own discount takes the place of the general one.
        rules = [*self._in_force(model, terms), *self._in_force(None, terms)]
        percent = next((rule.discount_percent for rule in rules if rule.discount_percent is not None), None)
        return {count: rate * (100 - percent) / 100 for count, rate in rates.items()} if rates and percent else rates

    def list_rates(self, model: str, prompt_tokens: int, terms: Terms) -> Rates | None:
        """Some models charge more for every token once the prompt is long."""
        dated = next((rule.rates for rule in self._in_force(model, terms) if rule.rates), None)
        if own := dated or self._overrides.get(model) or self._overrides.get(canonical(model)):
            quoted = own.input, own.output, own.cache_read, own.cache_write_5m, own.cache_write_1h
        elif listed := _listed(model):
            quoted = _listed_prices(listed, prompt_tokens, terms)
        else:
            return None
        return _rates_of(quoted, terms.us_only, terms.batch)

    def _in_force(self, model: str | None, terms: Terms) -> list[PriceRuleView]:
        if not self._rules:
            return []
        names, day = (model, model and canonical(model)), terms.sent_at.astimezone(UTC).date()
        return [rule for rule in self._rules if rule.model in names and rule.effective_from <= day]

    def require(self, model: str, prompt_tokens: int, terms: Terms) -> Rates:
        if rates := self.rates(model, prompt_tokens, terms):
            return rates
        raise Invalid(
            f"Unknown model '{model}': it has no price, so its cost could not be counted. "
            f'Check the name, or give its rates under [prices."{model}"] in planyard.toml.'
        )


def cost(tokens: Tokens, rates: Rates) -> Decimal:
    return sum((getattr(tokens, count) * rate for count, rate in rates.items()), Decimal(0)).scaleb(-6)


def canonical(model: str) -> str:
    """Without the date that some responses add."""
    return listed.id if (listed := _listed(model)) else model


@lru_cache(maxsize=256)
def _listed(model: str) -> ModelInfo | None:
    anthropic = next(provider for provider in get_snapshot().providers if provider.id == "anthropic")
    return anthropic.find_model(model.lower())


def _listed_prices(listed: ModelInfo, prompt_tokens: int, terms: Terms) -> _Quoted:
    prices = listed.get_prices(terms.sent_at, {"speed": "fast"} if terms.fast else None)

    def rate(price: Decimal | TieredPrices | None) -> Decimal | None:
        if not isinstance(price, TieredPrices):
            return price
        return next((tier.price for tier in reversed(price.tiers) if prompt_tokens > tier.start), price.base)

    return (
        rate(prices.input_mtok) or Decimal(0),
        rate(prices.output_mtok) or Decimal(0),
        rate(prices.cache_read_mtok),
        rate(prices.cache_write_mtok),
        rate(prices.cache_write_1h_mtok),
    )


@lru_cache(maxsize=1024)
def _rates_of(quoted: _Quoted, us_only: bool, batch: bool) -> Rates:
    """Cached, since a turn's bounds ask dozens of times. Callers share the result, and must not change it."""
    per_input, per_output, cache_read, write_5m, write_1h = quoted

    def given_or(rate: Decimal | None, times_input: str) -> Decimal:
        return per_input * Decimal(times_input) if rate is None else rate

    rates = {
        "input_tokens": per_input,
        "output_tokens": per_output,
        "cache_read_input_tokens": given_or(cache_read, "0.1"),
        "cache_write_5m_tokens": given_or(write_5m, "1.25"),
        "cache_write_1h_tokens": given_or(write_1h, "2"),
    }
    # Applied here: genai-prices lacks the US premium, and batch rates before 2026-10-14.
    factor = (US_PREMIUM if us_only else Decimal(1)) / (2 if batch else 1)
    return {**{count: rate * factor for count, rate in rates.items()}, "web_searches": _WEB_SEARCHES}
