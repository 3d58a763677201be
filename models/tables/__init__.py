"""SQLAlchemy tables."""

from models.tables.access import ApiKey, Team
from models.tables.base import Base, Purse, SharedPurse
from models.tables.billing import Attempt, LedgerRow, TeamMonth
from models.tables.fleet import Counter, Installation, ProviderHold, Worker
from models.tables.repos import Credential, Repo, repo_teams
from models.tables.runs import (
    Batch,
    EvaluationCase,
    Event,
    FrozenSetup,
    IdempotencyKey,
    Run,
    StoredPlan,
    TranscriptEntry,
)

__all__ = [
    "ApiKey",
    "Attempt",
    "Base",
    "Batch",
    "Counter",
    "Credential",
    "EvaluationCase",
    "Event",
    "FrozenSetup",
    "IdempotencyKey",
    "Installation",
    "LedgerRow",
    "ProviderHold",
    "Purse",
    "Repo",
    "Run",
    "SharedPurse",
    "StoredPlan",
    "Team",
    "TeamMonth",
    "TranscriptEntry",
    "Worker",
    "repo_teams",
]
