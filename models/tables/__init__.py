"""SQLAlchemy tables."""

from models.tables.access import ApiKey, SignIn, Team
from models.tables.base import Base, Purse, SharedPurse
from models.tables.billing import Attempt, ProviderBatch, TeamMonth
from models.tables.finance import ClosedMonth, LedgerDay, LedgerRow, PriceRule
from models.tables.fleet import Counter, Installation, Prefix, ProviderHold, Worker
from models.tables.lookups import LedgerMonth, RepoDay, RunWords
from models.tables.repos import Credential, Repo, repo_teams
from models.tables.runs import (
    ECONOMY,
    LIVE_BATCH,
    SINGLE,
    Batch,
    BatchPin,
    EvaluationCase,
    Event,
    FrozenSetup,
    IdempotencyKey,
    Run,
    StoredPlan,
    TranscriptEntry,
)
from models.tables.trackers import Connection, Delivery, Endpoint, HeardProject, InboundEvent, TicketComment

__all__ = [
    "ECONOMY",
    "LIVE_BATCH",
    "SINGLE",
    "ApiKey",
    "Attempt",
    "Base",
    "Batch",
    "BatchPin",
    "ClosedMonth",
    "Connection",
    "Counter",
    "Credential",
    "Delivery",
    "Endpoint",
    "EvaluationCase",
    "Event",
    "FrozenSetup",
    "HeardProject",
    "IdempotencyKey",
    "InboundEvent",
    "Installation",
    "LedgerDay",
    "LedgerMonth",
    "LedgerRow",
    "Prefix",
    "PriceRule",
    "ProviderBatch",
    "ProviderHold",
    "Purse",
    "Repo",
    "RepoDay",
    "Run",
    "RunWords",
    "SharedPurse",
    "SignIn",
    "StoredPlan",
    "Team",
    "TeamMonth",
    "TicketComment",
    "TranscriptEntry",
    "Worker",
    "repo_teams",
]
