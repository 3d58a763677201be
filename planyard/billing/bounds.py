"""The most that an attempt can cost, and how large a turn the money left allows."""

from bisect import bisect_right
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from decimal import Decimal

from models.profile import Profile
from models.runs import Lane
from planyard.billing.prices import PriceList, Terms

# Less room than this would not hold a plan.
FLOOR_MAX_TOKENS = 4096
# What one round of tool results is taken to add.
_GROWTH_TOKENS = 8000
# The API does not say which model "default" falls back to; this is the dearest likely one.
_DEFAULT_FALLBACK = "claude-opus-5"


@dataclass(frozen=True)
class Quote:
    """Bounds for one request. They assume that the cache misses and that every pass fills `max_tokens`."""

    prices: PriceList
    profile: Profile
    input_tokens: int
    advisor_uses: int
    lane: Lane = "live"

    def bound(self, max_tokens: int) -> Decimal:
        profile = self.profile
        fallbacks = [_DEFAULT_FALLBACK] if isinstance(profile.fallbacks, str) else profile.fallbacks
        total, context = Decimal(0), self.input_tokens
        if profile.compaction_tokens and context + max_tokens > profile.compaction_tokens:
            total += self._pass(profile.executor, context, max_tokens)
        for model in (profile.executor, *fallbacks):
            total += self._pass(model, context, max_tokens)
            context += max_tokens
            for _ in range(self.advisor_uses):
                total += self._advice(context)
                context += profile.advisor_max_tokens
                total += self._pass(model, context, max_tokens)
                context += max_tokens
        return total

    @property
    def floor_tokens(self) -> int:
        return min(FLOOR_MAX_TOKENS, self.profile.max_tokens)

    @property
    def floor(self) -> Decimal:
        """The bound of the smallest useful turn."""
        return self.bound(self.floor_tokens)

    @property
    def wrap_up(self) -> Decimal:
        """What to keep back for one more turn. Only one of the two can use up the advisor."""
        grown = self.input_tokens + self.floor_tokens + _GROWTH_TOKENS
        return replace(self, input_tokens=grown, advisor_uses=0).floor

    def largest_max_tokens(self, wanted: int, money: Decimal) -> int:
        """`wanted`, shrunk to fit `money`, but never below the floor."""
        if self.bound(wanted) <= money:
            return wanted
        sizes = range(self.floor_tokens, wanted + 1, 256)
        return sizes[max(0, bisect_right(sizes, money, key=self.bound) - 1)]

    def room_for_input(self, money: Decimal, most: int) -> int:
        """How many more input tokens, up to `most`, still leave a turn that `money` covers."""

        def floor_with(extra: int) -> Decimal:
            return replace(self, input_tokens=self.input_tokens + extra).floor

        if floor_with(most) <= money:
            return most
        sizes = range(0, most, 500)
        return sizes[max(0, bisect_right(sizes, money, key=floor_with) - 1)]

    @property
    def typical_run(self) -> Decimal:
        """A guess for admission until there is history: six turns that read 35,000 tokens, and one consultation."""
        context = self.input_tokens + 35_000
        rates = self.prices.require(self.profile.executor, context, self._terms)
        rereading = (3 * context * rates["cache_read_input_tokens"]).scaleb(-6)
        advice = self._advice(context) if self.advisor_uses else 0
        return self._pass(self.profile.executor, context, 6000) + rereading + advice

    def _advice(self, context: int) -> Decimal:
        profile = self.profile
        return self._pass(profile.advisor or "", context, profile.advisor_max_tokens, profile.caches_advisor)

    def _pass(self, model: str, input_tokens: int, output_tokens: int, cached: bool = True) -> Decimal:
        rates = self.prices.require(model, input_tokens, self._terms)
        per_input = rates["input_tokens"]
        if cached:
            per_input = max(per_input, rates[f"cache_write_{self.profile.cache_ttl}_tokens"])
        return (input_tokens * per_input + output_tokens * rates["output_tokens"]).scaleb(-6)

    @property
    def _terms(self) -> Terms:
        # A workspace can default to US-only inference, at its premium.
        return Terms(datetime.now(UTC), batch=self.lane == "economy", us_only=self.profile.region != "global")
