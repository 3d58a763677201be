from collections import Counter
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest
from alembic import command

from models.finance import OverviewQuery
from planyard import schema
from planyard.access.keys import authenticate
from planyard.reports.overview import overview
from planyard.runs import search, views
from planyard.simulator import Reply
from tests.harness import read
from tests.reports.conftest import last_month, usage  # noqa: F401
from tests.reports.test_sums import random_ledger

TITLES = ["Add rate limits to shop/app.py", "Limiting exports", "Größe der Übersicht", "Fix <select> in user_profile"]


def titles(service, role="admin", team="platform", /, limit=50, **filters):
    found, cursor = [], None
    while True:
        with service.runtime.transaction() as session:
            actor = authenticate(session, service.key(role, team))
            page = views.list_runs(session, service.settings, actor, cursor=cursor, limit=limit, **filters)
        found += [run.title for run in page.items]
        if not (cursor := page.next_cursor):
            return found


def test_search_finds_words_in_any_form_paths_ticket_keys_and_ids(service):
    ids = [service.submit(title, ticket={"key": f"WEB-{number}"}) for number, title in enumerate(TITLES, 9)]
    expected = {
        "LIMIT": [1, 0],
        "limit rate": [0],
        "app.py": [0],
        "Übersicht": [2],
        "select profile": [3],
        "web-10": [1],
        "WEB-1": [],
        ids[2]: [2],
        "the": [],
        "zebra": [],
    }
    for words, places in expected.items():
        assert titles(service, "viewer", q=words) == [TITLES[place] for place in places], words
    assert titles(service, "member", "web", q="limit") == titles(service, "member", "web", q=ids[0]) == []
    assert titles(service, q="limit", team="web") == titles(service, q="limit", repo="none") == []
    today = datetime.now(UTC).date()
    assert titles(service, q="rate", repo="shop", since=today, until=today, status="queued") == TITLES[:1]
    assert titles(service, until=today - timedelta(days=1)) == []


@pytest.mark.parametrize("few", [3, 10])
def test_pages_of_a_search_miss_and_repeat_nothing_whether_its_words_are_rare_or_common(service, monkeypatch, few):
    monkeypatch.setattr(search, "_FEW_RUNS", few)
    requests = [f"{'Even' if number % 2 else 'Odd'} {number}" for number in range(20)]
    service.call("POST", "/v1/batches", {"items": [{"repo": "shop", "request": request} for request in requests]})
    assert titles(service, "member", q="even", limit=2) == titles(service, q="even", status="queued") == requests[::-2]


def test_each_bar_is_the_sum_of_its_days(service):
    rows = random_ledger(service)
    for period, by, unit in (("2025-11", "team", "day"), ("Q4 2025", "repo", "week"), ("2025", "model", "month")):
        with service.runtime.transaction() as session:
            actor = authenticate(session, service.key("finance", "platform"))
            spend = overview(session, actor, OverviewQuery(period=period, by=by))
        assert (spend.unit, spend.intervals[-1].last_day) == (
            unit,
            date(2025, 11, 30) if unit == "day" else date(2025, 12, 31),
        )
        for interval in spend.intervals:
            expected = Counter()
            for row in rows:
                if interval.first_day <= row["booked_at"].date() <= interval.last_day:
                    expected[row[by]] += row["cost_usd"]
            assert interval.costs == [*(expected[name] for name in spend.series), 0]
        bars = sum((sum(interval.costs) for interval in spend.intervals), Decimal(0))
        assert bars == spend.total["cost_usd"] == sum(spend.by_role.values()) == sum(spend.by_outcome.values())


def test_an_upgrade_fills_the_lookups_as_the_triggers_would_have(service):
    service.run()
    service.call("POST", "/v1/adjustments", {"team": "platform", "amount_usd": 3, "reason": "A fee"})
    lookups = (
        "SELECT * FROM repo_days ORDER BY repo_id",
        "SELECT * FROM ledger_months ORDER BY role",
        "TABLE run_words",
    )
    before = [service.sql(lookup) for lookup in lookups]
    config = schema.alembic_config()
    config.attributes["connection"] = service.runtime.engine
    command.downgrade(config, "0003")
    command.upgrade(config, "head")
    assert [service.sql(lookup) for lookup in lookups] == before
    assert [len(rows) for rows in before] == [2, 3, 1]
    by_repo, by_run = (service.call("GET", "/v1/reports/usage", by=by)["total"] for by in ("repo", "run"))
    assert by_repo == by_run


def test_a_month_of_totals_has_every_figure_that_its_ledger_rows_have(service, last_month):  # noqa: F811
    service.run(read(), Reply([], "refusal", category="bio"))
    service.run()
    last_month()
    # Only months between the first day with spend and the last are read from the monthly totals.
    for month in ("2020-01", "this month"):
        service.call("POST", "/v1/adjustments", {"team": "platform", "amount_usd": 3, "reason": "r", "month": month})
    for by in ("month,repo", "month,model,role,outcome"):
        totalled = usage(service, by=by)["items"]
        assert len(totalled) > 2
        # No totals have tags, so this one reads the ledger.
        assert totalled == usage(service, by=by, tag="none=")["items"]
