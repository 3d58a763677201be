"""Accepting runs. Whatever can be refused without the repository is refused here, before any spend."""

import hashlib
import json
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple
from uuid import UUID, uuid4

from pydantic import BaseModel
from sqlalchemy import func, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session

from models.batches import BatchOptions
from models.conversation import Setup
from models.fields import Json, decimal_string
from models.profile import Effort, Profile
from models.runs import NewRun
from models.tables import ECONOMY, LIVE_BATCH, SINGLE, FrozenSetup, IdempotencyKey, Repo, Run, Team
from planyard.access.actors import Actor
from planyard.agent.profiles import choose_profile
from planyard.agent.request import advisor_uses_left, input_ceiling, token_ceiling
from planyard.agent.setup import freeze
from planyard.agent.transcript import Transcript
from planyard.billing.bounds import Quote
from planyard.billing.budgets import round_up
from planyard.db import NOW, copy_rows
from planyard.db.direct import Query, given, insert_row
from planyard.errors import Conflict, Invalid
from planyard.queue import wake_after_commit
from planyard.repos.overview import LIKELY_BYTES, OVERVIEW_BYTES
from planyard.repos.registry import unknown_repo, visible_repos
from planyard.runtime import Runtime

_HISTORY_RUNS = 50
_RECENT_COSTS = (
    select(Run.cost_usd)
    .where(Run.setup_sha256 == given("setup"), Run.status == "succeeded")
    .order_by(Run.finished_at.desc())
    .limit(_HISTORY_RUNS)
)
_PAST_COSTS = select(func.array(_RECENT_COSTS.scalar_subquery())).where(FrozenSetup.sha256 == given("setup"))
_HISTORY = Query(_PAST_COSTS)


def submit_run(session: Session, runtime: Runtime, actor: Actor, new: NewRun, idempotency_key: str | None) -> UUID:
    actor.require("spend")
    run_id = uuid4()
    if earlier := replayed(session, actor, idempotency_key, new, run_id):
        return earlier
    intake = Intake(session, runtime, actor)
    intake.store([{**intake.row(new), "id": run_id}])
    return run_id


def replayed(
    session: Session, actor: Actor, key: str | None, body: BaseModel, new_id: UUID, file: bytes = b""
) -> UUID | None:
    """The id that this key made before, if any. A racing twin waits here until the first has committed."""
    if key is None:
        return None
    canonical = json.dumps(body.model_dump(mode="json", exclude_defaults=True), sort_keys=True)
    digest = hashlib.sha256(canonical.encode() + file).hexdigest()
    record = insert(IdempotencyKey).values(team_id=actor.team_id, key=key, body_sha256=digest, created_id=new_id)
    if session.scalar(record.on_conflict_do_nothing().returning(IdempotencyKey.created_id)):
        return None
    earlier = session.get_one(IdempotencyKey, (actor.team_id, key))
    if earlier.body_sha256 != digest:
        raise Conflict("This Idempotency-Key was already used with a different body. Use a new key.")
    return earlier.created_id


@dataclass(frozen=True)
class Frozen:
    setup: Setup
    sha256: str
    # Input tokens of a first turn, without its request.
    opening_tokens: int


class _Account(NamedTuple):
    """What a run takes from its repository and its team."""

    repo_id: UUID
    default_ref: str | None
    cost_centre: str | None
    monthly_budget_usd: Decimal | None


class Intake:
    """Checks and stores one submission, looking up each repository and profile once."""

    def __init__(self, session: Session, runtime: Runtime, actor: Actor, batch: BatchOptions | None = None) -> None:
        self._session, self._runtime, self._actor = session, runtime, actor
        self._lane = batch.lane if batch else "live"
        self._priority = SINGLE if batch is None else ECONOMY if batch.lane == "economy" else LIVE_BATCH
        self._batch_budget = batch.budget_usd if batch else None
        runtime.prices.refresh(session)
        self._accounts: dict[str, _Account] = {}
        self._setups: dict[tuple[object, ...], Frozen] = {}
        # None for a setup that has yet to be stored.
        self._history: dict[str, list[Decimal] | None] = {}
        self._estimates: dict[tuple[str, int], tuple[Decimal, Decimal]] = {}

    def row(self, new: NewRun) -> Json:
        settings = self._runtime.settings
        name = new.profile or settings.default_profile
        frozen = self._frozen(name, new.model, new.effort)
        account = self._account(new.repo, frozen.sha256)
        minimum, expected = self._estimate(frozen, new.request)
        budget = settings.default_budget_usd if new.budget_usd is None else new.budget_usd
        caps = {
            "The budget": budget,
            "The batch's budget": self._batch_budget,
            "The team's monthly budget": account.monthly_budget_usd,
        }
        for whose, cap in caps.items():
            if cap is not None and cap < minimum:
                raise Invalid(
                    f"{whose} of ${decimal_string(cap)} is too small: "
                    f"the minimum for this request on the profile '{name}' is ${minimum}."
                )
        return {
            "id": uuid4(),
            "team_id": self._actor.team_id,
            "key_id": self._actor.key_id,
            "requested_by": self._actor.name,
            "cost_centre": account.cost_centre or "",
            "repo_id": account.repo_id,
            "ref": new.ref or account.default_ref,
            "priority": self._priority,
            "title": title_of(new.request),
            "request": new.request,
            "ticket": new.ticket.model_dump() if new.ticket else None,
            "tags": new.tags,
            "profile": name,
            "model": frozen.setup.profile.executor,
            "setup_sha256": frozen.sha256,
            "budget_usd": budget,
            "minimum_usd": minimum,
            "expected_usd": min(expected, budget),
        }

    def store(self, rows: list[Json]) -> None:
        for frozen in self._setups.values():
            if self._history.get(frozen.sha256) is None:
                stored = insert(FrozenSetup).values(sha256=frozen.sha256, document=frozen.setup.model_dump(mode="json"))
                self._session.execute(stored.on_conflict_do_nothing())
        wake_after_commit(self._session, len(rows))
        if len(rows) == 1:
            # The session forgets a row that nobody holds, and would read this one again to show it.
            self._session.info["submitted"] = insert_row(self._session, Run, {**rows[0], "due_at": NOW})
            return
        # Rising by a microsecond a row, so that a batch starts and lists in the order given.
        now = self._session.scalars(select(func.now())).one()
        for position, row in enumerate(rows):
            row["created_at"] = row["due_at"] = now + timedelta(microseconds=position - len(rows))
        copy_rows(self._session, Run.__table__, rows)

    def costs(self, profile: str | None, model: str | None, effort: Effort | None) -> tuple[list[Decimal], Decimal]:
        """What the latest such plans cost, cheapest first, and what the next is expected to."""
        frozen = self._frozen(profile or self._runtime.settings.default_profile, model, effort)
        return self._past_costs(frozen.sha256), self._estimate(frozen, "")[1]

    def _account(self, repo: str, sha256: str) -> _Account:
        """Brings the setup's history too, so that a single run needs one lookup."""
        if repo not in self._accounts:
            if (found := _account_query(self._actor).first(self._session, name=repo, setup=sha256)) is None:
                raise unknown_repo(repo)
            self._accounts[repo] = _Account(*found[:-1])
            self._history.setdefault(sha256, found[-1])
        return self._accounts[repo]

    def _frozen(self, name: str, model: str | None, effort: Effort | None) -> Frozen:
        key = (name, model, effort)
        if key not in self._setups:
            profile = choose_profile(self._runtime.profiles, name, model, effort)
            if self._lane == "economy":
                # Its turns can be an hour apart.
                profile = profile.model_copy(update={"cache_ttl": "1h"})
            self._setups[key] = _freeze(profile.model_dump_json())
        return self._setups[key]

    def _past_costs(self, sha256: str) -> list[Decimal]:
        if sha256 not in self._history:
            self._history[sha256] = _HISTORY.scalar(self._session, setup=sha256)
        return sorted(self._history[sha256] or ())

    def _estimate(self, frozen: Frozen, request: str) -> tuple[Decimal, Decimal]:
        """The least budget for one turn of reading and one for the plan, and the likely cost."""
        tokens = frozen.opening_tokens + -(-token_ceiling(request) // 500) * 500
        if (key := (frozen.sha256, tokens)) not in self._estimates:
            setup = frozen.setup
            quote = Quote(
                self._runtime.prices, setup.profile, tokens, advisor_uses_left(setup, Transcript()), self._lane
            )
            past = self._past_costs(frozen.sha256)
            expected = round(sum(past, Decimal(0)) / len(past), 6) if past else quote.typical_run
            self._estimates[key] = round_up(quote.floor + quote.wrap_up), expected
        return self._estimates[key]


def title_of(request: str) -> str:
    return request[:2000].strip().partition("\n")[0].strip()[:120]


@lru_cache(maxsize=1024)
def _account_query(actor: Actor) -> Query[UUID, str | None, str | None, Decimal | None, list[Decimal]]:
    repo = visible_repos(actor).where(Repo.name == given("name"), Team.id == actor.team_id)
    history = _PAST_COSTS.scalar_subquery()
    return Query(repo.with_only_columns(Repo.id, Repo.default_ref, Team.cost_centre, Team.monthly_budget_usd, history))


@lru_cache(maxsize=256)
def _freeze(profile_json: str) -> Frozen:
    setup = freeze(Profile.model_validate_json(profile_json))
    digest = hashlib.sha256(setup.model_dump_json().encode()).hexdigest()
    return Frozen(setup, digest, input_ceiling(setup, Transcript()) + (OVERVIEW_BYTES + LIKELY_BYTES) // 2)
