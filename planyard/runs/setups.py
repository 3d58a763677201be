"""Frozen setups. One never changes, so a process reads it once."""

import threading

from cachetools import LRUCache, cached
from sqlalchemy.orm import Session

from models.conversation import Setup
from models.tables import FrozenSetup


@cached(LRUCache(256), key=lambda _session, sha256: sha256, lock=threading.Lock())
def load_setup(session: Session, sha256: str) -> Setup:
    return Setup.model_validate(session.get_one(FrozenSetup, sha256).document)
