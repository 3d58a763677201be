import random
from collections import Counter
from datetime import UTC, date, datetime, timedelta
from decimal import ROUND_HALF_UP, Decimal
from zoneinfo import ZoneInfo

from hypothesis import given, settings
from hypothesis import strategies as st

from models.tables import LedgerRow
from planyard.db import copy_rows
from planyard.simulator import Reply
from tests.harness import advised_submit, read
from tests.reports.conftest import usage

CENT = Decimal("0.01")
KEYS = ["day", "week", "month", "team", "cost_centre", "profile", "model", "role", "lane", "outcome", "repo", "tag:app"]
ZONES = ["UTC", "America/Los_Angeles", "Asia/Kathmandu", "Pacific/Kiritimati", "Europe/Berlin"]


def random_ledger(service):
    """Rows from October to January, so that they cross clock changes, months and a year."""
    service.call("POST", "/v1/teams", {"name": "web"})
    runs = {service.submit(tags=tags): tags.get("app") for tags in ({"app": "a"}, {"app": "b"}, {})}
    teams, chance, rows = dict(service.sql("SELECT id, name FROM teams")), random.Random(1), []
    for _ in range(600):
        moment = datetime(2025, 10, 20, tzinfo=UTC) + timedelta(minutes=15 * chance.randrange(8000))
        traits = {name: chance.choice("xyz") for name in ("cost_centre", "profile", "model", "role", "lane", "outcome")}
        owner = {"team_id": chance.choice(list(teams)), "run_id": chance.choice(list(runs))}
        figures = {"cost_usd": Decimal(chance.randrange(-(10**6), 10**7)).scaleb(-8), "output_tokens": 7}
        rest = {"sent_at": moment, "booked_at": moment, "type": "adjustment", "reason": "r", "author": "a"}
        rows.append(traits | owner | figures | rest)
    with service.runtime.transaction() as session:
        copy_rows(session, LedgerRow.__table__, rows)
    return [row | {"team": teams[row["team_id"]], "repo": "shop", "tag:app": runs[row["run_id"]]} for row in rows]


def test_every_line_is_the_sum_of_its_rows_and_rounded_lines_add_up(service):
    rows = random_ledger(service)

    @settings(max_examples=60)
    @given(
        st.lists(st.sampled_from(KEYS), max_size=3, unique=True),
        st.sampled_from(ZONES),
        st.dates(date(2025, 10, 15), date(2026, 1, 15)),
        st.integers(0, 90),
        st.sampled_from([{}, {"team": "web"}, {"model": "x"}]),
    )
    def check(keys, zone, first, days, only):
        expected, last = Counter(), first + timedelta(days=days)
        for row in rows:
            day = row["booked_at"].astimezone(ZoneInfo(zone)).date()
            times = {"day": str(day), "week": str(day - timedelta(days=day.weekday())), "month": f"{day:%Y-%m}"}
            if first <= day <= last and only.items() <= row.items():
                expected[tuple((row | times)[key] for key in keys)] += row["cost_usd"]
        report = usage(service, by=keys, tz=zone, to=str(last), **{"from": str(first)}, **only)
        lines = report["items"]
        assert {tuple(line[key] for key in keys): Decimal(line["cost_usd"]) for line in lines} == expected
        total = Decimal(report["total"]["cost_usd"])
        assert total == expected.total()
        assert sum(Decimal(line["rounded_usd"]) for line in lines) == total.quantize(CENT, ROUND_HALF_UP)
        assert all(abs(Decimal(line["rounded_usd"]) - Decimal(line["cost_usd"])) < CENT for line in lines)

    check()


def test_cost_per_plan_counts_failures_and_unknown_spend_stands_apart(service):
    service.run(read(breaks="drop"), read(), advised_submit(), tags={"app": "a"}, ticket={"key": "SHOP-1"})
    service.run(read(), Reply([], "refusal", category="cyber"))
    (cost, unknown) = service.sql("SELECT sum(cost_usd), sum(unknown_usd) FROM runs")[0]
    assert unknown > 0
    for by in ("team", "repo", "ticket", "batch", "run", "entry", "role,outcome", "tag:app"):
        total = usage(service, by=by, period="this month")["total"]
        assert (Decimal(total["cost_usd"]), Decimal(total["unknown_usd"]), total["plans"]) == (cost, unknown, 1)
        assert Decimal(total["cost_per_plan_usd"]) == round(cost, 6)
    assert [line["tag:app"] for line in usage(service, by="tag:app")["items"]] == ["a", None]
    assert usage(service, tag="app=")["total"]["plans"] == 0
    advisor = usage(service, role="advisor")["total"]
    assert advisor["cost_per_plan_usd"] is None
    assert usage(service)["total"]["advisor_share"] == round(float(Decimal(advisor["cost_usd"]) / cost), 4)


def test_the_saving_from_caching_is_net_of_what_writing_the_cache_cost(service):
    run = service.run(profile="solo")
    uncached = Decimal(0)
    for row in service.show(run["id"], "/usage")["items"]:
        prompt = sum(row[name] for name in row["rates"] if name not in ("output_tokens", "web_searches"))
        uncached += prompt * Decimal(row["rates"]["input_tokens"])
        uncached += row["output_tokens"] * Decimal(row["rates"]["output_tokens"])
    assert Decimal(usage(service)["total"]["cache_saved_usd"]) == uncached / 10**6 - Decimal(run["cost_usd"])


def test_the_cost_centre_is_frozen_at_submission(service):
    for centre in ("CC-1", "CC-2"):
        service.call("PATCH", "/v1/teams/platform", {"cost_centre": centre})
        service.submit()
    service.drain()
    lines = usage(service, by="cost centre")["items"]
    assert [(line["cost_centre"], line["plans"]) for line in lines] == [("CC-1", 1), ("CC-2", 1)]


def test_a_member_sees_only_their_teams_spend(service):
    service.run()
    outsider = service.client("member", "web")
    for query in ({"by": "team"}, {"by": "run", "team": "platform"}):
        assert outsider.get("/v1/reports/usage", params=query).json()["items"] == []
    assert len(outsider.get("/v1/reports/usage", params={"format": "focus"}).text.splitlines()) == 1
    assert [line["team"] for line in outsider.get("/v1/reports/budgets").json()["items"]] == ["web"]


def test_the_month_is_projected_against_its_budget(service):
    service.call("PATCH", "/v1/teams/platform", {"monthly_budget_usd": 100})
    cost = Decimal(service.run()["cost_usd"])
    (line,) = service.call("GET", "/v1/reports/budgets")["items"]
    now = datetime.now(UTC)
    assert (line["budget_usd"], Decimal(line["cost_usd"])) == ("100", cost)
    assert cost * 28 / now.day - CENT <= Decimal(line["projected_usd"]) <= cost * 31 / max(now.day - 1, 1) + CENT
