"""How a conversation can end."""

from dataclasses import dataclass, field
from typing import Literal

from models.conversation import Setup
from models.plan import Plan
from planyard.agent.transcript import Transcript


@dataclass(frozen=True)
class Ending:
    status: Literal["succeeded", "refused", "failed"]
    code: str | None = None
    reason: str | None = None
    plan: Plan | None = None
    faults: list[str] = field(default_factory=list)
    refusal_category: str | None = None


def success(setup: Setup, transcript: Transcript, plan: Plan) -> Ending:
    if not setup.profile.advisor or transcript.advice_count:
        return Ending("succeeded", plan=plan)
    codes = sorted({str(result.get("error_code")) for result in transcript.advisor_results})
    cause = f"the advisor failed ({', '.join(codes)})" if codes else "the model did not consult the advisor"
    return Ending("succeeded", "not_advised", f"This plan was made without advice: {cause}.", plan)


def earlier_success(setup: Setup, transcript: Transcript) -> Ending | None:
    """A plan that passed its check and was sent back only for more thought. It beats ending with none."""
    for entry in reversed(transcript.since("revision")):
        if entry.facts.get("plan") and not entry.facts["faults"]:
            return success(setup, transcript, Plan.model_validate(entry.facts["plan"]))
    return None


def failure(setup: Setup, transcript: Transcript, code: str, reason: str) -> Ending:
    """Give up, keeping the last plan that was submitted, with its faults."""
    if ending := earlier_success(setup, transcript):
        return ending
    facts = next((entry.facts for entry in reversed(transcript.since("revision")) if entry.facts.get("plan")), None)
    if facts is None:
        return Ending("failed", code, reason)
    return Ending("failed", code, reason, Plan.model_validate(facts["plan"]), facts["faults"])
