"""The Celery app and its wake-ups.

A message carries nothing: its task claims whichever run is best. So one that is lost, late or doubled does
no harm, and publishing never has to succeed.
"""

import ssl
import threading
import time

import redis
import structlog
from celery import Celery
from redis.backoff import NoBackoff
from redis.retry import Retry
from sqlalchemy.orm import Session

from planyard.db import database_url
from planyard.settings import Settings

TURN_TASK = "run.turn"
_FULL_SECONDS = 0.02

log = structlog.get_logger()


def namespace(settings: Settings) -> str:
    """Names the queue and the live channel, so that installations and modes can share a Redis."""
    return f"planyard:{database_url(settings).database}"


def wake_after_commit(session: Session, count: int = 1) -> None:
    session.info["wake_ups"] = session.info.get("wake_ups", 0) + count


def connect_redis(settings: Settings) -> redis.Redis:
    return redis.Redis.from_url(
        settings.redis_url or "", socket_timeout=2, socket_connect_timeout=2, retry=Retry(NoBackoff(), 1)
    )


def celery_app(settings: Settings) -> Celery:
    url = settings.redis_url or ""
    app = Celery("planyard", fixups=[], set_as_current=False)
    app.conf.update(
        broker_url=url.replace("unix://", "redis+socket://", 1),
        # Kombu's default for TLS is not to check the certificate.
        broker_use_ssl={"ssl_cert_reqs": ssl.CERT_REQUIRED} if url.startswith("rediss:") else None,
        broker_transport_options={
            "global_keyprefix": f"{namespace(settings)}:",
            "socket_connect_timeout": 2,
            "socket_timeout": 5,
            "socket_keepalive": True,
            # A lost wake-up is replaced, so Redis need not keep a copy of each until it is acknowledged.
            "ack_emulation": False,
            # How long one blocking read lasts, and so how long a worker takes to notice that it should stop.
            "polling_interval": 0.2,
        },
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        task_default_queue="turns",
        task_ignore_result=True,
        task_publish_retry=False,
        # Acknowledged early: the lease does the recovery.
        task_acks_late=False,
        worker_prefetch_multiplier=1,
        worker_enable_prefetch_count_reduction=False,
        worker_enable_remote_control=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        worker_hijack_root_logger=False,
        worker_redirect_stdouts=False,
    )
    return app


class Waker:
    """Publishes wake-ups from a thread of its own, so that a slow or absent Redis delays nobody."""

    def __init__(self, settings: Settings) -> None:
        self.celery = celery_app(settings)
        self._redis = connect_redis(settings)
        self._queue = f"{namespace(settings)}:turns"
        self._most = settings.slots
        self._wanted = self._level = 0
        # How many more may be sent before the queue's length is looked at again.
        self._room = 0
        self._closed = False
        self._changed = threading.Condition()
        threading.Thread(target=self._publish_forever, name="waker", daemon=True).start()

    def wake(self, count: int = 1) -> None:
        with self._changed:
            self._wanted += count
            self._changed.notify()

    def top_up(self, level: int) -> None:
        """Bring the number of waiting messages up to `level`."""
        with self._changed:
            self._level = level
            self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()

    def _publish_forever(self) -> None:
        reachable = True
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._wanted or self._level or self._closed)
                if self._closed:
                    break
                wanted, level, self._wanted, self._level = self._wanted, self._level, 0, 0
            try:
                self._publish(wanted, level)
                reachable = True
            except Exception as error:
                if reachable:
                    log.warning("queue.unreachable", error=type(error).__name__)
                reachable = False
        self._redis.close()
        self.celery.close()

    def _publish(self, wanted: int, level: int) -> None:
        if level or wanted > self._room:
            waiting = self._redis.llen(self._queue)
            wanted, self._room = max(wanted, level - waiting), self._most - waiting
        if wanted > 0 >= self._room:
            # A full queue takes a while to empty, so there is no need to look at it for every submission.
            time.sleep(_FULL_SECONDS)
        for _ in range(min(wanted, self._room)):
            self.celery.send_task(TURN_TASK, ignore_result=True, argsrepr="()", kwargsrepr="{}")
            self._room -= 1
