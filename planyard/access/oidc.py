"""OpenID Connect: the provider says who someone is, and their groups say which teams and roles they have."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, cast, get_args
from uuid import UUID

import httpx2
import structlog
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.base_client import BaseApp, FrameworkIntegration, OAuth2Mixin, OpenIDMixin
from authlib.integrations.httpx_client import OAuth2Client
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session

from models.admin import Role
from models.fields import storable
from models.tables import ApiKey, Team
from planyard.access.actors import includes
from planyard.access.teams import live_teams
from planyard.errors import Forbidden, Unauthenticated, Unavailable
from planyard.settings import Settings

CALLBACK = "/login/oidc/callback"
_EVERYONE = "*"

log = structlog.get_logger()


@dataclass(frozen=True)
class Person:
    subject: str
    name: str
    groups: list[str]


class _Client(OAuth2Mixin[httpx2.Response], OpenIDMixin, BaseApp[httpx2.Response]):
    client_cls = OAuth2Client


class Provider:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._issuer = settings, (settings.oidc_issuer or "").rstrip("/")
        self._callback = settings.console_url + CALLBACK
        self._client = _Client(
            FrameworkIntegration("oidc"),
            client_id=settings.oidc_client_id,
            client_secret=settings.oidc_client_secret and settings.oidc_client_secret.get_secret_value(),
            server_metadata_url=f"{self._issuer}/.well-known/openid-configuration",
            client_kwargs={"scope": f"openid {settings.oidc_scopes}", "code_challenge_method": "S256", "timeout": 10},
        )

    def begin(self) -> tuple[str, dict[str, str]]:
        """Where to send the browser, and what it must bring back."""
        with _explained():
            flow = self._client.create_authorization_url(self._callback)
        return flow.pop("url"), flow

    def finish(self, code: str, code_verifier: str, nonce: str) -> Person:
        claim = self._settings.oidc_groups_claim
        expected: Any = {
            "iss": {"essential": True, "values": [self._issuer, f"{self._issuer}/"]},
            "aud": {"essential": True, "values": [self._settings.oidc_client_id]},
        }
        with _explained():
            token = self._client.fetch_access_token(self._callback, code=code, code_verifier=code_verifier)
            verified = self._client.parse_id_token(token, nonce, expected)
            if verified is None:
                raise Unauthenticated("The identity provider sent no ID token.")
            claims = dict(verified)
            if claim not in claims and "userinfo_endpoint" in self._client.load_server_metadata():
                claims = {**self._client.userinfo(token={**token, "userinfo": verified}), **claims}
        groups = claims.get(claim) or []
        name = next(claims[field] for field in ("email", "preferred_username", "name", "sub") if field in claims)
        return Person(claims["sub"], storable(str(name))[:255], groups if isinstance(groups, list) else [groups])


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except AuthlibBaseError as error:
        log.warning("oidc.refused", error=str(error))
        raise Unauthenticated(f"The identity provider's answer was not accepted: {error}") from None
    except (httpx2.HTTPError, ValueError, RuntimeError) as error:
        log.warning("oidc.unreachable", error=str(error))
        raise Unavailable(
            "The identity provider did not answer as one. Try again, or have an admin check PLANYARD_OIDC_ISSUER."
        ) from None


def keys_for(session: Session, settings: Settings, person: Person) -> list[UUID]:
    """A key per team and role that the person's groups give them, the strongest first."""
    granted = list[tuple[str, Role]]()
    for rule in settings.oidc_groups:
        group, _, grant = rule.rpartition("=")
        team, _, role = grant.partition(":")
        if group == _EVERYONE or group in person.groups:
            granted.append((team, cast(Role, role)))
    teams = {team.name: team for team in session.scalars(live_teams.where(Team.name.in_(dict(granted))))}
    needed = [
        (team, role)
        for team, role in dict.fromkeys(granted)
        if team in teams
        and not any(team == same and role != other and includes(other, role) for same, other in granted)
    ]
    if not needed:
        log.warning("oidc.no_team", person=person.name, groups=person.groups)
        raise Forbidden(
            f"{person.name} is in no group that has a team here. Ask an admin to add one to PLANYARD_OIDC_GROUPS."
        )
    needed.sort(key=lambda grant: -get_args(Role).index(grant[1]))
    return [_key(session, settings, person, teams[team], role) for team, role in needed]


def _key(session: Session, settings: Settings, person: Person, team: Team, role: Role) -> UUID:
    """Runs are recorded against a key. No secret hashes to this one's `sha256`, so it opens only the console."""
    identity = json.dumps([settings.oidc_issuer, person.subject, str(team.id), role])
    state = {"name": person.name, "team_id": team.id, "role": role, "removed_at": None}
    key = insert(ApiKey).values(sha256=f"oidc:{hashlib.sha256(identity.encode()).hexdigest()}", prefix="oidc", **state)
    return session.scalars(key.on_conflict_do_update(index_elements=["sha256"], set_=state).returning(ApiKey.id)).one()
