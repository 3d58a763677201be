"""A turn's statements bypass the ORM, and must do what it would, at a cost that the table's size does not change."""

from decimal import Decimal
from uuid import UUID, uuid4

import pytest
from sqlalchemy import text
from sqlalchemy.orm import Session

from models.conversation import Entry
from models.tables import Event, Run
from planyard import events
from planyard.db.direct import write_changes
from planyard.runs.claim import Appetite, claim_run, count_due
from planyard.runs.lifecycle import load_entries, lock_run, schedule, store_entries

AWKWARD = '\'); DROP TABLE runs; -- $1 %s %(name)s \\ "é"'
COPIES = """
    INSERT INTO runs SELECT (json_populate_record(runs, json_build_object(
        'id', gen_random_uuid(), 'status', CASE WHEN n % 3 = 0 THEN 'queued' ELSE 'succeeded' END,
        'due_at', CASE WHEN n % 3 = 0 THEN now() END, 'started_at', CASE WHEN n % 3 > 0 THEN now() END,
        'finished_at', CASE WHEN n % 3 > 0 THEN now() END
    ))).* FROM runs, generate_series(1, 12000) n
"""
ROWS_READ = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 'runs'"


@pytest.mark.parametrize("write", [write_changes, Session.flush])
def test_one_statement_stores_what_a_flush_would(service, write):
    run_id = UUID(service.submit())
    entries = [Entry("results", {"z": f"\0{AWKWARD}", "a": [1.5, None]}), Entry("retry", None, {})]
    with service.runtime.transaction() as session:
        run = lock_run(session, run_id)
        assert lock_run(session, run_id) is run is session.get(Run, run_id)
        run.cost_usd, run.ticket, run.feedback = Decimal("0.123456789012345678"), None, AWKWARD
        store_entries(session, run, entries)
        events.record(session, run, "progress", text=AWKWARD)
        schedule(session, run, "waiting", "code", AWKWARD, delay=3600.5)
        write(session)
    with service.runtime.transaction() as session:
        run = session.get_one(Run, run_id)
        assert (run.cost_usd, run.feedback, run.reason) == (Decimal("0.123456789012345678"), AWKWARD, AWKWARD)
        assert (stored := load_entries(session, run_id)) == entries
        assert list(stored[0].message) == ["z", "a"]
        event = session.get_one(Event, (run_id, 1))
        assert (event.data, (run.due_at - event.created_at).total_seconds()) == ({"text": AWKWARD}, 3600.5)
    assert service.sql("SELECT count(*) FROM transcript_entries WHERE message IS NULL") == [(1,)]


def test_claiming_reads_a_few_rows_however_many_are_queued_or_stored(service):
    service.call("PATCH", "/v1/teams/platform", {"monthly_budget_usd": 1000})
    service.submit()
    service.sql(COPIES)
    service.sql("ANALYZE runs")
    appetite = Appetite("home", slots=10)
    with service.runtime.transaction() as session:
        before = session.scalar(text(ROWS_READ))
        # Enough for Postgres to move on from a plan for each call to one for all.
        for _ in range(15):
            assert count_due(session, appetite, 10) == 10
            assert claim_run(session, uuid4(), appetite)
            write_changes(session)
        assert session.scalar(text(ROWS_READ)) - before < 1000


def test_a_connection_that_was_cut_a_moment_ago_is_replaced(service, servers):
    ((backend,),) = service.sql("SELECT pg_backend_pid()")
    servers.sql(f"SELECT pg_terminate_backend({backend}, 5000)")
    assert service.sql("SELECT pg_backend_pid()") != [(backend,)]
