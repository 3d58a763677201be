"""Runs that share an opening let the first begin to answer, so that the rest read it from the cache."""

from typing import Literal

from sqlalchemy import delete, func, select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session

from models.tables import Prefix
from planyard.db import seconds_from_now
from planyard.db.direct import Query, given

# If the leader has said nothing by then, another run leads.
_LEAD_SECONDS = 20
# A little less than the cache's five minutes, which each reader renews.
_CACHED_SECONDS = 270
# Most of a batch's runs follow another by moments, and have nothing to write.
_RENEWED_LATELY = Query(
    select(Prefix.sha256).where(
        Prefix.sha256 == given("digest"), Prefix.is_cached, Prefix.until > seconds_from_now(_CACHED_SECONDS - 5)
    )
)


def approach(session: Session, sha256: str) -> Literal["lead", "wait", "go"]:
    if _RENEWED_LATELY.first(session, digest=sha256):
        return "go"
    lead = {"is_cached": False, "until": seconds_from_now(_LEAD_SECONDS)}
    claim = insert(Prefix).values(sha256=sha256, **lead)
    claim = claim.on_conflict_do_update(index_elements=["sha256"], set_=lead, where=Prefix.until < func.now())
    if session.scalar(claim.returning(Prefix.sha256)):
        return "lead"
    renew = (
        update(Prefix).where(Prefix.sha256 == sha256, Prefix.is_cached).values(until=seconds_from_now(_CACHED_SECONDS))
    )
    return "go" if session.scalar(renew.returning(Prefix.sha256)) else "wait"


def mark_cached(session: Session, sha256: str) -> None:
    session.execute(
        update(Prefix).where(Prefix.sha256 == sha256).values(is_cached=True, until=seconds_from_now(_CACHED_SECONDS))
    )


def give_up_lead(session: Session, sha256: str) -> None:
    session.execute(delete(Prefix).where(Prefix.sha256 == sha256, ~Prefix.is_cached))
