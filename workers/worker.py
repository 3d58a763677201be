"""The Celery worker, its one task and its duties."""

import argparse
import sys
from pathlib import Path

import structlog
from celery import signals

from planyard.logs import configure_logging
from planyard.queue import TURN_TASK
from planyard.runs.turn import TurnDriver
from planyard.runtime import Runtime
from planyard.schema import await_schema
from planyard.settings import load_settings
from workers.duties import Duties

log = structlog.get_logger()


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--alive-file", type=Path)
    options = parser.parse_args()
    settings = load_settings()
    configure_logging(settings.log_level)
    runtime = Runtime(settings)
    await_schema(runtime.engine, settings)
    driver = TurnDriver(runtime)
    app = runtime.waker.celery

    @app.task(name=TURN_TASK, shared=False)
    def take_turn() -> None:
        driver.take_turn()

    @signals.setup_logging.connect
    def keep_our_logging(**_: object) -> None:
        """Celery leaves logging alone if anything listens for this."""

    @signals.worker_shutting_down.connect
    def drain(**_: object) -> None:
        driver.draining = True

    duties = Duties(driver, options.alive_file)
    duties.start()
    log.info("worker.started", worker_id=driver.leases.worker_id, slots=settings.slots, simulated=settings.simulate)
    worker = app.Worker(
        pool="threads",
        concurrency=settings.slots,
        quiet=True,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    )
    try:
        # On SIGTERM this returns once the turns in flight have committed. The heartbeat goes on till then.
        worker.start()
    finally:
        duties.stop()
    log.info("worker.stopped")
    sys.exit(worker.exitcode)
