"""Settings: the environment first, then the home's `.env`, then its `planyard.toml`.

Nothing is read from the current folder, which is usually someone else's repository.
"""

import os
import re
import tomllib
from decimal import Decimal
from typing import Any, Literal, Self

from dotenv import dotenv_values
from pydantic import BaseModel, ConfigDict, Field, SecretStr, ValidationError, field_validator, model_validator

from models.fields import Budget, Json, ModelId, Name
from models.prices import Price
from planyard.errors import Invalid, describe_faults
from planyard.home import Home

# The SDK's own variables keep their names; all others start with PLANYARD_.
_SDK_PREFIXES = ("anthropic_", "aws_")
_FILE_ONLY = ("home", "profiles", "prices")
_GROUP_RULE = re.compile(r".+=[\w.-]+:(viewer|member|finance|admin)")
_PRIVATE_URL = re.compile(r"https://.+|http://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?(/.*)?")


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    home: Home
    database_url: str | None = Field(None, repr=False, pattern=r"^postgres(ql)?(\+\w+)?://")
    redis_url: str | None = Field(None, repr=False, pattern=r"^(redis|rediss|unix)://")
    secret_key: SecretStr | None = None
    simulate: bool = False

    url: str | None = Field(None, pattern=r"^https?://")
    api_key: SecretStr | None = None
    public_url: str | None = Field(None, pattern=r"^https?://")
    host: str = "127.0.0.1"
    port: int = Field(8000, ge=1, le=65535)

    sign_in_hours: float = Field(24, gt=0, le=24 * 365)
    oidc_issuer: str | None = None
    oidc_client_id: str | None = None
    oidc_client_secret: SecretStr | None = None
    oidc_scopes: str = "email profile"
    oidc_groups_claim: str = "groups"
    oidc_groups: list[str] = []

    provider: Literal["anthropic", "aws"] = "anthropic"
    anthropic_api_key: SecretStr | None = None
    anthropic_admin_key: SecretStr | None = None
    anthropic_base_url: str | None = None
    anthropic_aws_api_key: SecretStr | None = None
    anthropic_aws_base_url: str | None = None
    anthropic_aws_workspace_id: str | None = None
    aws_region: str | None = None
    aws_profile: str | None = None

    default_profile: Name = "advised"
    default_budget_usd: Budget = Decimal(5)
    profiles: dict[Name, Json] = {}
    prices: dict[ModelId, Price] = {}

    billing_account: str = "anthropic"

    slots: int = Field(32, ge=1, le=2000)
    lease_seconds: float = Field(10, ge=1)
    max_attempts: int = Field(8, ge=1)
    retry_seconds: float = Field(1, gt=0)
    transcript_days: float = Field(30, gt=0, le=36_500)
    cache_gb: float = Field(20, gt=0)
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    @field_validator("provider", "log_level", mode="before")
    @classmethod
    def _any_case(cls, value: object) -> object:
        return value.lower() if isinstance(value, str) else value

    @field_validator("oidc_groups", mode="before")
    @classmethod
    def _comma_separated(cls, value: object) -> object:
        return [rule.strip() for rule in value.split(",") if rule.strip()] if isinstance(value, str) else value

    @model_validator(mode="after")
    def _oidc_is_whole(self) -> Self:
        if self.oidc_issuer is None:
            return self
        if not _PRIVATE_URL.fullmatch(self.oidc_issuer):
            raise ValueError("oidc_issuer: it must be an https URL")
        if missing := [name for name in ("public_url", "oidc_client_id", "oidc_groups") if not getattr(self, name)]:
            raise ValueError(f"oidc_issuer also needs {' and '.join(map(variable_name, missing))}")
        for rule in self.oidc_groups:
            if not _GROUP_RULE.fullmatch(rule):
                raise ValueError(f"oidc_groups: write '{rule}' as GROUP=TEAM:ROLE, such as engineers=web:member")
        return self

    @property
    def local_url(self) -> str:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"http://{f'[{host}]' if ':' in host else host}:{self.port}"

    @property
    def console_url(self) -> str:
        return (self.public_url or self.local_url).rstrip("/")


def variable_name(field: str) -> str:
    return field.upper() if field.startswith(_SDK_PREFIXES) else f"PLANYARD_{field.upper()}"


def load_settings(home: Home | None = None) -> Settings:
    home = home or Home.find()
    values = _read_config(home)
    for variables in (_read_env_file(home), os.environ):
        for field in Settings.model_fields.keys() - _FILE_ONLY:
            if value := (variables.get(variable_name(field)) or "").strip():
                values[field] = value
    try:
        return Settings.model_validate({**values, "home": home})
    except ValidationError as error:
        raise Invalid(
            f"Bad setting: {describe_faults(error.errors())}. "
            f"Settings come from the environment, {home.env_file} and {home.config_file}."
        ) from None


def _read_config(home: Home) -> dict[str, Any]:
    try:
        return tomllib.loads(home.config_file.read_text("utf-8-sig"), parse_float=Decimal)
    except FileNotFoundError, NotADirectoryError:
        return {}
    except (OSError, ValueError) as error:
        raise Invalid(f"Cannot read {home.config_file} as UTF-8 TOML: {error}") from None


def _read_env_file(home: Home) -> dict[str, str | None]:
    try:
        # No interpolation: passwords may hold `${`.
        return dotenv_values(home.env_file, encoding="utf-8-sig", interpolate=False)
    except (OSError, ValueError) as error:
        raise Invalid(f"Cannot read {home.env_file} as UTF-8 text: {error}") from None
