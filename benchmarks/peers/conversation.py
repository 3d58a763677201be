"""The one conversation that every contender has: five turns of reading 30 KB, then advice and a plan."""

import os
import random
from pathlib import Path

from planyard.agent.profiles import load_profiles
from planyard.agent.setup import freeze

TURNS = 6
TICKET, CALL = "ticket-", "toolu_turn"
SETUP = freeze(load_profiles({})["advised"])
_WORDS = ("order", "total", "price", "refund", "invoice", "customer", "basket", "stock", "address", "carrier", "tax")


def request_for(number):
    return f"Round each refund to the invoice's currency ({TICKET}{number})"


def project():
    choose = random.Random(0).choice

    def function():
        a, b, c, d = (choose(_WORDS) for _ in range(4))
        return (
            f"def {a}_{b}_{choose(range(1000))}({a}, {b}_rules):\n"
            f'    """Work out the {c} of this {a} from its {b}."""\n'
            f"    {c}s = [line.{c} for line in {a}.lines if line.{d}]\n"
            f'    return {b}_rules.apply(sum({c}s), kind="{d}")\n\n'
        )

    modules = {f"orders/m{n}.py": "".join(function() for _ in range(56)) for n in range(2 * (TURNS - 1))}
    return {"README.md": "# Orders\n", **modules}


def response(turn):
    """About 300 deltas, once it is streamed."""
    choose = random.Random(turn).choice

    def prose(characters):
        return " ".join(choose(_WORDS) for _ in range(characters))[:characters]

    def call(number, name, **arguments):
        return {"type": "tool_use", "id": f"{CALL}{turn}_{number}", "name": name, "input": arguments}

    counts = {
        "input_tokens": 4,
        "cache_creation_input_tokens": 12_000,
        "cache_read_input_tokens": 12_000 * (turn - 1),
        "output_tokens": 1800,
    }
    usage = dict(counts)
    content = [{"type": "thinking", "thinking": prose(4800), "signature": "c2lnbmVk" * 60}]
    if turn < TURNS:
        content.append({"type": "text", "text": prose(2300)})
        content += [call(n, "read_file", path=f"orders/m{2 * (turn - 1) + n}.py") for n in range(2)]
    else:
        advice = {"type": "advisor_redacted_result", "encrypted_content": "YWR2aWNl" * 200}
        plan = {
            "summary": prose(200),
            "size": "S",
            "files": [{"path": "orders/m0.py", "action": "modify", "why": prose(100)}],
            "steps": [{"title": prose(40), "detail": prose(300), "files": ["orders/m0.py"]} for _ in range(3)],
            "evidence": [{"path": "orders/m0.py", "start_line": 1, "end_line": 4, "note": prose(100)}],
            **{notes: [prose(100)] for notes in ("decisions", "risks", "tests", "questions")},
        }
        content += [
            {"type": "server_tool_use", "id": "srvtoolu_1", "name": "advisor", "input": {}},
            {"type": "advisor_tool_result", "tool_use_id": "srvtoolu_1", "content": advice},
            call(0, "submit_plan", **plan),
        ]
        advisor = {**counts, "type": "advisor_message", "model": SETUP.profile.advisor}
        usage["iterations"] = [{**counts, "type": "message"}, advisor, {**counts, "type": "message"}]
    return {
        "id": f"msg_{turn}",
        "type": "message",
        "role": "assistant",
        "model": SETUP.profile.executor,
        "content": content,
        "stop_reason": "tool_use",
        "stop_sequence": None,
        "stop_details": None,
        "usage": usage,
    }


# What the peers share. They do the least that holds the conversation: no masking, ranking, plan check or billing.


def peer_request(messages):
    return {
        "model": SETUP.profile.executor,
        "max_tokens": SETUP.profile.max_tokens,
        "system": SETUP.system,
        "tools": SETUP.tools,
        "thinking": SETUP.thinking,
        "cache_control": {"type": "ephemeral"},
        "messages": messages,
    }


def ask_as_the_sdk_shows(client, messages):
    with client.beta.messages.stream(**peer_request(messages), betas=SETUP.betas) as stream:
        return stream.get_final_message().to_dict()["content"]


def answer(content):
    """The messages that a turn adds. There is only one if it delivered the plan."""
    calls = [block for block in content if block["type"] == "tool_use" and block["name"] == "read_file"]
    results = [{"type": "tool_result", "tool_use_id": call["id"], "content": _read(**call["input"])} for call in calls]
    return [{"role": "assistant", "content": content}, *([{"role": "user", "content": results}] if results else [])]


def _read(path):
    lines = Path(os.environ["PEER_CHECKOUT"], path).read_text().splitlines()
    return "\n".join(f"{number}\t{line}" for number, line in enumerate(lines, 1))
