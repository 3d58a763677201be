"""The simulator is only worth trusting if it rejects what the API rejects."""

import httpx2
import pytest

from planyard.simulator import API_KEY, Reply
from planyard.simulator.script import text, thinking

USER = {"role": "user", "content": "Hello"}
ADVISOR = {"type": "advisor_20260301", "name": "advisor", "model": "claude-opus-5-5"}
CALL = {"type": "tool_use", "id": "t", "name": "x", "input": {}}
CONSULT = {"type": "server_tool_use", "id": "s", "name": "advisor", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": "t", "content": "ok"}
BETAS = "advisor-tool-2026-03-01,mid-conversation-output-config-2026-07-01"


def post(simulator, betas=BETAS, **fields):
    body = {"model": "claude-sonnet-5-5", "max_tokens": 1000, "messages": [USER], **fields}
    headers = {"Authorization": f"Bearer {API_KEY}", "anthropic-beta": betas}
    return httpx2.post(f"{simulator.url}/v1/messages", json=body, headers=headers, verify=False)


def assistant(*blocks):
    return {"role": "assistant", "content": list(blocks)}


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"tools": [ADVISOR], "betas": ""}, "beta header"),
        ({"tools": [{**ADVISOR, "model": "claude-haiku-5-5"}]}, "cannot be the advisor"),
        ({"tool_choice": {"type": "any"}}, "forced tool use"),
        ({"temperature": 0}, "Extra inputs"),
        ({"tools": [{"name": "x", "strict": True, "input_schema": {"type": "string", "maxLength": 3}}]}, "maxLength"),
        ({"messages": [USER, assistant(CALL), USER]}, "exactly one tool_result"),
        ({"messages": [user(RESULT)]}, "exactly one tool_result"),
        ({"messages": [USER, assistant(CONSULT, CALL), user(RESULT, text("and"))], "tools": [ADVISOR]}, "only tool_"),
        ({"messages": [USER, assistant(CONSULT), USER], "tools": [ADVISOR]}, "only tool_result"),
        ({"messages": [USER, assistant(CONSULT)]}, "advisor tool is missing"),
        ({"messages": [USER, assistant(), USER]}, "must not be empty"),
        ({"messages": [USER, {"role": "system", "content": "Hurry"}, USER]}, "must be last"),
    ],
)
def test_it_rejects_what_the_api_rejects(simulator, fields, complaint):
    response = post(simulator, **fields)
    assert (response.status_code, simulator.bill) == (400, 0)
    assert complaint in response.json()["error"]["message"]


def test_thinking_is_bound_to_all_that_came_before(simulator):
    simulator.script.append(Reply([thinking(), text("Hi")]))
    history = [USER, assistant(*post(simulator, system="A").json()["content"]), USER]
    assert post(simulator, system="A", messages=history).status_code == 200
    assert "bound" in post(simulator, system="B", messages=history).json()["error"]["message"]


def test_the_cache_needs_the_same_prefix_within_its_lifetime(simulator):
    now = 0
    simulator.cache.clock = lambda: now
    request = {"system": "word " * 1000, "cache_control": {"type": "ephemeral"}}

    def tokens_read(**changes):
        return post(simulator, **{**request, **changes}).json()["usage"]["cache_read_input_tokens"]

    assert tokens_read() == 0
    assert tokens_read() > 1000
    assert tokens_read(tool_choice={"type": "none"}) == tokens_read(model="claude-opus-5-5") == 0
    now = 301
    assert tokens_read() == 0


def test_per_message_effort_waits_for_new_user_input(simulator):
    effort = {"role": "system", "content": [], "output_config": {"effort": "max"}}
    post(simulator, messages=[USER, assistant(CALL), user(RESULT), effort]).raise_for_status()
    post(simulator, messages=[USER, assistant(text("Done")), effort, USER]).raise_for_status()
    assert [exchange.request.effort for exchange in simulator.exchanges] == ["high", "max"]
