import json
from itertools import pairwise

import pytest

from planyard.agent import prompts
from planyard.simulator import Reply
from planyard.simulator.script import call, fallback, text, thinking
from tests.harness import plan, read, submit


@pytest.mark.parametrize(
    ("profile", "models"),
    [
        ("advised", ["claude-sonnet-5-5", "claude-opus-5-5"]),
        ("thrifty", ["claude-haiku-5-5", "claude-opus-5-5"]),
        ("solo", ["claude-sonnet-5-5"]),
        ("deep", ["claude-fable-5-1"]),
    ],
)
def test_each_profile_only_appends_and_rereads_all_from_the_cache(service, profile, models):
    run = service.run(profile=profile)
    assert run["status"] == "succeeded"
    assert [row["model"] for row in service.show(run["id"], "/usage")["by_model"]] == models
    for earlier, later in pairwise(service.simulator.exchanges):
        sent, resent = earlier.request.body, later.request.body
        assert json.dumps({**resent, "messages": resent["messages"][: len(sent["messages"])]}) == json.dumps(sent)
        assert later.request.betas == earlier.request.betas
        usage = earlier.message["usage"]
        cached = usage["cache_read_input_tokens"] + usage["cache_creation_input_tokens"]
        assert later.message["usage"]["cache_read_input_tokens"] >= cached > 0


def test_runs_on_one_commit_share_a_cached_opening_that_holds_no_ticket(service):
    service.run(request="Add a cart")
    first_turn = len(service.requests)
    service.run(request="Add invoices")
    assert service.simulator.exchanges[first_turn].message["usage"]["cache_read_input_tokens"] > 1000
    assert "invoices" not in str(service.requests[-1]["system"])
    assert "small shop" not in str(service.requests[-1]["system"])


def test_deep_reads_at_medium_effort_and_plans_at_high(service):
    service.run(profile="deep")
    assert [exchange.request.effort for exchange in service.simulator.exchanges] == ["medium"] * 3 + ["high"]


def test_deep_sends_back_a_plan_written_at_the_reading_effort(service):
    run = service.run(read(), submit(), Reply([text("Done.")]), submit(summary="At high."), profile="deep")
    assert (run["plan"]["summary"], service.simulator.exchanges[-1].request.effort) == ("At high.", "high")


def test_a_run_can_name_its_model_and_effort(service):
    service.run(profile="solo", model="claude-opus-5-5", effort="low")
    assert {(r["model"], r["output_config"]["effort"]) for r in service.requests} == {("claude-opus-5-5", "low")}


def test_profile_options_reach_the_api_and_the_bill(start_service):
    options = {"cache_ttl": "1h", "compaction_tokens": 60_000, "task_budget": 50_000, "service_tier": "standard_only"}
    service = start_service(profiles={"advised": {**options, "region": "us", "max_tokens": 9000}})
    run = service.run()
    request = service.requests[-1]
    assert request["cache_control"] == {"type": "ephemeral", "ttl": "1h"}
    assert request["context_management"]["edits"][-1]["trigger"]["value"] == 60_000
    assert request["output_config"]["task_budget"] == {"type": "tokens", "total": 50_000}
    assert (request["service_tier"], request["inference_geo"], request["max_tokens"]) == ("standard_only", "us", 9000)
    first = service.show(run["id"], "/usage")["items"][0]
    assert first["cache_write_1h_tokens"] > 0
    assert first["rates"]["cache_write_1h_tokens"] == "4.4"


def test_the_wrap_up_is_repeated_and_then_comes_the_last_resort(service):
    service.simulator.behaviour = lambda request: Reply([text(json.dumps(plan()))])
    run = service.run(*[read() for _ in range(11)], profile="solo")
    assert (run["status"], run["turns"]) == ("succeeded", 12)
    wrap_ups = [request["messages"][-1].get("clear_at") for request in service.requests]
    assert wrap_ups == [None] * 9 + ["next_user_message"] * 2 + [None]
    last = service.requests[-1]
    assert (last["tool_choice"], last["output_config"]["format"]["type"]) == ({"type": "none"}, "json_schema")
    assert not any("tool_choice" in request for request in service.requests[:-1])


def test_a_model_without_system_messages_gets_the_wrap_up_as_user_text(start_service):
    service = start_service(profiles={"old": {"executor": "claude-haiku-4-5", "max_turns": 4}})
    run = service.run(Reply(read().blocks[1:]), Reply(submit().blocks[1:]), profile="old")
    assert run["status"] == "succeeded"
    assert service.requests[-1]["messages"][-1] == {"role": "user", "content": [text(prompts.WRAP_UP)]}


def test_a_model_that_only_talks_is_reminded_and_then_made_to_answer_in_json(service):
    run = service.run(read(), *[Reply([text("Here is my plan in prose.")])] * 3, profile="solo")
    assert (run["status"], run["turns"]) == ("succeeded", 5)
    assert "format" in service.requests[-1]["output_config"]


def test_a_last_resort_that_is_never_a_plan_fails_and_retry_restores_the_tools(start_service):
    service = start_service(profiles={"solo": {"max_turns": 2}})
    run = service.run(read(), *[Reply([text("{not json")])] * 3, profile="solo")
    assert (run["status"], run["reason_code"], run["plan"]) == ("failed", "plan_check", None)
    service.simulator.script.append(submit())
    service.call("POST", f"/v1/runs/{run['id']}/retry")
    assert service.finish(run["id"])["status"] == "succeeded"
    assert "tool_choice" not in service.requests[-1]


def test_a_model_that_reads_past_the_last_resort_fails_at_the_turn_limit(start_service):
    service = start_service(profiles={"solo": {"max_turns": 3}})
    run = service.run(read(), read(), read(), profile="solo")
    assert (run["status"], run["reason_code"]) == ("failed", "turn_limit")


@pytest.mark.parametrize("fallbacks", ["default", ["claude-opus-5"]])
def test_after_a_fallback_the_declined_models_calls_are_dropped(start_service, fallbacks):
    service = start_service(profiles={"solo": {"fallbacks": fallbacks}})
    handover = fallback("claude-sonnet-5-5", "claude-opus-5")
    declined = [thinking("Hm."), text("Start"), call("list_files")]
    run = service.run(Reply([*declined, handover, *read().blocks]), submit(), profile="solo")
    assert (run["status"], run["tool_calls"]) == ("succeeded", 1)
    replayed = service.requests[-1]["messages"][1]["content"]
    assert [block["type"] for block in replayed] == ["text", "fallback", "thinking", "tool_use"]
    assert replayed[1] == handover


@pytest.mark.parametrize(("category", "free"), [("cyber", True), ("bio", False)])
def test_a_model_that_declines_before_any_output_is_billed_by_category(start_service, category, free):
    service = start_service(profiles={"solo": {"fallbacks": "default"}})
    handover = fallback("claude-sonnet-5-5", "claude-opus-5", category)
    run = service.run(Reply([handover, *read().blocks]), submit(), profile="solo")
    declined, served = service.show(run["id"], "/usage")["items"][:2]
    assert (declined["cost_usd"] == "0") == free
    assert (served["type"], served["model"]) == ("fallback_message", "claude-opus-5")
