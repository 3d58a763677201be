"""What the model's last answer calls for: tool results, a word from us, nothing, or the end."""

from typing import Literal, assert_never, cast, get_args

from models.conversation import Entry, Repository, Setup, ToolResult
from models.fields import Json
from models.plan import Plan
from planyard.agent import prompts
from planyard.agent.check import check_plan
from planyard.agent.endings import Ending, failure, success
from planyard.agent.setup import SUBMIT_PLAN
from planyard.agent.transcript import RESTARTS, Transcript, blocks_of, is_pause

StopReason = Literal[
    "end_turn",
    "stop_sequence",
    "tool_use",
    "pause_turn",
    "compaction",
    "refusal",
    "max_tokens",
    "schema_enforcement_failed",
    "server_timeout",
    "model_context_window_exceeded",
]

MAX_REPAIRS = 2
MAX_RECOVERIES = 2
# Besides one for each advisor use.
SPARE_PAUSES = 5
MAX_CALLS_PER_TURN = 30
# A page smaller than this would say little more than that it was cut short.
_SMALLEST_PAGE = 500


def reply(setup: Setup, transcript: Transcript, repo: Repository, max_bytes: int) -> Ending | None:
    """Append what the last answer calls for, with at most about `max_bytes` of tool results.

    Calling it again adds nothing, so a retried attempt replays what the first one stored.
    """
    answer = transcript.unanswered
    if answer is None:
        return None
    if answer.kind == "discarded" and transcript.entries[-1].kind in RESTARTS:
        return None
    if answer.facts["stop_reason"] not in get_args(StopReason):
        reason = f"The API stopped for a reason that this release does not know: {answer.facts['stop_reason']}."
        return Ending("failed", "unknown_stop_reason", f"{reason} Upgrade Planyard, then retry the run.")
    match stop_reason := cast(StopReason, answer.facts["stop_reason"]):
        case "end_turn" | "stop_sequence" | "tool_use" | "pause_turn" | "compaction":
            if is_pause(answer):
                return _resume(setup, transcript)
            if calls := blocks_of(answer, "tool_use"):
                return _answer_calls(setup, transcript, repo, calls, max_bytes)
            return _answer_text(setup, transcript, repo, answer)
        case "refusal":
            return _refusal(answer.facts)
        case "max_tokens" | "schema_enforcement_failed" | "server_timeout":
            return _try_again(setup, transcript, stop_reason)
        case "model_context_window_exceeded":
            return _trim_context(setup, transcript)
        case _:
            assert_never(stop_reason)


def _resume(setup: Setup, transcript: Transcript) -> Ending | None:
    pauses = sum(is_pause(entry) for entry in transcript.since(*RESTARTS))
    if pauses <= SPARE_PAUSES + setup.profile.advisor_max_uses:
        return None
    reason = f"The API paused the turn (pause_turn) {pauses} times without finishing. Retry the run to go on."
    return failure(setup, transcript, "pause_limit", reason)


def _refusal(facts: Json) -> Ending:
    category = facts.get("category")
    reason = f"The model refused this request (category: {category or 'none given'})."
    if facts.get("explanation"):
        reason += f" It said: {facts['explanation']}"
    advice = "Reword the request, or use a profile with fallbacks."
    return Ending("refused", "refusal", f"{reason} {advice}", refusal_category=category)


def _try_again(setup: Setup, transcript: Transcript, stop_reason: str) -> Ending | None:
    tries = sum(entry.kind == "discarded" for entry in transcript.since("response", *RESTARTS))
    if tries > MAX_RECOVERIES:
        advice = "Raise the budget or the profile's max_tokens" if stop_reason == "max_tokens" else "Retry the run"
        return failure(setup, transcript, stop_reason, f"The model stopped with {stop_reason} {tries} times. {advice}.")
    if stop_reason == "max_tokens":
        transcript.say("be_brief", prompts.BE_BRIEF)
    return None


def _trim_context(setup: Setup, transcript: Transcript) -> Ending | None:
    if transcript.has("trim_context"):
        reason = "The conversation does not fit the model's context window. Split the request, or use a larger model."
        return failure(setup, transcript, "context_window", reason)
    transcript.append(Entry("trim_context"))
    return None


def _answer_text(setup: Setup, transcript: Transcript, repo: Repository, answer: Entry) -> Ending | None:
    if transcript.unsaid_revisions:
        return None
    if transcript.tools_are_off:
        text = "".join(block["text"] for block in blocks_of(answer, "text"))
        plan, faults = check_plan(text, transcript, repo)
        if plan and not faults:
            return success(setup, transcript, plan)
        transcript.say("repair", prompts.faults(faults), **_verdict(plan, faults))
        return _out_of_repairs(setup, transcript, faults)
    if _still_reading(setup, transcript):
        # Effort changes only at a user message with new input, never inside a tool loop.
        effort = {"role": "system", "content": [], "output_config": {"effort": setup.profile.plan_effort}}
        transcript.append(Entry("effort", effort))
        transcript.say("plan_request", prompts.PLAN_REQUEST)
    else:
        transcript.say("reminder", prompts.REMINDER)
    return None


def _answer_calls(
    setup: Setup, transcript: Transcript, repo: Repository, calls: list[Json], max_bytes: int
) -> Ending | None:
    results: dict[str, ToolResult] = {}
    facts: Json = {}
    submissions = [call for call in calls if call["name"] == SUBMIT_PLAN]
    if transcript.unsaid_revisions:
        results = {call["id"]: ToolResult(prompts.RECEIVED) for call in submissions}
    elif submissions:
        # Checked before this turn's other calls run: the model had not seen their results.
        plan, faults = check_plan(submissions[-1]["input"], transcript, repo)
        objection = prompts.faults(faults) if faults else _reason_to_wait(setup, transcript)
        if plan and not objection:
            return success(setup, transcript, plan)
        results = {call["id"]: ToolResult(prompts.ONE_PLAN, is_error=True) for call in submissions}
        results[submissions[-1]["id"]] = ToolResult(objection, is_error=True)
        facts = _verdict(plan, faults)

    for position, call in enumerate(call for call in calls if call["name"] != SUBMIT_PLAN):
        if position < MAX_CALLS_PER_TURN and max_bytes >= _SMALLEST_PAGE:
            results[call["id"]] = repo.run_tool(call["name"], call["input"], max_bytes)
            max_bytes -= len(results[call["id"]].text.encode())
        else:
            results[call["id"]] = ToolResult(prompts.NO_ROOM, is_error=True)

    facts["shown"] = [span for result in results.values() for span in result.shown]
    facts["read"] = [result.read for result in results.values() if result.read]
    content = [_result_block(call["id"], results[call["id"]]) for call in calls]
    transcript.append(Entry("results", {"role": "user", "content": content}, facts))
    return _out_of_repairs(setup, transcript, facts.get("faults", []))


def _result_block(call_id: str, result: ToolResult) -> Json:
    flag = {"is_error": True} if result.is_error else {}
    return {"type": "tool_result", "tool_use_id": call_id, "content": result.text, **flag}


def _verdict(plan: Plan | None, faults: list[str]) -> Json:
    return {"plan": plan.model_dump() if plan else None, "faults": faults}


def _out_of_repairs(setup: Setup, transcript: Transcript, faults: list[str]) -> Ending | None:
    if not faults or sum(bool(entry.facts.get("faults")) for entry in transcript.since(*RESTARTS)) <= MAX_REPAIRS:
        return None
    reason = f"The plan still failed its check after {MAX_REPAIRS} repairs. {' '.join(faults[:3])}"
    return failure(setup, transcript, "plan_check", reason)


def _reason_to_wait(setup: Setup, transcript: Transcript) -> str:
    """Why a sound plan goes back. That happens once at most, and never when the run is wrapping up."""
    went_back = any(entry.facts.get("faults") == [] for entry in transcript.entries)
    if went_back or transcript.has("wrap_up") or transcript.has("revision"):
        return ""
    if setup.profile.advisor and not transcript.advisor_results:
        return prompts.CONSULT_FIRST
    return prompts.WAIT_TO_BE_ASKED if _still_reading(setup, transcript) else ""


def _still_reading(setup: Setup, transcript: Transcript) -> bool:
    return bool(setup.profile.plan_effort) and not transcript.has("plan_request")
