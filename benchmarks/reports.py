"""Reports over a synthetic ledger, through the API.

uv run python -m benchmarks.reports [ROWS]
"""

import statistics
import sys
import time
from decimal import Decimal

import psycopg

from benchmarks.fleet import Fleet, peak_memory, report

# A year of 20 teams, 4 models, 3 profiles, both lanes and two outcomes, in time order as a real ledger is.
FILL = """
    INSERT INTO ledger (attempt_id, iteration, type, sent_at, booked_at, team_id, run_id, cost_centre, profile, model,
                        role, lane, outcome, input_tokens, output_tokens, cache_read_input_tokens, cost_usd, rates)
    SELECT attempts.id, n + 10, 'message', moment, moment, teams[team], run_id, 'CC-' || team, 'profile-' || n %% 3,
           'model-' || n %% 4, CASE n %% 4 WHEN 0 THEN 'advisor' ELSE 'executor' END,
           CASE WHEN n %% 7 < 2 THEN 'economy' ELSE 'live' END, CASE WHEN n %% 53 = 0 THEN 'wasted' ELSE 'useful' END,
           n %% 900, n %% 700, n %% 30000, (n %% 900 * 2 + n %% 700 * 10 + n %% 30000 * 0.2) / 1000000.0,
           '{"input_tokens": "2", "output_tokens": "10", "cache_read_input_tokens": "0.2"}'
    FROM (SELECT * FROM attempts LIMIT 1) attempts, (SELECT array_agg(id) AS teams FROM teams) teams,
         generate_series(%(first)s::int, %(last)s::int) n,
         LATERAL (SELECT timestamptz '2026-01-01Z' + n::float8 / %(rows)s * interval '365 days' AS moment,
                         1 + abs(hashint4(n / 8) %% 20) AS team) chosen
"""
PLAIN_SUM = "SELECT sum(cost_usd) FROM ledger WHERE booked_at >= %s AND booked_at < %s"
STEP = 250_000


def fill(fleet, database, rows):
    fleet.submit("Change the api")
    fleet.await_idle(60)
    for number in range(19):
        fleet.call("POST", "/v1/teams", name=f"team-{number}")
    # Every row points at the one real attempt, so checking that would only slow the filling.
    database.execute("ALTER TABLE ledger DROP CONSTRAINT ledger_attempt_id_fkey")
    for first in range(0, rows, STEP):
        database.execute(FILL, {"first": first, "last": min(first + STEP, rows) - 1, "rows": rows})
    database.execute("VACUUM ANALYZE")


def measure(rows):
    with Fleet() as fleet, psycopg.connect(fleet.database_url, autocommit=True) as database:
        fill(fleet, database, rows)
        for query in (
            {"period": "2026-06", "by": "team,model"},
            {"period": "2026", "by": "team,model"},
            {"period": "2026", "by": "month,team,model"},
            {"period": "2026-06", "by": "team,model", "tz": "America/New_York"},
            {"period": "2026", "by": "team,model", "tz": "America/New_York"},
            {"period": "2026-06", "by": "repo"},
        ):
            times = []
            for _ in range(5):
                began = time.monotonic()
                answer = fleet.http.get("/v1/reports/usage", params=query).raise_for_status().json()
                times.append(time.monotonic() - began)
            (plain,) = database.execute(PLAIN_SUM, (answer["start"], answer["end"])).fetchone()
            assert Decimal(answer["total"]["cost_usd"]) == plain
            yield " ".join(query.values()), f"{statistics.median(times) * 1000:.0f} ms, equal to a plain SUM"

        days = {"from": "2026-01-01", "to": "2026-02-06"}
        few_days = {"from": "2026-01-01", "to": "2026-01-13"}
        for query in (
            {"by": "entry", "format": "csv", **days},
            {"format": "focus", **few_days},
            {"by": "entry", "format": "xlsx", **days},
        ):
            began = time.monotonic()
            with fleet.http.stream("GET", "/v1/reports/usage", params=query, timeout=1800) as response:
                lines = sum(chunk.count(b"\n") for chunk in response.raise_for_status().iter_bytes())
            size = "the same rows" if query["format"] == "xlsx" else f"{lines - 1:,} rows"
            seconds, peak = time.monotonic() - began, peak_memory(fleet.api) >> 20
            yield f"export {query['format']}", f"{size} in {seconds:.0f} s; the API process peaked at {peak} MB"


if __name__ == "__main__":
    for name, figure in measure(int(sys.argv[1]) if len(sys.argv) > 1 else 10_000_000):
        report({name: figure})
