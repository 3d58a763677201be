from datetime import UTC, datetime
from decimal import Decimal

import genai_prices
import pytest
from hypothesis import given
from hypothesis import strategies as st

from models.prices import Price
from planyard.agent.capabilities import MODELS
from planyard.billing.iterations import price_message
from planyard.billing.prices import PriceList
from planyard.simulator import Reply
from tests.harness import read, submit

NOW = datetime(2027, 1, 2, tzinfo=UTC)
MILLION = {"input_tokens": 1_000_000, "output_tokens": 0}


def costs(usage, model="claude-sonnet-5-5", at=NOW, overrides=None, requested=None, ttl="5m", **fields):
    message = {"model": model, "usage": usage, "content": [{"type": "text"}], **fields}
    iterations = price_message(message, requested or model, at, PriceList(overrides or {}), ttl)
    return [None if iteration.cost_usd is None else f"{iteration.cost_usd.normalize():f}" for iteration in iterations]


def test_iterations_are_priced_each_at_its_own_model_and_the_top_level_is_not():
    iterations = [
        {"type": "compaction", **MILLION},
        {"type": "advisor_message", "model": "claude-opus-5-5", **MILLION},
        {"type": "message", **MILLION},
    ]
    assert costs({**MILLION, "iterations": iterations}, requested="claude-fable-5-1") == ["10", "4", "2"]


def test_cached_tokens_are_counted_once_each_at_their_own_rate():
    split = {"ephemeral_5m_input_tokens": 1000, "ephemeral_1h_input_tokens": 100}
    usage = {"input_tokens": 10, "output_tokens": 1, "cache_read_input_tokens": 100_000}
    # 10 x 2 + 1 x 10 + 100,000 x 0.1 + 1,000 x 2.5 + 100 x 4 = 12,930 millionths
    assert costs({**usage, "cache_creation_input_tokens": 1100, "cache_creation": split}) == ["0.01293"]


@pytest.mark.parametrize(("ttl", "cost"), [("5m", "2.5"), ("1h", "4")])
def test_writes_that_the_split_does_not_cover_take_the_requests_lifetime(ttl, cost):
    assert costs({"input_tokens": 0, "cache_creation_input_tokens": 1_000_000}, ttl=ttl) == [cost]


@pytest.mark.parametrize("at", [NOW, datetime(2026, 10, 13, tzinfo=UTC)])
def test_batches_are_half_price_even_before_the_table_says_so(at):
    assert costs({**MILLION, "service_tier": "batch"}, "claude-sonnet-4-6", at) == ["1.5"]


@pytest.mark.parametrize(("geo", "cost"), [("us", "2.2"), ("global", "2"), ("not_available", "2")])
def test_us_inference_costs_a_tenth_more(geo, cost):
    assert costs({**MILLION, "inference_geo": geo}) == [cost]


def test_fast_mode_has_its_own_rates():
    assert costs({**MILLION, "speed": "fast"}, "claude-opus-5-5") == ["8"]


@pytest.mark.parametrize(("cached", "cost"), [(99_999, "0.0009999900"), (100_000, "0.005")])
def test_a_long_prompt_reprices_every_token_and_cached_ones_count_towards_it(cached, cost):
    per_input = Decimal("0.0000001") if cached < 100_000 else Decimal("0.0000005")
    (priced,) = costs({"input_tokens": 1, "cache_read_input_tokens": cached}, "claude-haiku-5-5")
    assert Decimal(priced) == Decimal(cost) + per_input


def test_rates_are_those_of_the_day_the_attempt_was_sent():
    assert costs(MILLION, "claude-sonnet-4-6", datetime(2026, 3, 12, tzinfo=UTC)) == ["6"]
    assert costs(MILLION, "claude-sonnet-4-6", datetime(2026, 3, 13, tzinfo=UTC)) == ["3"]


@pytest.mark.parametrize(
    ("category", "content", "cost"),
    [
        ("cyber", [], "0"),
        (None, [], "0"),
        ("bio", [], "2"),
        ("frontier_llm", [], "2"),
        ("cyber", [{"type": "text"}], "2"),
    ],
)
def test_which_refusals_are_free(category, content, cost):
    assert costs(MILLION, stop_reason="refusal", stop_details={"category": category}, content=content) == [cost]


def test_overrides_replace_listed_prices_and_add_new_ones():
    overrides = {"claude-haiku-4-5": Price(input="0.7", output=1), "in-house": Price(input=1, output=1, cache_read=0)}
    assert costs(MILLION, "claude-haiku-4-5-20251001", overrides=overrides) == ["0.7"]
    assert costs({**MILLION, "cache_read_input_tokens": 5}, "in-house", overrides=overrides) == ["1"]
    assert costs(MILLION, "claude-opus-9") == [None]


@given(st.sampled_from(sorted(MODELS)), st.lists(st.integers(0, 300_000), min_size=5, max_size=5))
def test_a_plain_response_costs_what_genai_prices_says(model, counts):
    usage = {
        "input_tokens": counts[0],
        "output_tokens": counts[1],
        "cache_read_input_tokens": counts[2],
        "cache_creation_input_tokens": counts[3] + counts[4],
        "cache_creation": {"ephemeral_5m_input_tokens": counts[3], "ephemeral_1h_input_tokens": counts[4]},
    }
    extracted = genai_prices.extract_usage({"model": model, "usage": usage}, provider_id="anthropic")
    assert Decimal(costs(usage, model)[0]) == extracted.calc_price(genai_request_timestamp=NOW).total_price


def test_an_unpriced_model_in_a_response_is_shown_as_such_and_counts_against_the_budget(service):
    run = service.run(Reply(read().blocks, model="claude-mystery"), submit(), profile="solo")
    usage = service.show(run["id"], "/usage")
    assert (run["status"], run["unpriced_iterations"]) == ("succeeded", 1)
    assert (usage["items"][0]["unpriced"], usage["items"][0]["cost_usd"]) == (True, None)
    assert usage["by_model"][0]["cost_usd"] is None
    assert Decimal(run["unknown_usd"]) > 0


def test_a_fault_in_pricing_cannot_undo_the_turn(service, monkeypatch):
    monkeypatch.setattr("planyard.billing.ledger.price_message", lambda *_: 1 / 0)
    run = service.run(read(), submit(), profile="solo")
    assert (run["status"], run["cost_usd"], len(service.requests)) == ("succeeded", "0", 2)
    assert [usage["output_tokens"] > 0 for (usage,) in service.sql("SELECT usage FROM attempts")] == [True, True]
