"""Named git credentials. Their secrets are stored encrypted and never returned."""

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from models.admin import CredentialChange, CredentialView, NewCredential
from models.fields import Page
from models.tables import Credential, Repo
from planyard.access.actors import Actor
from planyard.db import newest_first, unique_name
from planyard.errors import Conflict, Invalid, NotFound, Unavailable
from planyard.repos.git import RepoError
from planyard.repos.sources import keeps_secrets
from planyard.settings import Settings
from planyard.vault import seal, unseal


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
        return unseal(settings, credential.encrypted_secret, f"the credential '{credential.name}'")
    except Unavailable as error:
        raise RepoError(str(error)) from None


def _apply(row: Credential, change: CredentialChange, settings: Settings) -> None:
    for field in change.model_fields_set & {"username", "app_id", "installation_id", "api_url"}:
        setattr(row, field, getattr(change, field))
    if change.secret is not None:
        row.encrypted_secret = seal(settings, tidy_secret("secret", change.secret, is_key=row.kind != "token"))
    if row.username and not row.username.isprintable():
        raise Invalid("username: it must be one line of text.")
    if row.kind == "github_app" and not (row.app_id and row.installation_id):
        raise Invalid("A github_app credential needs app_id and installation_id.")
    if row.api_url and not keeps_secrets(row.api_url):
        raise Invalid("api_url: it must be an https URL.")


def tidy_secret(field: str, secret: str, is_key: bool) -> str:
    """ssh rejects a key with Windows line ends, or with none after its last line."""
    lines = [line.strip() for line in secret.lstrip("\ufeff").splitlines() if line.strip()]
    if not is_key:
        if len(lines) != 1 or not lines[0].isprintable():
            raise Invalid(f"{field}: a token is one line of text. A private key is for SSH or a GitHub App.")
        return lines[0]
    if not lines or "PRIVATE KEY-----" not in lines[0] or not lines[-1].endswith("PRIVATE KEY-----"):
        raise Invalid(f"{field}: this takes a private key, from its BEGIN to its END line.")
    return "\n".join([*lines, ""])


def _view(row: Credential) -> CredentialView:
    return CredentialView.model_validate(row, from_attributes=True)
