"""The built-in profiles, users' own, and the checks that a profile must pass."""

from collections.abc import Mapping

from pydantic import ValidationError

from models.fields import Json
from models.profile import Effort, Profile
from planyard.agent.capabilities import MODELS, capabilities, pair_is_invalid
from planyard.errors import Invalid, describe_faults

BUILT_IN: dict[str, Json] = {
    "advised": {"executor": "claude-sonnet-5-5", "advisor": "claude-opus-5-5"},
    "thrifty": {"executor": "claude-haiku-5-5", "advisor": "claude-opus-5-5", "nudge_turn": 3},
    "solo": {"executor": "claude-sonnet-5-5"},
    "deep": {"executor": "claude-fable-5-1", "effort": "medium", "plan_effort": "high"},
}


def load_profiles(configured: Mapping[str, Json]) -> dict[str, Profile]:
    """A configured profile with a built-in's name changes only the options that it gives."""
    profiles = {}
    for name in {**BUILT_IN, **configured}:
        options = {**BUILT_IN.get(name, {}), **configured.get(name, {})}
        try:
            profiles[name] = Profile.model_validate(options)
        except ValidationError as error:
            raise Invalid(f"Bad profile '{name}' in planyard.toml: {describe_faults(error.errors())}.") from None
    return profiles


def choose_profile(
    profiles: Mapping[str, Profile], name: str, model: str | None = None, effort: Effort | None = None
) -> Profile:
    if name not in profiles:
        raise Invalid(f"There is no profile named '{name}'. Choose from: {', '.join(profiles)}.")
    profile = profiles[name]
    profile = profile.model_copy(update={"executor": model or profile.executor, "effort": effort or profile.effort})
    if problem := _problem(profile):
        raise Invalid(f"Profile '{name}' cannot run: {problem}.")
    return profile


def _problem(profile: Profile) -> str | None:
    executor, able = profile.executor, capabilities(profile.executor)
    if profile.advisor and pair_is_invalid(executor, profile.advisor):
        valid = [name for name, known in MODELS.items() if known.rank and not pair_is_invalid(executor, name)]
        return (
            f"{profile.advisor} is not a valid advisor for {executor}, which accepts {', '.join(valid)}. "
            "The profile 'solo' has no advisor"
        )
    for effort in (profile.effort, profile.plan_effort):
        if effort and effort not in able.efforts:
            return f"{executor} does not support the effort '{effort}'"
    if profile.plan_effort and not able.system_messages:
        return f"{executor} cannot change effort within a conversation, which plan_effort needs"
    if profile.fallbacks and not able.fallbacks:
        return f"{executor} does not support fallbacks"
    if profile.task_budget and not able.task_budget:
        return f"{executor} does not support task_budget"
    if profile.nudge_turn and not profile.advisor:
        return "nudge_turn needs an advisor"
    return None
