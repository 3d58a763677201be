"""The economy lane: open attempts are gathered into provider batches, which are polled and settled.

These attempts are outside the leases. What a worker leases here is one provider batch, while it works on it.
"""

import json
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from uuid import UUID, uuid4

import structlog
from sqlalchemy import ColumnElement, and_, exists, func, or_, select, text, update
from sqlalchemy.orm import Session

from models.conversation import Setup
from models.fields import Json
from models.runs import ACTIVE
from models.tables import ECONOMY, LIVE_BATCH, Attempt, Batch, ProviderBatch, Run
from planyard.agent.request import build_request, for_provider_batch
from planyard.agent.transcript import Transcript
from planyard.db import OUTAGES, seconds_from_now
from planyard.db.direct import then_write
from planyard.provider.batches import MessageBatches
from planyard.provider.failures import Failure
from planyard.provider.send import Provider, Result
from planyard.runs import holds
from planyard.runs.hit_rate import caching_pays
from planyard.runs.leases import Leases, is_renewed
from planyard.runs.lifecycle import load_entries, lock_run, unlocked
from planyard.runs.settle import Sent, hold_for, settle
from planyard.runs.setups import load_setup
from planyard.runtime import Runtime

# Well inside the API's 100,000 requests and 256 MB, because a worker holds the whole body in memory.
MOST_REQUESTS, MOST_BYTES = 2000, 48 * 1024**2
# In units of `retry_seconds`: how long turns are gathered after the newest and the oldest arrived, and how long
# a call that was cut off may take to show up at the API.
_QUIET, _LONGEST_GATHER, _GRACE = 2, 30, 60
_SLOWEST_POLL_SECONDS = 60
_CLOCK_SKEW = timedelta(minutes=10)

_AWAITED = text("attempts.outcome = 'open' AND attempts.lane = 'economy'")
_WANTED = and_(Run.status.in_(ACTIVE), Run.priority == ECONOMY)
_WITHDRAWN = Result(None, Failure("retry", "withdrawn", "Withdrawn before it was sent."))
_LOST = Result(None, Failure("retry", "batch_lost", "The provider batch has no result for this turn.", True))

log = structlog.get_logger()


@dataclass(frozen=True)
class _Parcel:
    id: UUID
    setup: Setup
    requests: dict[str, Json]


def pass_deadlines(session: Session) -> None:
    """Move stragglers to the live lane. A turn that is at the API is cancelled there first, so none is paid twice."""
    overdue = select(Batch.id).where(Batch.deadline <= func.now())
    stragglers = unlocked(Run.batch_id.in_(overdue), Run.status.in_(ACTIVE), Run.priority == ECONOMY)
    if moved := set(session.scalars(update(Run).where(stragglers).values(priority=LIVE_BATCH).returning(Run.batch_id))):
        at_the_api = and_(
            ProviderBatch.batch_id.in_(moved), ProviderBatch.remote_id.is_not(None), ProviderBatch.check_at.is_not(None)
        )
        session.execute(update(ProviderBatch).where(at_the_api).values(check_at=func.now()))


class EconomyLane:
    def __init__(self, runtime: Runtime, provider: Provider, leases: Leases) -> None:
        self._runtime, self._provider, self._leases = runtime, provider, leases
        self._api = MessageBatches(provider, runtime.settings)
        self._unit = runtime.settings.retry_seconds
        self._resume_at = 0.0

    def send_due(self) -> bool:
        """Send one provider batch, if turns are waiting for one."""
        self._withdraw_unwanted()
        if time.monotonic() < self._resume_at:
            return False
        with self._leases.new(takes_slot=False) as lease:
            # The intent is committed first. Whatever happens next, these attempts are known to be in doubt.
            with self._runtime.transaction() as session:
                parcel = self._gather(session, lease.id)
                began = session.scalars(select(func.now())).one()
            if parcel is None:
                return False
            try:
                remote_id = self._api.create(parcel.requests, parcel.setup.betas)
            except Exception as error:
                self._not_created(parcel, error)
                return False
            self._runtime.persist(partial(self._created, parcel.id, remote_id, parcel.setup.profile.executor, began))
        log.info("provider_batch.created", remote_id=remote_id, size=len(parcel.requests))
        return True

    def check_due(self) -> bool:
        """Look into one provider batch, if one is due."""
        with self._leases.new(takes_slot=False) as lease:
            with self._runtime.transaction() as session:
                free = or_(
                    ProviderBatch.lease.is_(None),
                    ~is_renewed(ProviderBatch.lease, self._runtime.settings.lease_seconds),
                )
                due = (
                    select(ProviderBatch, func.now())
                    .where(ProviderBatch.check_at <= func.now(), free)
                    .order_by(ProviderBatch.check_at)
                )
                found = session.execute(
                    due.limit(1).with_for_update(skip_locked=True, key_share=True, of=ProviderBatch)
                ).first()
                if found is None:
                    return False
                batch, now = found
                self._runtime.prices.refresh(session)
                # Polled less often as it ages. Should this worker die, that is also when another takes over.
                age = (now - batch.created_at).total_seconds()
                batch.lease, batch.check_at = (
                    lease.id,
                    seconds_from_now(min(max(self._unit, age / 10), _SLOWEST_POLL_SECONDS)),
                )
            try:
                if remote_id := batch.remote_id or self._find_unrecorded(batch):
                    self._poll(batch, remote_id)
            except OUTAGES:
                raise
            except Exception as error:
                failure = self._provider.classify(error)
                log.warning("provider_batch.unreadable", remote_id=batch.remote_id, failure=failure.code)
                self._provider.reload_keys()
                if getattr(error, "status_code", None) == 404 and batch.remote_id:
                    self._close(batch.id, _LOST)
        return True

    def _gather(self, session: Session, lease: UUID) -> _Parcel | None:
        """Betas are set per provider batch, so each holds the turns of one batch and setup."""
        loose = (
            select(Attempt)
            .join(Run, Run.id == Attempt.run_id)
            .where(_AWAITED, Attempt.provider_batch_id.is_(None), _WANTED)
        )
        ripe = or_(
            func.max(Attempt.sent_at) < seconds_from_now(-_QUIET * self._unit),
            func.min(Attempt.sent_at) < seconds_from_now(-_LONGEST_GATHER * self._unit),
            func.count() >= MOST_REQUESTS,
        )
        groups = loose.with_only_columns(Run.batch_id, Run.setup_sha256).group_by(Run.batch_id, Run.setup_sha256)
        if not (group := session.execute(groups.having(ripe).order_by(func.min(Attempt.sent_at)).limit(1)).first()):
            return None
        setup = load_setup(session, group.setup_sha256)
        members = loose.where(Run.batch_id == group.batch_id, Run.setup_sha256 == group.setup_sha256).order_by(
            Attempt.sent_at
        )
        requests, size = dict[str, Json](), 0
        attempts = session.scalars(
            members.limit(MOST_REQUESTS).with_for_update(skip_locked=True, key_share=True, of=Attempt)
        ).all()
        caches = caching_pays(session, [attempt.run_id for attempt in attempts])
        for attempt in attempts:
            assert attempt.run_id
            transcript = Transcript(load_entries(session, attempt.run_id)[: attempt.entry_count])
            request = for_provider_batch(build_request(setup, transcript, attempt.max_tokens), caches)
            if (size := size + len(json.dumps(request))) > MOST_BYTES and requests:
                break
            requests[str(attempt.id)] = request
        if not requests:
            return None
        grace = func.clock_timestamp() + timedelta(seconds=_GRACE * self._unit)
        intent = ProviderBatch(id=uuid4(), batch_id=group.batch_id, size=len(requests), lease=lease, check_at=grace)
        session.add(intent)
        session.flush()
        session.execute(update(Attempt).where(Attempt.id.in_(map(UUID, requests))).values(provider_batch_id=intent.id))
        return _Parcel(intent.id, setup, requests)

    def _created(self, batch_id: UUID, remote_id: str, model: str, began: datetime, session: Session) -> None:
        batch = session.get_one(ProviderBatch, batch_id)
        batch.remote_id, batch.lease, batch.check_at = remote_id, None, seconds_from_now(self._unit)
        holds.lift(session, [holds.EVERY_MODEL, model], began, self._runtime.settings.slots)

    def _not_created(self, parcel: _Parcel, error: Exception) -> None:
        failure = self._provider.classify(error)
        log.warning("provider_batch.not_created", failure=failure.code)
        if failure.maybe_billed or getattr(error, "status_code", 0) >= 500:
            # It may exist all the same. The grace runs from now, however long the call took.
            wait = (
                update(ProviderBatch)
                .where(ProviderBatch.id == parcel.id)
                .values(check_at=seconds_from_now(_GRACE * self._unit))
            )
            self._runtime.persist(lambda session: session.execute(wait))
        elif failure.remedy in ("retry", "hold_all", "hold_model") and failure.code != "unreachable":
            self._resume_at = time.monotonic() + (failure.retry_after or 5 * self._unit)
            self._provider.reload_keys()
            self._runtime.persist(partial(self._unsend, parcel.id))
            if failure.remedy == "hold_all":
                self._runtime.persist(lambda session: hold_for(session, self._runtime.settings, failure, ""))
        else:
            self._close(parcel.id, Result(None, failure))

    def _find_unrecorded(self, batch: ProviderBatch) -> str | None:
        """The API shows a batch's ids only once it has ended, so any unrecorded one of this size must be waited out."""
        candidates = [
            remote for remote in self._api.created_since(batch.created_at - _CLOCK_SKEW) if remote.size == batch.size
        ]
        with self._runtime.transaction() as session:
            known = set(
                session.scalars(
                    select(ProviderBatch.remote_id).where(
                        ProviderBatch.remote_id.in_([remote.id for remote in candidates])
                    )
                )
            )
            ours = {str(sent.attempt_id) for sent in _sent(session, Attempt.provider_batch_id == batch.id)}
        ruled_out, found = set(batch.ruled_out), None
        for remote in candidates:
            if remote.has_ended and remote.id not in known | ruled_out:
                with closing(self._api.results(remote.id)) as results:
                    if next(results)[0] in ours:
                        found = remote.id
                        break
                ruled_out.add(remote.id)
        with self._runtime.transaction() as session:
            current = session.get_one(ProviderBatch, batch.id, with_for_update={"key_share": True})
            current.ruled_out, current.remote_id = sorted(ruled_out), current.remote_id or found
            if not current.remote_id and {remote.id for remote in candidates} <= known | ruled_out:
                self._unsend(batch.id, session)
            return current.remote_id

    def _poll(self, batch: ProviderBatch, remote_id: str) -> None:
        members = Attempt.provider_batch_id == batch.id
        if not self._api.retrieve(remote_id).has_ended:
            with self._runtime.transaction() as session:
                wanted = session.scalar(select(exists().where(_AWAITED, members, Run.id == Attempt.run_id, _WANTED)))
            if not wanted and not batch.cancelled:
                self._api.cancel(remote_id)
                soon = {"cancelled": True, "check_at": seconds_from_now(self._unit)}
                with self._runtime.transaction() as session:
                    session.execute(update(ProviderBatch).where(ProviderBatch.id == batch.id).values(soon))
            return
        with self._runtime.transaction() as session:
            awaited = {str(sent.attempt_id): sent for sent in _sent(session, members)}
        for custom_id, result in self._api.results(remote_id):
            if sent := awaited.get(custom_id):
                self._settle(sent, result)
        self._close(batch.id, _LOST)

    def _close(self, batch_id: UUID, result: Result) -> None:
        """Give this result to any of its attempts that still have none."""
        with self._runtime.transaction() as session:
            left = _sent(session, Attempt.provider_batch_id == batch_id)
        for sent in left:
            self._settle(sent, result)
        self._runtime.persist(
            lambda session: session.execute(
                update(ProviderBatch).where(ProviderBatch.id == batch_id).values(check_at=None)
            )
        )

    def _withdraw_unwanted(self) -> None:
        """Turns that were cancelled, paused or moved to the live lane before they were gathered."""
        loose = Attempt.provider_batch_id.is_(None)
        with self._runtime.transaction() as session:
            unwanted = _sent(session, loose, ~_WANTED)
        for sent in unwanted:
            with self._runtime.transaction() as session:
                # The run first, as everywhere; then the attempt, which a retry may have let be gathered after all.
                lock_run(session, sent.run_id)
                if session.scalar(
                    select(Attempt.id).where(Attempt.id == sent.attempt_id, loose).with_for_update(key_share=True)
                ):
                    settle(session, self._runtime, sent, _WITHDRAWN)

    def _settle(self, sent: Sent, result: Result) -> None:
        try:
            self._runtime.persist(then_write(lambda session: settle(session, self._runtime, sent, result)))
        except Exception:
            # One odd result must not hold up the rest. It ends as unknown, and is tried again.
            log.exception("provider_batch.unsettled", run_id=sent.run_id)

    @staticmethod
    def _unsend(batch_id: UUID, session: Session) -> None:
        """It is certain that the API does not have it, so its attempts can be gathered again."""
        session.execute(
            update(Attempt).where(_AWAITED, Attempt.provider_batch_id == batch_id).values(provider_batch_id=None)
        )
        session.execute(update(ProviderBatch).where(ProviderBatch.id == batch_id).values(check_at=None))


def _sent(session: Session, *conditions: ColumnElement[bool]) -> Sequence[Sent]:
    query = (
        select(Run.id, Attempt.id, Run.setup_sha256).join(Run, Run.id == Attempt.run_id).where(_AWAITED, *conditions)
    )
    rows = session.execute(query).all()
    return [Sent(run_id, attempt_id, attempt_id, load_setup(session, sha256)) for run_id, attempt_id, sha256 in rows]
