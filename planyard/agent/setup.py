"""Freezing a profile into the system prompt, tools and betas that a run keeps for life."""

from functools import cache
from typing import Any

from models.conversation import Setup
from models.fields import Json
from models.plan import Plan
from models.profile import Profile
from models.tools import READ_TOOLS
from planyard.agent import prompts
from planyard.agent.capabilities import capabilities

SUBMIT_PLAN = "submit_plan"


def freeze(profile: Profile) -> Setup:
    able = capabilities(profile.executor)
    betas = {
        "advisor-tool-2026-03-01": profile.advisor,
        "thinking-binding-controls-2026-08-01": able.adaptive_thinking,
        "thinking-display-updates-2026-08-18": able.thinking_updates,
        "mid-conversation-system-clear-at-2026-08-21": able.system_messages,
        "mid-conversation-output-config-2026-07-01": profile.plan_effort,
        "server-side-fallback-2026-07-01": profile.fallbacks,
        "compact-2026-01-12": profile.compaction_tokens,
        "task-budgets-2026-03-13": profile.task_budget,
        # Only used if the context window fills, but betas cannot be added later.
        "context-management-2025-06-27": True,
    }
    display = {"display": "updates"} if able.thinking_updates else {}
    return Setup(
        profile=profile,
        system=prompts.SYSTEM.format(
            turns=max(1, profile.max_turns - 2),
            advisor=prompts.CONSULT if profile.advisor else "",
            finish=prompts.READ_FIRST if profile.plan_effort else prompts.SUBMIT,
        ),
        tools=[*_client_tools(), *([_advisor_tool(profile)] if profile.advisor else [])],
        betas=[beta for beta, wanted in betas.items() if wanted],
        thinking={"type": "adaptive", **display} if able.adaptive_thinking else None,
        system_messages=able.system_messages,
    )


def cache_control(profile: Profile) -> Json:
    return {"type": "ephemeral", **({"ttl": "1h"} if profile.cache_ttl == "1h" else {})}


@cache
def _client_tools() -> list[Json]:
    tools: list[Json] = []
    for name, arguments in READ_TOOLS.items():
        schema = _closed(arguments.model_json_schema())
        description = " ".join(schema.pop("description").split())
        tools.append({"name": name, "description": description, "input_schema": schema})
    submit = {"name": SUBMIT_PLAN, "description": "Deliver the finished plan.", "strict": True}
    return [*tools, {**submit, "input_schema": _closed(Plan.model_json_schema())}]


def _closed(schema: Json) -> Json:
    """The schema without titles, which every turn would pay for, and closed as strict tools require."""
    closed: dict[str, Any] = {key: value for key, value in schema.items() if key not in ("title", "default")}
    for group in ("properties", "$defs"):
        if group in closed:
            closed[group] = {name: _closed(member) for name, member in closed[group].items()}
    if closed.get("type") == "object":
        closed["additionalProperties"] = False
    return closed


def _advisor_tool(profile: Profile) -> Json:
    return {
        "type": "advisor_20260301",
        "name": "advisor",
        "model": profile.advisor,
        "max_uses": profile.advisor_max_uses,
        "max_tokens": profile.advisor_max_tokens,
        **({"caching": {"type": "ephemeral", "ttl": profile.cache_ttl}} if profile.caches_advisor else {}),
    }
