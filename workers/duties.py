"""Periodic duties. Every worker runs them all, so there is no scheduler to lose."""

import threading
import zlib
from collections.abc import Callable
from pathlib import Path

import structlog
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from planyard.db import OUTAGES
from planyard.repos.eviction import evict
from planyard.runs import sweep
from planyard.runs.claim import count_due
from planyard.runs.economy import pass_deadlines
from planyard.runs.turn import TurnDriver
from planyard.trackers.callbacks import forget_callbacks
from planyard.trackers.courier import Courier
from planyard.trackers.inbox import forget_events

log = structlog.get_logger()


class Duties:
    def __init__(self, driver: TurnDriver, alive_file: Path | None = None) -> None:
        self._driver, self._runtime, self._alive_file = driver, driver.runtime, alive_file
        self._courier = Courier(driver.runtime)
        self._stopping = threading.Event()
        self._threads: list[threading.Thread] = []

    def start(self) -> None:
        # A thread each, so that a slow duty cannot delay the heartbeat.
        beat = min(0.5, self._runtime.settings.lease_seconds / 5)
        for duty, seconds in (
            (self.heartbeat, beat),
            (self.dispatch, 0.25),
            (self.rescue, 1),
            (self.send_economy, min(1, self._runtime.settings.retry_seconds * 10)),
            (self.check_economy, min(1, self._runtime.settings.retry_seconds * 10)),
            (self.serve_trackers, 0.25),
            (self.flush_metrics, 2),
            (self.forget_old_messages, 3600),
            (self.expire_transcripts, 60),
            (self.evict_mirrors, 300),
        ):
            self._threads.append(threading.Thread(target=self._repeat, args=(duty, seconds), daemon=True))
            self._threads[-1].start()

    def stop(self) -> None:
        self._stopping.set()
        for thread in self._threads:
            thread.join(5)
        self._courier.close()
        self._try(self.flush_metrics)
        self._try(self._driver.leases.sign_off)
        self._driver.leases.close()

    def heartbeat(self) -> None:
        self._driver.leases.beat()
        if self._alive_file:
            self._alive_file.touch()

    def dispatch(self) -> None:
        """Replace lost wake-ups, and send those for runs whose wait is over."""
        driver = self._driver
        if (idle := self._runtime.settings.slots - driver.leases.busy) > 0 and not driver.draining:
            with self._runtime.transaction() as session:
                self._runtime.waker.top_up(count_due(session, driver.appetite(), idle))

    def rescue(self) -> None:
        lease_seconds = self._runtime.settings.lease_seconds
        while not self._stopping.is_set():
            with self._runtime.transaction() as session:
                now = session.scalars(select(func.now())).one()
                if not self._driver.leases.may_expire_others(now) or not _alone(session, "rescue"):
                    return
                if not sweep.expire_lease(session, lease_seconds):
                    sweep.forget_dead_workers(session, lease_seconds)
                    sweep.forget_prefixes(session)
                    sweep.flag_homeless_runs(session)
                    return

    def send_economy(self) -> None:
        with self._runtime.transaction() as session:
            pass_deadlines(session)
        while not self._driver.draining and self._driver.economy.send_due():
            pass

    def check_economy(self) -> None:
        while not self._stopping.is_set() and self._driver.economy.check_due():
            pass

    def serve_trackers(self) -> None:
        self._courier.dispatch()

    def forget_old_messages(self) -> None:
        with self._runtime.transaction() as session:
            if _alone(session, "forget"):
                forget_events(session)
                forget_callbacks(session)

    def flush_metrics(self) -> None:
        with self._runtime.transaction() as session:
            self._runtime.tally.flush(session)

    def expire_transcripts(self) -> None:
        while not self._stopping.is_set():
            with self._runtime.transaction() as session:
                days = self._runtime.settings.transcript_days
                if not _alone(session, "expire") or not sweep.expire_transcripts(session, days):
                    return

    def evict_mirrors(self) -> None:
        with self._runtime.transaction() as session:
            in_use = sweep.sources_in_use(session)
        evict(self._runtime.settings, in_use)

    def _repeat(self, duty: Callable[[], None], seconds: float) -> None:
        worked = True
        while not self._stopping.is_set():
            worked = self._try(duty, quiet=not worked)
            self._stopping.wait(seconds)

    @staticmethod
    def _try(duty: Callable[[], None], quiet: bool = False) -> bool:
        try:
            duty()
        except OUTAGES:
            if not quiet:
                log.warning("duty.database_away", duty=duty.__name__)
        except Exception:
            log.exception("duty.failed", duty=duty.__name__)
        else:
            return True
        return False


def _alone(session: Session, duty: str) -> bool:
    """Whether this worker has the duty to itself until the transaction ends."""
    return bool(session.scalar(select(func.pg_try_advisory_xact_lock(zlib.crc32(duty.encode())))))
