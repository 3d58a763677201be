"""Pricing a response, one iteration at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from itertools import groupby

from models.fields import Json, storable
from models.runs import Tokens
from planyard.billing.prices import PriceList, Rates, Terms, cost

# A refusal before any output is free, except in these categories.
BILLED_REFUSALS = ("bio", "frontier_llm", "reasoning_extraction")
_EXECUTOR = ("message", "fallback_message")


@dataclass(frozen=True)
class Iteration:
    type: str
    model: str
    tokens: Tokens
    rates: Rates | None
    list_rates: Rates | None
    # Which of fast, us_only and free applied.
    terms: list[str]

    @property
    def cost_usd(self) -> Decimal | None:
        return None if self.rates is None else cost(self.tokens, self.rates)


def price_message(
    message: Json,
    requested_model: str,
    sent_at: datetime,
    prices: PriceList,
    cache_ttl: str = "5m",
    batch: bool = False,
) -> list[Iteration]:
    """The top-level counts leave out advisor, compaction and declined passes, so iterations come first."""
    usage = message["usage"]
    steps = usage.get("iterations") or [{**usage, "type": "message"}]
    terms = Terms(
        sent_at,
        batch=batch or usage.get("service_tier") == "batch",
        fast=usage.get("speed") == "fast",
        us_only=usage.get("inference_geo") == "us",
    )
    served_by = message.get("model") or requested_model
    models = [
        step.get("model") or (requested_model if step.get("type") == "compaction" else served_by) for step in steps
    ]
    free = set(_free_refusals(message, steps, models))
    iterations = []
    for index, (step, model) in enumerate(zip(steps, models, strict=True)):
        tokens = _tokens(step, cache_ttl)
        if index == len(steps) - 1:
            tokens.web_searches = (usage.get("server_tool_use") or {}).get("web_search_requests") or 0
        rates = prices.rates(model, prompt_tokens(tokens), terms)
        list_rates = prices.list_rates(model, prompt_tokens(tokens), terms)
        if index in free:
            rates = list_rates = dict.fromkeys(Tokens.model_fields, Decimal(0))
        applied = {"fast": terms.fast, "us_only": terms.us_only, "free": index in free}
        iterations.append(
            Iteration(
                storable(str(step.get("type"))),
                storable(model),
                tokens,
                rates,
                list_rates,
                [term for term in applied if applied[term]],
            )
        )
    return iterations


def prompt_tokens(tokens: Tokens) -> int:
    return (
        tokens.input_tokens
        + tokens.cache_read_input_tokens
        + tokens.cache_write_5m_tokens
        + tokens.cache_write_1h_tokens
    )


def cache_saving(tokens: Tokens, rates: Rates) -> Decimal:
    """Against the same tokens uncached. Negative where writes were never read."""
    uncached = Tokens(
        input_tokens=prompt_tokens(tokens), output_tokens=tokens.output_tokens, web_searches=tokens.web_searches
    )
    return cost(uncached, rates) - cost(tokens, rates)


def economy_savings(iterations: Sequence[Iteration], cached: int) -> Iterator[Decimal]:
    """Against each of a provider batch's iterations live, where `cached` tokens and each pass would be reread."""
    for iteration in iterations:
        live, prompt = iteration.tokens, prompt_tokens(iteration.tokens)
        if iteration.type in _EXECUTOR:
            read, cached = min(prompt, max(cached, live.cache_read_input_tokens)), prompt
            live = Tokens(
                output_tokens=live.output_tokens, cache_read_input_tokens=read, cache_write_5m_tokens=prompt - read
            )
        yield 2 * cost(live, iteration.rates or {}) - (iteration.cost_usd or 0)


def _tokens(step: Json, cache_ttl: str) -> Tokens:
    written = step.get("cache_creation_input_tokens") or 0
    split = step.get("cache_creation") or {}
    for_5m, for_1h = (split.get(f"ephemeral_{ttl}_input_tokens") or 0 for ttl in ("5m", "1h"))
    # A stream's split dates from its first event, and may not cover the final total.
    for_1h = max(0, written - for_5m) if cache_ttl == "1h" else min(for_1h, written)
    return Tokens(
        input_tokens=step.get("input_tokens") or 0,
        output_tokens=step.get("output_tokens") or 0,
        cache_read_input_tokens=step.get("cache_read_input_tokens") or 0,
        cache_write_5m_tokens=written - for_1h,
        cache_write_1h_tokens=for_1h,
    )


def _free_refusals(message: Json, steps: list[Json], models: list[str]) -> Iterator[int]:
    """Iterations that declined before any output. `fallback` blocks divide the content between models."""
    refusals: list[Json | None] = []
    wrote = False
    for block in message.get("content") or ():
        if block.get("type") == "fallback":
            refusals.append(None if wrote else block.get("trigger") or {})
        wrote = block.get("type") != "fallback"
    if message.get("stop_reason") == "refusal" and not wrote:
        refusals.append(message.get("stop_details") or {})

    passes = [index for index, step in enumerate(steps) if step.get("type") in _EXECUTOR]
    passes_by_model = [list(group) for _, group in groupby(passes, key=models.__getitem__)]
    for refusal, indexes in zip(refusals, passes_by_model, strict=False):
        if refusal is not None and refusal.get("category") not in BILLED_REFUSALS and len(indexes) == 1:
            yield indexes[0]
