"""Named git credentials. Their secrets are stored encrypted and never returned."""

import base64
import hashlib

from cryptography.fernet import Fernet, InvalidToken
from sqlalchemy import select, update
from sqlalchemy.orm import Session

from models.admin import CredentialChange, CredentialView, NewCredential
from models.fields import Page
from models.tables import Credential, Repo
from planyard.access.actors import Actor
from planyard.db import newest_first, unique_name
from planyard.errors import Conflict, Invalid, NotFound
from planyard.repos.git import RepoError
from planyard.repos.sources import keeps_secrets
from planyard.settings import Settings


def add_credential(session: Session, actor: Actor, settings: Settings, new: NewCredential) -> CredentialView:
    actor.require("administer")
    row = Credential(name=new.name, kind=new.kind)
    _apply(row, new, settings)
    with unique_name(session, "credential", new.name):
        session.add(row)
    return _view(row)


def list_credentials(session: Session, actor: Actor, cursor: str | None, limit: int) -> Page[CredentialView]:
    actor.require("administer")
    rows, cursor = newest_first(session, select(Credential), Credential, cursor, limit)
    return Page(items=[_view(row) for row in rows], next_cursor=cursor)


def change_credential(
    session: Session, actor: Actor, settings: Settings, name: str, change: CredentialChange
) -> CredentialView:
    actor.require("administer")
    row = find_credential(session, name)
    _apply(row, change, settings)
    return _view(row)


def remove_credential(session: Session, actor: Actor, name: str) -> None:
    actor.require("administer")
    row = find_credential(session, name)
    uses_it = Repo.credential_id == row.id
    if users := session.scalars(select(Repo.name).where(uses_it, Repo.removed_at.is_(None)).limit(10)).all():
        raise Conflict(f"The credential '{name}' is used by {', '.join(users)}. Change those repositories first.")
    session.execute(update(Repo).where(uses_it).values(credential_id=None))
    session.delete(row)


def find_credential(session: Session, name: str) -> Credential:
    if row := session.scalar(select(Credential).where(Credential.name == name)):
        return row
    raise NotFound(f"There is no credential named '{name}'. Add it with `planyard credentials add`.")


def reveal(credential: Credential, settings: Settings) -> str:
    try:
        return _cipher(settings).decrypt(credential.encrypted_secret).decode()
    except (InvalidToken, Conflict):
        raise RepoError(
            f"Cannot decrypt the credential '{credential.name}'. "
            "Give this process the PLANYARD_SECRET_KEY that it was stored with, or store it again."
        ) from None


def _apply(row: Credential, change: CredentialChange, settings: Settings) -> None:
    for field in change.model_fields_set & {"username", "app_id", "installation_id", "api_url"}:
        setattr(row, field, getattr(change, field))
    if change.secret is not None:
        row.encrypted_secret = _cipher(settings).encrypt(_tidy(row, change.secret).encode()).decode()
    if row.username and not row.username.isprintable():
        raise Invalid("username: it must be one line of text.")
    if row.kind == "github_app" and not (row.app_id and row.installation_id):
        raise Invalid("A github_app credential needs app_id and installation_id.")
    if row.api_url and not keeps_secrets(row.api_url):
        raise Invalid("api_url: it must be an https URL.")


def _tidy(row: Credential, secret: str) -> str:
    """ssh rejects a key with Windows line ends, or with none after its last line."""
    lines = [line.strip() for line in secret.lstrip("\ufeff").splitlines() if line.strip()]
    if row.kind == "token":
        if len(lines) != 1:
            raise Invalid("secret: a token is one line of text. For a private key, give the kind ssh_key.")
        return lines[0]
    if not lines or "PRIVATE KEY-----" not in lines[0] or not lines[-1].endswith("PRIVATE KEY-----"):
        raise Invalid(f"secret: a {row.kind} credential takes a private key, from its BEGIN to its END line.")
    return "\n".join([*lines, ""])


def _cipher(settings: Settings) -> Fernet:
    if settings.secret_key is None:
        raise Conflict("Storing credentials needs PLANYARD_SECRET_KEY. Run `planyard init`, then restart.")
    return Fernet(base64.urlsafe_b64encode(hashlib.sha256(settings.secret_key.get_secret_value().encode()).digest()))


def _view(row: Credential) -> CredentialView:
    return CredentialView.model_validate(row, from_attributes=True)
