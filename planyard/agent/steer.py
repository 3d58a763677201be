"""Keeping the model on course: the nudge, the wrap-up and the last resort."""

from models.conversation import Entry, Setup
from planyard.agent import prompts
from planyard.agent.endings import Ending, failure
from planyard.agent.transcript import RESTARTS, Transcript, is_pause, text_block

# How often the model may ignore a call for the plan before its tools are switched off.
_PATIENCE = 2


def wrap_up_turn(setup: Setup) -> int:
    return max(2, setup.profile.max_turns - _PATIENCE)


def out_of_turns(setup: Setup, transcript: Transcript) -> Ending | None:
    """Repairs and open advisor calls may run over: each has its own bound, and the plan is close."""
    limit = setup.profile.max_turns
    over = transcript.turns_used - limit
    repairing = any(entry.facts.get("faults") for entry in transcript.since("response"))
    # An open advisor call defers the last resort, so it gets a turn or two to close.
    unasked = not transcript.tools_are_off and over < _PATIENCE
    if over < 0 or repairing or unasked or transcript.is_paused:
        return None
    reason = f"No plan came within the limit of {limit} turns. Retry the run for more, or raise max_turns."
    return failure(setup, transcript, "turn_limit", reason)


def steer(setup: Setup, transcript: Transcript, low_on_money: bool) -> None:
    """Append any word that this turn needs. The transcript defers it while an advisor call is open."""
    profile, turn = setup.profile, transcript.turns_used + 1
    if revisions := transcript.unsaid_revisions:
        # A conversation that has expired starts again from the plan.
        previous = None if transcript.has("response") else revisions[0].facts["previous"]
        transcript.say("feedback", prompts.revise([entry.facts["feedback"] for entry in revisions], previous))
    if transcript.tools_are_off:
        return
    if turn >= profile.max_turns or _calls_ignored(transcript) >= _PATIENCE:
        transcript.say("last_resort", prompts.LAST_RESORT)
    elif low_on_money or transcript.has("trim_context") or turn >= wrap_up_turn(setup):
        _wrap_up(setup, transcript)
    elif (
        profile.nudge_turn
        and turn >= profile.nudge_turn
        and not (transcript.advisor_results or transcript.has("nudge"))
    ):
        transcript.say("nudge", prompts.NUDGE)
    allowed = profile.advisor_max_uses * (1 + sum(entry.kind == "feedback" for entry in transcript.entries))
    if transcript.advice_count > allowed and not transcript.has("advisor_spent"):
        transcript.say("advisor_spent", prompts.ADVISOR_SPENT)


def _wrap_up(setup: Setup, transcript: Transcript) -> None:
    if any(entry.kind == "wrap_up" for entry in transcript.since("response")):
        return
    if not setup.system_messages:
        transcript.say("wrap_up", prompts.WRAP_UP)
        return
    # Tool results clear it, so it is appended again on each turn.
    message = {"role": "system", "content": [text_block(prompts.WRAP_UP)], "clear_at": "next_user_message"}
    transcript.append(Entry("wrap_up", message))


def _calls_ignored(transcript: Transcript) -> int:
    ignored, asked = 0, False
    for entry in transcript.since(*RESTARTS):
        if entry.kind in ("wrap_up", "reminder"):
            asked = True
        elif entry.kind == "response" and not is_pause(entry):
            ignored, asked = ignored + asked, False
        elif "faults" in entry.facts:
            ignored = 0
    return ignored
