"""What an API or worker process holds for its lifetime, and the transactions that it runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import structlog
from sqlalchemy.orm import Session
from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_random_exponential

from planyard import events, metrics
from planyard.agent.profiles import load_profiles
from planyard.billing.prices import PriceList
from planyard.db import OUTAGES, connect, database_url
from planyard.live import CHANGED, LiveFeed
from planyard.queue import Waker
from planyard.repos.mirror import Mirrors
from planyard.settings import Settings

log = structlog.get_logger()


class Runtime:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.profiles = load_profiles(settings.profiles)
        self.prices = PriceList(settings.prices)
        self.engine = connect(database_url(settings))
        self._autocommit = self.engine.execution_options(isolation_level="AUTOCOMMIT")
        self.mirrors = Mirrors(settings)
        self.waker = Waker(settings)
        self.feed = LiveFeed(settings)
        self.tally = metrics.Tally()

    @contextmanager
    def transaction(self) -> Iterator[Session]:
        """Wake-ups, word to watchers and metrics go out only once it has committed."""
        # No autoflush: a run's constraints hold between whole changes of state, not between two fields.
        with Session(self.engine, expire_on_commit=False, autoflush=False) as session:
            with session.begin():
                yield session
            if wake_ups := session.info.get("wake_ups"):
                self.waker.wake(wake_ups)
            for run_id in events.changed_runs(session):
                self.feed.tell(str(run_id), CHANGED)
            self.tally.add(metrics.counts_of(session))

    def lookup(self) -> Session:
        """For a lone read, which needs no BEGIN and COMMIT."""
        return Session(self._autocommit)

    def persist[Value](self, work: Callable[[Session], Value]) -> Value:
        """Commit `work`, however long Postgres is away. It may run again after a commit whose reply was lost."""

        def once() -> Value:
            with self.transaction() as session:
                return work(session)

        with suppress(*OUTAGES):
            return once()
        return Retrying(
            retry=retry_if_exception_type(OUTAGES),
            wait=wait_random_exponential(multiplier=0.05, max=1),
            before_sleep=_note_outage,
        )(once)

    def close(self) -> None:
        self.waker.close()
        self.feed.close()
        self.engine.dispose()


def _note_outage(state: RetryCallState) -> None:
    if state.attempt_number % 60 == 1:
        log.warning("database.waiting", tries=state.attempt_number)
