"""What managing connections and callback endpoints has in common."""

import base64
import secrets
from itertools import count

import httpx2
from sqlalchemy import select
from sqlalchemy.orm import Session

from models.tables import Connection, Endpoint
from planyard.access.actors import Actor
from planyard.errors import Invalid, NotFound
from planyard.repos.sources import keeps_secrets


def find[Row: (Connection, Endpoint)](session: Session, actor: Actor, table: type[Row], name: str) -> Row:
    actor.require("administer")
    if row := session.scalar(select(table).where(table.name == name)):
        return row
    raise NotFound(f"There is no {table.__name__.lower()} named '{name}'.")


def free_name[Row: (Connection, Endpoint)](session: Session, table: type[Row], stem: str) -> str:
    taken = set(session.scalars(select(table.name)))
    return next(name for number in count(1) if (name := stem if number == 1 else f"{stem}-{number}") not in taken)


def new_secret() -> str:
    """In the form of Standard Webhooks, which serves as a plain secret too."""
    return f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"


def checked_url(field: str, text: str) -> httpx2.URL:
    """Errors never quote it, as it may hold a secret."""
    try:
        url = httpx2.URL(text.strip() if "://" in text else f"https://{text.strip()}")
    except httpx2.InvalidURL:
        raise Invalid(f"{field}: this URL is malformed.") from None
    if not keeps_secrets(str(url)):
        raise Invalid(f"{field}: it must be an https URL, or http on this machine.")
    if url.userinfo:
        raise Invalid(f"{field}: leave user names and passwords out of the URL.")
    return url
