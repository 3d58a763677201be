"""Public recordings of the real API, each priced here by plain arithmetic. Skipped where they are absent."""

import json
from datetime import UTC, datetime
from decimal import Decimal

import anthropic
import pytest

from planyard.agent.responses import entry_for
from planyard.billing.iterations import price_message
from planyard.billing.ledger import exact_cost
from planyard.billing.prices import PriceList
from planyard.home import Home
from planyard.provider.send import Provider
from planyard.provider.stream import Stream
from planyard.settings import Settings
from tests.harness import SHARED_DATA
from tests.stubs import http_stub

FOLDER = SHARED_DATA / "claude"
pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason="the recordings are not here")

SEARCH = 10_000
# Millionths of a dollar: tokens times dollars per million. Every term is exact in binary or rounded below.
EXPECTED = {
    "advisor_long_stream.sse": (1051 + 3676) * 3 + (35 + 3356) * 15 + 2728 * 5 + 3880 * 25,
    "advisor_plain.json": (1128 + 1289) * 2 + (121 + 12) * 10 + 2529 * 5 + 38 * 25,
    "advisor_plain_followup.json": 1311 * 2 + 16 * 10,
    "advisor_redacted.json": (1128 + 1354) * 2 + (155 + 11) * 10 + 2564 * 10 + 99 * 50,
    "advisor_stream.sse": (1128 + 1283) * 2 + (135 + 10) * 10 + 2543 * 5 + 18 * 25,
    "batch_results.jsonl": ((20 + 19) * 1 + (5 + 4) * 5) / 2,
    "cache_read_and_write.json": 3 * 3 + 33 * 15 + 418 * 3.75 + 1111 * 0.3,
    "compaction_stream.sse": (100 + 181) * 3 + (83 + 8) * 15 + 55096 * 0.3,
    "handmade_advisor_stop_reasons.json": 10 * 3 + 20 * 15,
    # The first model declined before any output, in no billed category.
    "handmade_fallback.json": 412 * 5 + 264 * 25,
    "handmade_fallback_stream.sse": 412 * 5 + 264 * 25,
    "handmade_refusal.json": 0,
    "handmade_refusal_midstream.sse": 28 * 10 + 106 * 50,
    "parallel_tool_use.json": 423 * 1 + 202 * 5,
    # These report no iterations, so they are priced as one prompt, at Sonnet 4.5's long-context rates.
    "pause_turn_1.json": 401468 * 6 + 792 * 22.5 + 10 * SEARCH,
    "pause_turn_2_resumed.json": 494549 * 6 + 1245 * 22.5 + 5 * SEARCH,
    "pause_turn_stream_1.sse": 404500 * 6 + 943 * 22.5 + 10 * SEARCH,
    "pause_turn_stream_2_resumed.sse": 482529 * 6 + 1310 * 22.5 + 5 * SEARCH,
    "redacted_thinking_stream.sse": 92 * 3 + 189 * 15,
    "structured_output.json": 811 * 3 + 23 * 15,
    "structured_output_stream.sse": 313 * 3 + 305 * 15,
    "thinking_stream.sse": 43 * 3 + 282 * 15,
    "thinking_tool_use.json": 398 * 3 + 155 * 15,
}
ERRORS = {
    "error_400_effort.json": "fail",
    "error_400_prompt_too_long.json": "trim_context",
    "error_401.json": "hold_all",
    "error_404_model.json": "fail",
}
NOT_MESSAGES = {"SOURCES.md", "batch_created.json", "batch_ended.json", "count_tokens.json"}
REQUEST = {"model": "claude-sonnet-5-5", "max_tokens": 1, "messages": []}


def replay(name, status=200):
    kind = "text/event-stream" if name.endswith(".sse") else "application/json"
    return http_stub(lambda *_: (status, {"Content-Type": kind}, (FOLDER / name).read_bytes()))


def send(url, folder):
    with Provider(Settings(home=Home(folder), anthropic_base_url=url, anthropic_api_key="k")) as provider:
        return provider.send(Stream(REQUEST, []))


def messages_in(name, folder):
    if name.endswith(".sse"):
        with replay(name) as url:
            return [send(url, folder).message]
    if name.endswith(".jsonl"):
        return [json.loads(line)["result"]["message"] for line in (FOLDER / name).read_bytes().splitlines()]
    return [json.loads((FOLDER / name).read_bytes())]


def test_every_recording_is_covered():
    assert {file.name for file in FOLDER.iterdir()} == {*EXPECTED, *ERRORS, *NOT_MESSAGES}


@pytest.mark.parametrize("name", EXPECTED)
def test_a_recorded_message_is_parsed_and_priced(name, tmp_path):
    total = 0
    for message in messages_in(name, tmp_path):
        iterations = price_message(message, message["model"], datetime(2027, 1, 2, tzinfo=UTC), PriceList({}))
        assert all(iteration.rates for iteration in iterations)
        total += exact_cost(iterations)
        kept = None if message["stop_reason"] == "refusal" else {"role": "assistant", "content": message["content"]}
        assert entry_for(message).message == kept
    assert total * 10**6 == Decimal(f"{EXPECTED[name]:.4f}")


@pytest.mark.parametrize("name", [name for name in EXPECTED if name.endswith(".sse")])
def test_joining_deltas_gives_the_message_that_the_sdk_gives(name, tmp_path):
    with replay(name) as url:
        with anthropic.Anthropic(api_key="k", base_url=url).beta.messages.stream(**REQUEST) as stream:
            theirs = stream.get_final_message().to_dict(warnings=False)
        assert json.dumps(send(url, tmp_path).message) == json.dumps(theirs)


@pytest.mark.parametrize(("name", "remedy"), ERRORS.items())
def test_a_recorded_error_is_classified_and_costs_nothing(name, remedy, tmp_path):
    with replay(name, int(name[6:9])) as url:
        failure = send(url, tmp_path).failure
    assert (failure.remedy, failure.maybe_billed) == (remedy, False)
