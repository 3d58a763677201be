"""What commands that spend money share: the key check, and cancelling what they leave unfinished."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from planyard.cli.interrupts import Interrupts
from planyard.cli.options import connect
from planyard.cli.output import note
from planyard.errors import PlanyardError
lazy from planyard.cli.client import Api, settings_for
lazy from planyard.provider.keys import key_problem
lazy from planyard.provider.send import Provider
lazy from planyard.settings import Settings

_TRY_THE_SIMULATOR = "To try Planyard without a key, add --simulate."


@contextmanager
def spending(simulate: bool | None, follow_up: bool = True, worker: bool = True) -> Iterator[tuple[Api, Interrupts]]:
    """A connection whose key works. `follow_up` is whether a simulated `up` makes it simulated."""
    settings, interrupts = settings_for(simulate, follow_up), Interrupts()
    if not settings.simulate and not settings.url:
        _check_key(settings)
    with connect(settings.simulate, worker) as api:
        yield api, interrupts


@contextmanager
def cancelled_if_left(api: Api, interrupts: Interrupts, collection: str, submit: Callable[[], Any]) -> Iterator[Any]:
    """Left alone, what was submitted would resume, and spend, when a worker next starts."""
    submitted = None
    try:
        # Once it is submitted we must learn its id, or it could not be cancelled.
        with interrupts.deferred():
            submitted = submit()
        yield submitted
    except BaseException:
        if submitted:
            with interrupts.deferred(), suppress(PlanyardError, OSError):
                api.call("POST", collection, submitted["id"], "cancel")
                command = "runs" if collection == "/v1/runs" else "batch"
                note(f"Cancelled. `planyard {command} retry {submitted['id']}` goes on from here.")
        raise


def stop_if_account_is_at_fault(status: dict[str, Any]) -> None:
    if status.get("reason_code") in ("provider_key", "provider_billing"):
        raise PlanyardError(f"{status['reason']}\n{_TRY_THE_SIMULATOR}")


def _check_key(settings: Settings) -> None:
    if problem := key_problem(settings):
        raise PlanyardError(f"{problem}\n{_TRY_THE_SIMULATOR}")
    with Provider(settings) as provider:
        failure = provider.check_key()
    if failure and failure.remedy == "hold_all":
        raise PlanyardError(f"{failure.message}\n{_TRY_THE_SIMULATOR}")
