"""The last part of a turn: the response or failure, its usage and the run's next state, in one commit."""

import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from uuid import UUID

from sqlalchemy import select
from sqlalchemy.orm import Session

from models.conversation import Entry, Setup
from models.fields import Json, decimal_string, storable
from models.runs import Outcome
from models.tables import Attempt, Purse, Run
from planyard import events, metrics
from planyard.agent.request import cached_if_live
from planyard.agent.responses import discarded, entry_for
from planyard.agent.setup import SUBMIT_PLAN
from planyard.agent.transcript import Transcript, blocks_of, is_advisor_error
from planyard.billing import budgets, ledger
from planyard.billing.iterations import Iteration
from planyard.db.direct import Query, given
from planyard.provider.failures import Failure
from planyard.provider.send import Result
from planyard.runs import holds
from planyard.runs.lifecycle import load_entries, lock_run, release, schedule, stop, store_entries
from planyard.runtime import Runtime
from planyard.settings import Settings

_LONGEST_BACKOFF = 120
# In units of `retry_seconds`, for a hold that comes with no retry-after.
_HOLD_LENGTH = 5
_NOTE_CHARACTERS = 1000
_ATTEMPT = Query(select(Attempt).where(Attempt.id == given("id")))


@dataclass(frozen=True)
class Sent:
    """An attempt that has been sent, on either lane."""

    run_id: UUID
    attempt_id: UUID
    lease: UUID
    setup: Setup
    # The holds that it went as a probe for.
    probing: Sequence[str] = ()


def settle(session: Session, runtime: Runtime, sent: Sent, result: Result) -> None:
    run = lock_run(session, sent.run_id)
    attempt = _ATTEMPT.one(session, id=sent.attempt_id)
    if attempt.outcome not in ("open", "unknown") or attempt.usage is not None:
        return  # this transaction committed before, and only the reply was lost
    iterations = ledger.record_result(attempt, result.message, runtime.prices, sent.setup.profile.cache_ttl)
    purses: list[Purse] = [run, *budgets.lock_shared(session, run, attempt.sent_at)]
    attempt.request_id = result.request_id
    # A late response is as good as any, unless the conversation has moved on.
    turn_is_open = run.entry_count == attempt.entry_count and run.status not in ("succeeded", "refused")

    if result.failure:
        attempt.error = result.failure.message
        ledger.close_attempt(session, attempt, purses, "unknown" if result.failure.maybe_billed else "rejected")
        if release(run, sent.lease):
            if turn_is_open:
                _recover(session, runtime, sent, run, result.failure)
            else:
                schedule(session, run, "running")
        return

    assert result.message is not None
    entry = entry_for(result.message)
    outcome: Outcome = "useful" if turn_is_open and entry.kind == "response" else "wasted"
    cached = cached_if_live(sent.setup, Transcript(load_entries(session, run.id))) if attempt.lane == "economy" else 0
    ledger.close_attempt(session, attempt, purses, outcome if iterations else "unknown", iterations, cached)
    run.unpriced_iterations += sum(iteration.cost_usd is None for iteration in iterations)
    if turn_is_open:
        _commit_turn(session, run, entry)
        _report(session, run, entry, iterations)
    if release(run, sent.lease):
        schedule(session, run, "running")


def write_off(session: Session, run: Run, why: str) -> None:
    """Close the run's open attempt as unknown. If its response turns up later, `settle` corrects that."""
    attempt = session.scalar(select(Attempt).where(Attempt.run_id == run.id, Attempt.outcome == "open"))
    if attempt:
        attempt.error = why
        ledger.close_attempt(session, attempt, [run, *budgets.lock_shared(session, run, attempt.sent_at)], "unknown")


def hold_for(session: Session, settings: Settings, failure: Failure, model: str, probing: Sequence[str] = ()) -> None:
    scope = holds.EVERY_MODEL if failure.remedy == "hold_all" else model
    seconds = _HOLD_LENGTH * settings.retry_seconds if failure.retry_after is None else failure.retry_after
    holds.place(session, scope, failure.code, failure.message, seconds * random.uniform(1, 1.1), scope in probing)


def _commit_turn(session: Session, run: Run, entry: Entry) -> None:
    store_entries(session, run, [entry])
    run.turns += 1
    run.turn_attempts = run.failures = run.crashes = 0
    run.tool_calls += sum(call.get("name") != SUBMIT_PLAN for call in blocks_of(entry, "tool_use"))
    run.advisor_calls += len(blocks_of(entry, "server_tool_use"))
    if run.advisor_calls and run.first_advisor_turn is None:
        run.first_advisor_turn = run.turns


def _recover(session: Session, runtime: Runtime, sent: Sent, run: Run, failure: Failure) -> None:
    settings = runtime.settings
    match failure.remedy:
        case "hold_all" | "hold_model":
            hold_for(session, settings, failure, run.model, sent.probing)
            schedule(session, run, "waiting", failure.code, failure.message)
        case "retry" if failure.code in ("withdrawn", "batch_canceled"):
            schedule(session, run, "running")
            return
        case "retry":
            run.failures += 1
            if run.failures >= settings.max_attempts:
                reason = f"{failure.message} Gave up after {run.failures} attempts; retry the run to go on."
                stop(session, run, "failed", failure.code, reason)
                return
            backoff = min(settings.retry_seconds * 2 ** min(run.failures, 30), _LONGEST_BACKOFF)
            delay = max(backoff * random.uniform(0.5, 1), failure.retry_after or 0)
            schedule(session, run, "waiting", failure.code, f"{failure.message} Trying again.", delay)
        case "trim_context":
            store_entries(session, run, [discarded("model_context_window_exceeded")])
            schedule(session, run, "running")
        case "drop_thinking" if not Transcript(load_entries(session, run.id)).has("drop_thinking"):
            store_entries(session, run, [Entry("drop_thinking")])
            schedule(session, run, "running")
        case _:
            stop(session, run, "failed", failure.code, failure.message)
            return
    metrics.count(session, "retries", failure.code)


def _report(session: Session, run: Run, entry: Entry, iterations: list[Iteration]) -> None:
    """Events for what the response did. A discarded one shows nothing but its stop reason and cost."""
    advice = (iteration for iteration in iterations if iteration.type == "advisor_message")
    for block in blocks_of(entry, "thinking", "text", "tool_use", "advisor_tool_result", "fallback"):
        # Progress is a courtesy, and an odd block must not cost the turn.
        with suppress(KeyError, TypeError, AttributeError):
            _report_block(session, run, block, advice)
    cost = decimal_string(run.cost_usd)
    events.record(session, run, "usage", turn=run.turns, stop_reason=entry.facts["stop_reason"], cost_usd=cost)


def _report_block(session: Session, run: Run, block: Json, advice: Iterator[Iteration]) -> None:
    match block["type"]:
        case "thinking" | "text" as source:
            # The last resort's text is the plan itself.
            if (note := block[source].strip()) and not note.startswith('{"'):
                events.record(session, run, "progress", source=source, text=storable(note[:_NOTE_CHARACTERS]))
        case "tool_use":
            shown = {} if block["name"] == SUBMIT_PLAN else block["input"]
            brief = {key[:100]: storable(str(value)[:200]) for key, value in shown.items()}
            events.record(session, run, "tool", name=block["name"], input=brief)
        case "fallback":
            events.record(session, run, "fallback", model=block["to"]["model"])
        case _ if is_advisor_error(block["content"]):
            code = storable(str(block["content"]["error_code"]))
            metrics.count(session, "advisor_errors", code)
            events.record(session, run, "advisor", error=code)
        case _:
            paid = next(advice, None)
            cost: Decimal | None = paid.cost_usd if paid else None
            events.record(
                session,
                run,
                "advisor",
                model=paid and paid.model,
                cost_usd=None if cost is None else decimal_string(cost),
                # Most advisors encrypt their advice.
                text=block["content"].get("text"),
                truncated=block["content"].get("stop_reason") == "max_tokens",
            )
