"""How long each page of the console takes with a million runs stored.

uv run python -m benchmarks.console [RUNS]
"""

import os
import re
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from html import unescape

import httpx2
import psutil

from benchmarks.fleet import Fleet, report

TEAMS, REPOS, BATCH, QUEUED, PAUSED, WITH_PLANS = 20, 200, 1000, 10_000, 1000, 20_000
VERBS = "Add,Fix,Remove,Speed up,Document,Validate,Retry,Cache"
THINGS = "rate limits,exports,webhooks,invoices,search filters,sessions,refunds,audit logs,uploads,coupons,taxes"
PLACES = "the API,checkout,the admin pages,the mobile app,billing,the scheduler,onboarding"
# A year of runs, oldest first. Every fifth thousand is a batch, and the lower a team's number the more it plans.
RUNS = f"""
    INSERT INTO runs (id, team_id, key_id, requested_by, batch_id, repo_id, priority, title, request, ticket, tags,
                      profile, model, setup_sha256, commit, status, reason_code, reason, due_at, minimum_usd,
                      expected_usd, budget_usd, cost_usd, turns, plan_version, transcript_expired, created_at,
                      started_at, finished_at)
    SELECT gen_random_uuid(), teams[team], key_id, requested_by, batch,
           repos[team + {TEAMS} * (n / 7 % {REPOS // TEAMS})], 0, made.title, made.title,
           json_build_object('key', 'SHOP-' || n), '{{{{}}}}',
           (ARRAY['advised', 'thrifty', 'deep'])[1 + n % 3],
           (ARRAY['claude-sonnet-5-5', 'claude-haiku-5-5', 'claude-fable-5-1'])[1 + n % 3], setup_sha256,
           CASE WHEN is_over THEN commit END, state,
           CASE state WHEN 'paused' THEN 'team_budget' END, CASE state WHEN 'paused' THEN 'Its budget is gone.' END,
           CASE state WHEN 'queued' THEN moment END, 1, 1, 5, CASE WHEN is_over THEN 0.05 + n % 97 / 500.0 ELSE 0 END,
           4, CASE WHEN state = 'succeeded' AND age < {WITH_PLANS} THEN 1 END, true, moment,
           CASE WHEN is_over THEN moment END, CASE WHEN is_over THEN moment + interval '50 s' END
    FROM (SELECT * FROM runs ORDER BY created_at DESC LIMIT 1) first,
         (SELECT array_agg(id ORDER BY created_at) AS teams FROM teams) teams,
         (SELECT array_agg(id ORDER BY created_at) AS repos FROM repos) repos,
         generate_series(1, {{runs}}) n,
         LATERAL (SELECT {{runs}} - n AS age, n / {BATCH} % 5 = 1 AS is_batched) place,
         LATERAL (SELECT
             now() - interval '1 hour' - age::float8 / {{runs}} * interval '365 days' AS moment,
             1 + floor({TEAMS} * (hashint4(CASE WHEN is_batched THEN n / {BATCH} ELSE n END) / 2.2e9::float8) ^ 2)::int
                 AS team,
             CASE WHEN is_batched THEN md5((n / {BATCH})::text)::uuid END AS batch,
             (string_to_array('{VERBS}', ','))[1 + abs(hashint4(n + 1) % 8)] || ' '
                 || (string_to_array('{THINGS}', ','))[1 + abs(hashint4(-n) % 11)] || ' in '
                 || (string_to_array('{PLACES}', ','))[1 + n % 7] || ' for client' || n % 5003 AS title,
             CASE WHEN age < {{runs}} / {1_000_000 // QUEUED} THEN 'queued'
                  WHEN n % {1_000_000 // PAUSED} = 1 THEN 'paused'
                  WHEN n % 31 = 0 THEN 'failed' WHEN n % 211 = 0 THEN 'cancelled' ELSE 'succeeded' END AS state
             OFFSET 0) made,
         LATERAL (SELECT state NOT IN ('queued', 'paused') AS is_over) ended
"""
BATCHES = """
    INSERT INTO batches (id, team_id, lane, skipped, cost_usd, created_at)
    SELECT batch_id, team_id, 'live', '{}', sum(cost_usd), min(created_at)
    FROM runs WHERE transcript_expired AND batch_id IS NOT NULL GROUP BY 1, 2
"""
# An executor's row and an advisor's for each run that has ended.
LEDGER = """
    INSERT INTO ledger (attempt_id, iteration, type, sent_at, booked_at, team_id, run_id, profile, model, role, lane,
                        outcome, input_tokens, output_tokens, cache_read_input_tokens, cache_saved_usd, cost_usd)
    SELECT id, part, 'message', started_at, started_at, team_id, id, profile,
           CASE part WHEN 0 THEN model ELSE 'claude-opus-5-5' END, (ARRAY['executor', 'advisor'])[part + 1],
           CASE WHEN ticket::text LIKE '%7"}' THEN 'economy' ELSE 'live' END,
           CASE WHEN status = 'failed' AND part = 0 THEN 'wasted' ELSE 'useful' END,
           900, 2400, 30000, 0.03, cost_usd * (0.7 - 0.4 * part)
    FROM runs, LATERAL (VALUES (0), (1)) parts (part) WHERE transcript_expired AND started_at IS NOT NULL
"""
PLANS = """
    INSERT INTO plans (run_id, version, document, faults, excerpts, is_first_success, lane, anchors, created_at)
    SELECT id, 1, document, faults, excerpts, true, lane, anchors, finished_at
    FROM runs, (SELECT * FROM plans LIMIT 1) first WHERE transcript_expired AND plan_version = 1
"""
FILLED = "('runs'::regclass, 'ledger'::regclass, 'run_words'::regclass)"


def fill(fleet, runs):
    for number in range(1, TEAMS):
        fleet.call("POST", "/v1/teams", name=f"team-{number}", monthly_budget_usd=2000)
    for number in range(1, REPOS):
        fleet.call("POST", "/v1/repos", name=f"repo-{number}", source=str(fleet.folder / "shop"))
    # Only to fill faster: indexes are built afterwards, and the made-up ledger rows have no attempts.
    fleet.sql("ALTER SYSTEM SET max_wal_size = '8GB'")
    fleet.sql("SELECT pg_reload_conf()")
    keys = f"SELECT conrelid::regclass::text, conname FROM pg_constraint WHERE contype = 'f' AND conrelid IN {FILLED}"
    for table, name in fleet.sql(keys):
        fleet.sql(f"ALTER TABLE {table} DROP CONSTRAINT {name}")
    indexes = fleet.sql(
        "SELECT indexrelid::regclass::text, pg_get_indexdef(indexrelid) FROM pg_index "
        f"WHERE indrelid IN {FILLED} AND NOT indisprimary"
    )
    fleet.sql(f"DROP INDEX {', '.join(name for name, _ in indexes)}")
    fleet.sql(RUNS.format(runs=runs))
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(fleet.sql, [f"{LEDGER}; {PLANS}", BATCHES]))
        list(threads.map(fleet.sql, [definition for _, definition in indexes]))
        list(threads.map(fleet.sql, ["VACUUM ANALYZE runs", "VACUUM ANALYZE"]))
    fleet.sql("CHECKPOINT")


def signed_in(fleet, team, role):
    browser = fleet.enter_context(httpx2.Client(base_url=fleet.http.base_url, timeout=60))
    browser.post("/login", data={"key": fleet.call("POST", "/v1/keys", team=team, role=role)["key"]})
    return browser


def pages(fleet, run_id):
    admin, member = signed_in(fleet, "t", "admin"), signed_in(fleet, "team-9", "member")
    ((batch,),) = fleet.sql("SELECT batch_id FROM runs JOIN plans ON id = run_id GROUP BY 1 ORDER BY 1 LIMIT 1")
    older = unescape(re.search(r'rel="next" href="(.+?)"', admin.get("/runs?until=" + day(300)).text)[1])
    shared = {
        "new plan": "/",
        "runs": "/runs",
        "runs: paused": "/runs?status=paused",
        "runs: a status that none has": "/runs?status=refused",
        "runs: a repository's failures": "/runs?repo=repo-29&status=failed",
        "search: a common word": "/runs?q=checkout",
        "search: three words": "/runs?q=retry+refunds+billing",
        "search: a rare word": "/runs?q=client77",
        "search: a ticket": "/runs?q=SHOP-4242",
        "search: no match": "/runs?q=zebra",
        "search: a common word, cancelled": "/runs?q=checkout&status=cancelled",
        "runs behind a day's bar": f"/runs?spent_since={day(20)}&spent_until={day(20)}&model=claude-opus-5-5",
        "runs behind wasted spend": f"/runs?spent_since={day(29)}&spent_until={day(0)}&outcome=wasted",
        "batches": "/batches",
        "upload": "/batches/upload",
        **{f"spend by {by}, 30 days": f"/spend?by={by}" for by in ("team", "repo", "model")},
        **{f"spend by {by}, a year": f"/spend?by={by}&period=last+365+days" for by in ("team", "repo", "model")},
        "budgets": "/spend/budgets",
        "status": "/status",
    }
    for name, path in shared.items():
        yield name, path, (admin, member)
    for name, path in {
        "a plan": f"/runs/{run_id}",
        "runs: a page 300 days back": older,
        "a batch of 1,000": f"/batches/{batch}",
        "its overlaps": f"/batches/{batch}/summary",
        "statements": "/spend/months",
    }.items():
        yield name, path, (admin,)


def day(ago):
    return str(datetime.now(UTC).date() - timedelta(days=ago))


def server_seconds(fleet):
    postgres = psutil.Process(fleet.postgres.handle.pid)
    processes = [psutil.Process(fleet.api.handle.pid), postgres, *postgres.children()]
    return sum(sum(process.cpu_times()[:4]) for process in processes)


def timed(fleet, browser, path, times=11):
    """The median time to the last byte, and the servers' mean CPU time, which a busy machine changes less."""
    browser.get(path).raise_for_status()
    seconds, cpu = [], server_seconds(fleet)
    for _ in range(times):
        began = time.monotonic()
        browser.get(path).raise_for_status()
        seconds.append(time.monotonic() - began)
    return f"{statistics.median(seconds) * 1000:4.0f} ms ({(server_seconds(fleet) - cpu) / times * 1000:3.0f} CPU)"


def measure(runs):
    with Fleet() as fleet:
        run_id = fleet.submit()
        fleet.await_idle(60)
        fleet.workers[0].stop()
        began = time.monotonic()
        fill(fleet, runs)
        figures = {"filling": f"{time.monotonic() - began:.0f} s", "": "an admin           a member"}
        for name, path, browsers in pages(fleet, run_id):
            figures[name] = "  ".join(timed(fleet, browser, path) for browser in browsers)
        return {**figures, "load average": f"{os.getloadavg()[0]:.1f} on {os.cpu_count()} cores"}


if __name__ == "__main__":
    report(measure(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000))
