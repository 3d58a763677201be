from datetime import UTC, datetime, timedelta

import pytest

from planyard.runs import prepare

LAST_MONTH = (datetime.now(UTC).replace(day=1) - timedelta(days=1)).replace(day=15)


@pytest.fixture
def last_month(monkeypatch):
    """Turns are sent in the middle of last month, until the test calls what this returns."""

    class Earlier(datetime):
        @classmethod
        def now(cls, tz=None):
            return LAST_MONTH

    monkeypatch.setattr(prepare, "datetime", Earlier)
    return monkeypatch.undo


def usage(service, **query):
    return service.call("GET", "/v1/reports/usage", **query)
