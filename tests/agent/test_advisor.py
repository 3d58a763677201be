from decimal import Decimal

import pytest

from planyard.agent import prompts
from planyard.simulator import Reply
from planyard.simulator.script import consult, thinking
from tests.harness import advised_submit, read, submit

PAUSE = Reply([thinking(), consult()], leave_advisor_open=True)
STILL_PAUSED = Reply(leave_advisor_open=True)


def advised(**options):
    return {"profiles": {"advised": options}}


def test_the_default_run_consults_through_a_pause_and_is_billed_exactly(service):
    run = service.run()
    assert (run["status"], run["reason"], run["turns"], run["advisor_calls"]) == ("succeeded", None, 4, 1)
    stops = [attempt["stop_reason"] for attempt in service.show(run["id"], "/attempts")["items"]]
    assert stops == ["tool_use", "tool_use", "pause_turn", "tool_use"]
    usage = service.show(run["id"], "/usage")
    assert Decimal(run["cost_usd"]) == service.simulator.bill == sum(Decimal(i["cost_usd"]) for i in usage["items"])
    assert [(item["type"], item["model"]) for item in usage["items"] if item["turn"] == 4] == [
        ("advisor_message", "claude-opus-5-5"),
        ("message", "claude-sonnet-5-5"),
    ]


def test_a_pause_is_resumed_with_nothing_added_however_often(service):
    run = service.run(read(), PAUSE, STILL_PAUSED, STILL_PAUSED, submit())
    assert run["status"] == "succeeded"
    paused, *resumed = service.requests[1:]
    paused_content = service.simulator.exchanges[1].message["content"]
    for request in resumed:
        assert request["messages"] == [*paused["messages"], {"role": "assistant", "content": paused_content}]


def test_endless_pauses_fail_the_run_and_retry_goes_on(service):
    run = service.run(read(), PAUSE, *[STILL_PAUSED] * 6)
    assert (run["status"], run["reason_code"]) == ("failed", "pause_limit")
    service.simulator.script.append(submit())
    service.call("POST", f"/v1/runs/{run['id']}/retry")
    assert service.finish(run["id"])["status"] == "succeeded"


def test_beside_an_open_call_only_tool_results_are_sent_and_the_wrap_up_waits(start_service):
    service = start_service(**advised(max_turns=5))
    run = service.run(read(), read(consult(), leave_advisor_open=True), read(), submit())
    assert run["status"] == "succeeded"
    assert [request["messages"][-1]["role"] for request in service.requests] == ["user", "user", "user", "system"]


def test_a_call_left_open_at_the_turn_limit_still_leads_to_a_plan(start_service):
    service = start_service(**advised(max_turns=3))
    run = service.run(read(), read(consult(), leave_advisor_open=True), read())
    assert run["status"] == "succeeded"
    assert ["tool_choice" in request for request in service.requests] == [False, False, False, True]


def test_a_plan_submitted_beside_an_open_call_waits_for_the_advice(service):
    early = Reply(advised_submit().blocks, leave_advisor_open=True)
    run = service.run(read(), early, submit(summary="After advice."))
    assert (run["plan"]["summary"], run["reason"]) == ("After advice.", None)


def test_a_first_plan_without_advice_goes_back_once(service):
    run = service.run(read(), submit(), advised_submit(summary="Advised."))
    assert service.requests[-1]["messages"][-1]["content"][0]["content"] == prompts.CONSULT_FIRST
    assert (run["plan"]["summary"], run["reason_code"]) == ("Advised.", None)


def test_a_run_that_never_consults_says_so(service):
    run = service.run(read(), submit(), submit())
    assert (run["status"], run["reason_code"], run["advisor_calls"]) == ("succeeded", "not_advised", 0)


def test_a_sound_plan_that_went_back_is_kept_if_no_better_comes(service):
    run = service.run(read(), submit(summary="First."), *[submit(summary="")] * 3)
    assert (run["status"], run["plan"]["summary"]) == ("succeeded", "First.")


def test_an_advisor_error_costs_nothing_and_the_run_goes_on(service):
    run = service.run(read(), Reply(advised_submit().blocks, advisor_error="overloaded"))
    assert run["status"] == "succeeded"
    assert "overloaded" in run["reason"]
    assert service.events(run["id"], "advisor") == [{"error": "overloaded"}]
    assert [row["model"] for row in service.show(run["id"], "/usage")["by_model"]] == ["claude-sonnet-5-5"]


def test_encrypted_advice_shows_its_cost_and_plain_advice_its_text(start_service):
    service = start_service(profiles={"plain": {"executor": "claude-haiku-5-5", "advisor": "claude-sonnet-5"}})
    (encrypted,), (plain,) = (service.events(service.run(profile=p)["id"], "advisor") for p in ("advised", "plain"))
    assert encrypted["text"] is None
    assert Decimal(encrypted["cost_usd"]) > 0
    assert "conventions" in plain["text"]


def test_advice_cut_short_by_max_tokens_is_marked(start_service):
    service = start_service(**advised(advisor_max_tokens=1024))
    assert service.events(service.run()["id"], "advisor")[0]["truncated"]


def test_a_call_past_max_uses_is_an_error_result(service):
    run = service.run(read(consult()), advised_submit())
    assert [event.get("error") for event in service.events(run["id"], "advisor")] == [None, "max_uses_exceeded"]
    assert (run["status"], run["reason"]) == ("succeeded", None)


def test_a_model_that_gets_more_advice_than_allowed_is_told_to_stop(service):
    chat = Reply([consult(), {"type": "text", "text": "Thinking it over."}])
    service.run(read(), chat, read(consult()), submit())
    assert service.requests[-1]["messages"][-1]["content"][0]["text"] == prompts.ADVISOR_SPENT


@pytest.mark.parametrize(("uses", "cached"), [(2, False), (3, True)])
def test_advisor_caching_is_on_from_three_uses(start_service, uses, cached):
    service = start_service(**advised(advisor_max_uses=uses))
    run = service.run(read(consult()), advised_submit())
    assert service.requests[0]["tools"][-1]["max_uses"] == uses
    second = [item for item in service.show(run["id"], "/usage")["items"] if item["type"] == "advisor_message"][1]
    assert (second["cache_read_input_tokens"] > 0) == cached


def test_thrifty_is_nudged_once_at_turn_three(service):
    service.run(read(), read(), read(), advised_submit(), profile="thrifty")
    assert [str(request["messages"]).count(prompts.NUDGE) for request in service.requests] == [0, 0, 1, 1]


def test_no_nudge_comes_after_a_consultation(service):
    service.run(read(consult()), read(), submit(), profile="thrifty")
    assert prompts.NUDGE not in str(service.requests[-1])


def test_the_nudge_waits_for_an_open_call(service):
    run = service.run(read(), read(consult(), leave_advisor_open=True), submit(), profile="thrifty")
    assert run["status"] == "succeeded"
    assert prompts.NUDGE not in str(service.requests[-1])
