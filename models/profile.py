"""A profile: a named choice of executor, advisor, effort and limits."""

from typing import Annotated, Literal

from pydantic import Field

from models.fields import Input, ModelId, Name

Effort = Literal["low", "medium", "high", "xhigh", "max"]


class Profile(Input):
    executor: ModelId
    effort: Effort | None = None
    plan_effort: Effort | None = Field(None, description="Read at `effort`, then write the plan at this")
    advisor: ModelId | None = None
    advisor_max_uses: int = Field(1, ge=1, le=10)
    advisor_max_tokens: int = Field(2048, ge=1024, le=128_000)
    advisor_caching: bool | None = Field(None, description="By default on from three uses, where it pays")
    nudge_turn: int | None = Field(None, ge=2)
    max_turns: int = Field(12, ge=2, le=200)
    max_tokens: int = Field(16_000, ge=1024, le=128_000)
    cache_ttl: Literal["5m", "1h"] = "5m"
    fallbacks: Literal["default"] | Annotated[list[ModelId], Field(max_length=3)] = []
    compaction_tokens: int | None = Field(None, ge=50_000)
    task_budget: int | None = Field(None, ge=20_000)
    service_tier: Literal["auto", "standard_only"] | None = None
    region: Name | None = None

    @property
    def caches_advisor(self) -> bool:
        return self.advisor_max_uses >= 3 if self.advisor_caching is None else self.advisor_caching


class NamedProfile(Profile):
    name: str
