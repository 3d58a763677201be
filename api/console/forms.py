"""What the forms that spend money share."""

import hashlib
import json

from pydantic import ValidationError
from sqlalchemy.orm import Session

from models.tables import Repo
from planyard.access.actors import Actor
from planyard.errors import PlanyardError
from planyard.repos.registry import visible_repos

# What a form shows beside what was typed, so that it can be mended and sent again.
MISTAKES = (PlanyardError, ValidationError)


def amounts(fields: dict[str, str]) -> dict[str, str]:
    """People type a dollar sign."""
    return {name: value.removeprefix("$") if name.endswith("_usd") else value for name, value in fields.items()}


def once(fields: dict[str, str], file: bytes = b"") -> str | None:
    """An idempotency key, so that a double click pays once. A form that was edited in between is a new one."""
    if "form_id" not in fields:
        return None
    return f"console-{hashlib.sha256(json.dumps(fields, sort_keys=True).encode() + file).hexdigest()}"


def repo_names(session: Session, actor: Actor) -> list[str]:
    if not actor.can("read_content"):
        return []
    return list(session.scalars(visible_repos(actor).with_only_columns(Repo.name).order_by(Repo.name)))
