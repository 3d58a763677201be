"""Whether there is a key at all. Kept apart from the SDK, which takes a second to import."""

import os

from planyard.settings import Settings

# The SDK's other ways in, which it reads from the environment itself.
_OTHER_CREDENTIALS = ("ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_PROFILE", "ANTHROPIC_FEDERATION_RULE_ID")


def where_the_key_goes(settings: Settings) -> str:
    names = (
        "ANTHROPIC_API_KEY"
        if settings.provider == "anthropic"
        else "AWS_REGION, ANTHROPIC_AWS_WORKSPACE_ID and AWS credentials or ANTHROPIC_AWS_API_KEY"
    )
    return f"Set {names} in the environment or in {settings.home.env_file}."


def key_problem(settings: Settings) -> str | None:
    secret = settings.anthropic_aws_api_key if settings.provider == "aws" else settings.anthropic_api_key
    key = secret.get_secret_value() if secret else ""
    if not (key.isascii() and key.isprintable()):
        return f"The Anthropic API key holds characters that no key has. {where_the_key_goes(settings)}"
    if settings.provider == "anthropic" and not key and not any(map(os.environ.get, _OTHER_CREDENTIALS)):
        return f"No Anthropic API key is set. {where_the_key_goes(settings)}"
    return None
