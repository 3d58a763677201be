"""One turn: claim, prepare, send, settle. The only code that owns several transactions."""

import threading
import time
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import structlog
from sqlalchemy.orm import Session

from planyard import metrics
from planyard.db import OUTAGES
from planyard.db.direct import then_write, write_changes
from planyard.errors import PlanyardError
from planyard.provider.send import Provider
from planyard.provider.stream import Stream
from planyard.repos.git import is_unwanted
from planyard.runs import holds, prefixes
from planyard.runs.claim import SUSPECT_CRASHES, Appetite, Claim, claim_run
from planyard.runs.economy import EconomyLane
from planyard.runs.leases import Lease, Leases
from planyard.runs.lifecycle import lock_run, release, stop
from planyard.runs.prepare import Preparation
from planyard.runs.settle import Sent, settle, write_off
from planyard.runtime import Runtime

log = structlog.get_logger()


class TurnDriver:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.leases = Leases(runtime.settings)
        self.provider = Provider(runtime.settings)
        self.economy = EconomyLane(runtime, self.provider, self.leases)
        self.draining = False
        # One suspect at a time, so that the next crash tells them apart.
        self._suspect = threading.Lock()

    def appetite(self, own_slots: int = 0) -> Appetite:
        slots = self.runtime.settings.slots
        # A tenth of the slots is kept for single runs, so that a batch never makes a person wait.
        room_for_batches = self.leases.busy - own_slots < max(1, slots - max(1, slots // 10))
        return Appetite(self.leases.home, slots, room_for_batches, suspects=not self._suspect.locked())

    def take_turn(self) -> bool:
        """Take one turn of the best due run. False if there was none."""
        if self.draining:
            return False
        with self.leases.new() as lease, ExitStack() as turn:
            claim = self._claim(lease, turn)
            if claim is None:
                return False
            turn.enter_context(structlog.contextvars.bound_contextvars(run_id=claim.run.id))
            turn.callback(is_unwanted.reset, is_unwanted.set(lambda: lease.switch.is_off))
            try:
                self._drive(claim, lease)
            except Exception as error:
                log.exception("turn.failed")
                told = (
                    str(error)
                    if isinstance(error, PlanyardError)
                    else f"Planyard hit a fault ({type(error).__name__})."
                )
                self.runtime.persist(lambda session: _abandon(session, claim, told))
            return True

    def _claim(self, lease: Lease, turn: ExitStack) -> Claim | None:
        with ExitStack() as suspect_slot:
            if suspects := self._suspect.acquire(blocking=False):
                suspect_slot.callback(self._suspect.release)
            try:
                with self.runtime.transaction() as session:
                    self.runtime.prices.refresh(session)
                    claim = claim_run(session, lease.id, replace(self.appetite(own_slots=1), suspects=suspects))
                    write_changes(session)
            except OUTAGES:
                # If the claim did commit, its lease is in no heartbeat and will expire.
                log.warning("claim.database_away")
                return None
            if claim and claim.run.crashes >= SUSPECT_CRASHES:
                turn.enter_context(suspect_slot.pop_all())
            return claim

    def _drive(self, claim: Claim, lease: Lease) -> None:
        runtime = self.runtime
        if claim.probing:
            self.provider.reload_keys()
        prepared = Preparation(runtime, claim, self.leases.home).run()
        if prepared is None or prepared.lane == "economy":
            return
        sent = Sent(claim.run.id, prepared.attempt_id, claim.lease, claim.setup, claim.probing)
        stream = Stream(prepared.request, claim.setup.betas, partial(runtime.feed.tell, str(claim.run.id)))
        # Hundreds of turns wait at once, so none keeps its conversation.
        prepared.request.clear()
        claim.entries.clear()

        def let_others_follow() -> None:
            try:
                with runtime.transaction() as session:
                    holds.lift(session, claim.probing, claim.claimed_at, runtime.settings.slots)
                    if prepared.leads:
                        prefixes.mark_cached(session, prepared.leads)
            except Exception:
                # The response must still be settled. Another run probes or leads in a moment.
                log.exception("turn.not_announced")

        began = time.monotonic()
        result = self.provider.send(
            stream, lease.switch, let_others_follow if claim.probing or prepared.leads else None
        )
        seconds = time.monotonic() - began

        def commit(session: Session) -> None:
            settle(session, runtime, sent, result)
            if prepared.leads and result.failure:
                prefixes.give_up_lead(session, prepared.leads)
            metrics.time_turn(session, seconds)

        runtime.persist(then_write(commit))
        log.info(
            "turn.settled",
            turn=claim.run.turns + 1,
            attempt_id=prepared.attempt_id,
            request_id=result.request_id,
            stop_reason=result.message and result.message.get("stop_reason"),
            failure=result.failure and result.failure.code,
            seconds=round(seconds, 3),
        )


def _abandon(session: Session, claim: Claim, reason: str) -> None:
    run = lock_run(session, claim.run.id)
    if run.lease == claim.lease:
        write_off(session, run, reason)
    if release(run, claim.lease):
        stop(session, run, "failed", "internal_error", f"{reason} The worker's log has more. Retry the run to go on.")
