"""The simulator's own prices and model facts."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Any

Json = dict[str, Any]

_ALL_EFFORTS = ("low", "medium", "high", "xhigh", "max")


@dataclass(frozen=True)
class Model:
    # USD per million: input, output, 5-minute write, 1-hour write, read.
    prices: str
    advisors: str
    default_effort: str | None = "high"
    efforts: tuple[str, ...] = _ALL_EFFORTS
    forced_tools: bool = False
    system_messages: bool = True
    thinking_updates: bool = True
    adaptive_thinking: bool = True
    fallbacks: bool = True
    encrypts_advice: bool = True
    min_cached: int = 512
    long_prompt_prices: str | None = None


_TOP = "fable-5-2 fable-5-1 opus-5-6 opus-5-5 opus-5"
_ANY = f"{_TOP} sonnet-5-6 sonnet-5-5 sonnet-5 haiku-5-5"
_OLDER: Json = {"forced_tools": True, "thinking_updates": False}

MODELS = {
    "claude-fable-5-2": Model("8 40 10 16 0.2", "fable-5-2"),
    "claude-fable-5-1": Model("10 50 12.5 20 0.25", "fable-5-2 fable-5-1"),
    "claude-opus-5-6": Model("4 20 5 8 0.2", _TOP, "medium"),
    "claude-opus-5-5": Model("4 20 5 8 0.2", _TOP, "medium"),
    "claude-opus-5": Model("5 25 6.25 10 0.5", _TOP, **_OLDER),
    "claude-sonnet-5-6": Model("2 10 2.5 4 0.1", f"{_TOP} sonnet-5-6", "medium"),
    "claude-sonnet-5-5": Model("2 10 2.5 4 0.1", f"{_TOP} sonnet-5-5"),
    "claude-sonnet-5": Model(
        "2 10 2.5 4 0.2", _ANY, system_messages=False, encrypts_advice=False, min_cached=1024, **_OLDER
    ),
    "claude-haiku-5-5": Model(
        "0.1 0.5 0.125 0.2 0.01", _ANY, "medium", fallbacks=False, long_prompt_prices="0.5 2.5 0.625 1 0.05", **_OLDER
    ),
    "claude-haiku-4-5": Model(
        "1 5 1.25 2 0.1", _ANY, None, (), system_messages=False, adaptive_thinking=False, min_cached=4096, **_OLDER
    ),
}


def charge(model: str, usage: Json, us_only: bool) -> Decimal:
    written = usage["cache_creation"]
    counts = (
        usage["input_tokens"],
        usage["output_tokens"],
        written["ephemeral_5m_input_tokens"],
        written["ephemeral_1h_input_tokens"],
        usage["cache_read_input_tokens"],
    )
    facts = MODELS[model]
    is_long = sum(counts) - usage["output_tokens"] > 100_000
    prices = (is_long and facts.long_prompt_prices) or facts.prices
    dollars = sum(count * Decimal(price) for count, price in zip(counts, prices.split(), strict=True)) / 10**6
    return Decimal(dollars) * Decimal("1.1" if us_only else "1")
