from typing import get_args

import pytest
from anthropic.types.beta import BetaStopReason

from planyard.agent import prompts
from planyard.agent.reply import StopReason
from planyard.simulator import Fault, Reply
from planyard.simulator.script import call, text, thinking
from tests.harness import read, submit

SOLO = {"profile": "solo"}


def outcomes(service, run):
    return [attempt["outcome"] for attempt in service.show(run["id"], "/attempts")["items"]]


def test_every_stop_reason_of_the_sdk_is_matched():
    assert set(get_args(StopReason)) == set(get_args(BetaStopReason))


def test_an_unknown_stop_reason_is_never_success_even_with_a_sound_plan(service):
    run = service.run(read(), Reply(submit().blocks, "brand_new"), **SOLO)
    assert (run["status"], run["reason_code"], run["plan"]) == ("failed", "unknown_stop_reason", None)
    assert "brand_new" in run["reason"]


def test_a_refusal_ends_the_run_keeps_no_output_and_cannot_be_retried(service):
    partial = Reply([text("PARTIAL OUTPUT"), *submit().blocks], "refusal", category="cyber")
    run = service.run(read(), partial, **SOLO)
    assert (run["status"], run["refusal_category"], run["plan"]) == ("refused", "cyber", None)
    assert "cyber" in run["reason"]
    assert "PARTIAL" not in str(service.sql("TABLE transcript_entries") + service.sql("TABLE events"))
    assert outcomes(service, run) == ["useful", "wasted"]
    assert service.api.post(f"/v1/runs/{run['id']}/retry").status_code == 409


@pytest.mark.parametrize(("category", "free"), [("cyber", True), (None, True), ("reasoning_extraction", False)])
def test_a_refusal_before_output_is_billed_by_category(service, category, free):
    run = service.run(Reply([], "refusal", category=category))
    assert run["status"] == "refused"
    assert (run["cost_usd"] == "0") == free


def test_max_tokens_is_discarded_and_tried_again_with_more_room(service):
    run = service.run(read(), submit(summary="word " * 15_000), submit(), **SOLO)
    assert run["status"] == "succeeded"
    assert [request["max_tokens"] for request in service.requests] == [16_000, 16_000, 32_000]
    assert service.requests[-1]["messages"][-1]["content"] == [text(prompts.BE_BRIEF)]
    assert outcomes(service, run) == ["useful", "wasted", "useful"]


def test_max_tokens_during_the_wrap_up_still_makes_a_valid_request(start_service):
    service = start_service(profiles={"solo": {"max_turns": 4}})
    assert service.run(read(), Reply([text("cut")], "max_tokens"), submit(), **SOLO)["status"] == "succeeded"


@pytest.mark.parametrize("stop", ["max_tokens", "schema_enforcement_failed", "server_timeout"])
def test_a_discarded_response_runs_no_tool_and_is_tried_three_times(service, stop):
    run = service.run(*[read(stop_reason=stop)] * 3, **SOLO)
    assert (run["status"], run["reason_code"], run["tool_calls"]) == ("failed", stop, 0)
    assert "tool_result" not in str(service.requests)
    service.call("POST", f"/v1/runs/{run['id']}/retry")
    assert service.finish(run["id"])["status"] == "succeeded"


FULL = [Reply([text("cut")], "model_context_window_exceeded"), Fault(400, "prompt is too long: 9 tokens > 8 maximum")]


@pytest.mark.parametrize("full", FULL)
def test_a_full_context_window_is_trimmed_and_the_plan_asked_for(service, full):
    run = service.run(read(), full, submit(), **SOLO)
    assert run["status"] == "succeeded"
    assert "clear_tool_uses_20250919" in str(service.requests[-1]["context_management"])
    assert service.requests[-1]["messages"][-1]["content"] == [text(prompts.WRAP_UP)]


@pytest.mark.parametrize("full", FULL)
def test_a_context_window_that_stays_full_fails_the_run(service, full):
    assert service.run(read(), full, full, **SOLO)["reason_code"] == "context_window"


def test_a_compaction_stop_is_resumed_with_its_block(service):
    block = {"type": "compaction", "content": "So far: read app.py."}
    run = service.run(read(), Reply([block], "compaction"), submit(), **SOLO)
    assert run["status"] == "succeeded"
    assert service.requests[-1]["messages"][-1] == {"role": "assistant", "content": [block]}


@pytest.mark.parametrize(
    "answer",
    [Reply([]), Reply([text("")]), Reply([text("Stop")], "stop_sequence"), Reply([text("Hm")], "tool_use")],
)
def test_an_answer_with_no_call_gets_a_reminder(service, answer):
    assert service.run(read(), answer, submit(), **SOLO)["status"] == "succeeded"
    assert service.requests[-1]["messages"][-1]["content"] == [text(prompts.REMINDER)]


def test_nul_and_lone_surrogates_in_a_response_do_not_wedge_the_run(service):
    odd = "a\0b\ud800c"
    run = service.run(
        Reply([thinking(odd), text(odd), call("read_file", path=odd), call(odd, **{odd: odd}), *read().blocks[1:]]),
        submit(summary=odd),
        **SOLO,
    )
    assert (run["status"], run["plan"]["summary"]) == ("succeeded", "a\ufffdb\ufffdc")
    assert service.requests[-1]["messages"][1]["content"][1] == text("a\0b\ufffdc")


def test_tool_input_is_replayed_with_its_keys_in_order(service):
    service.run(Reply([call("read_file", start_line=1, path="shop/app.py", end_line=2)]), submit(), **SOLO)
    assert list(service.requests[-1]["messages"][1]["content"][0]["input"]) == ["start_line", "path", "end_line"]


def test_a_flood_of_tool_calls_is_answered_within_bounds(service):
    flood = Reply([call("read_file", path="shop/app.py") for _ in range(100)])
    assert service.run(flood, submit(), **SOLO)["status"] == "succeeded"
    results = service.requests[-1]["messages"][-1]["content"]
    assert [result["content"] == prompts.NO_ROOM for result in results] == [False] * 30 + [True] * 70
