"""A run's attempts, each with what it did and what it cost."""

from dataclasses import dataclass, field
from decimal import Decimal

from models.runs import AttemptView, EventView, UsageItem


@dataclass
class Stage:
    # None for what led up to a first attempt: the run's, or a revision's.
    attempt: AttemptView | None
    events: list[EventView] = field(default_factory=list)
    usage: list[UsageItem] = field(default_factory=list)

    @property
    def cost_usd(self) -> Decimal:
        return sum((item.cost_usd for item in self.usage if item.cost_usd), Decimal(0))


def stages(attempts: list[AttemptView], usage: list[UsageItem], events: list[EventView]) -> list[Stage]:
    """Events expire with the transcript, and then only attempts and costs are left."""
    stage_of = {(attempt.turn, attempt.attempt): Stage(attempt) for attempt in attempts}
    for item in usage:
        stage_of[item.turn, item.attempt].usage.append(item)
    told = [Stage(None)]
    for event in events:
        if event.type == "turn" and (stage := stage_of.pop((event.data["turn"], event.data["attempt"]), None)):
            told.append(stage)
        elif event.type == "revision":
            told.append(Stage(None, [event]))
        elif event.type not in ("turn", "usage") and (event.type != "status" or event.data["reason"]):
            told[-1].events.append(event)
    return [stage for stage in (*stage_of.values(), *told) if stage.attempt or stage.events]
