import json

import pytest
from alembic import command
from sqlalchemy import inspect
from sqlalchemy.exc import DBAPIError

from models.tables import Base
from planyard import db, schema
from planyard.errors import Conflict
from planyard.home import Home
from planyard.settings import Settings

# Alembic's comparison skips check constraints and the conditions of partial indexes.
DEFINITIONS = """
    SELECT pg_get_constraintdef(oid) FROM pg_constraint
    WHERE connamespace = 'public'::regnamespace AND conrelid::regclass::text <> 'alembic_version'
    UNION ALL SELECT indexdef FROM pg_indexes WHERE schemaname = 'public' AND tablename <> 'alembic_version'
    ORDER BY 1
"""


@pytest.fixture
def empty(servers, tmp_path):
    return Settings(home=Home(tmp_path), database_url=servers.new_database(migrated=False))


@pytest.fixture
def alembic_engine(empty):
    engine = db.connect(db.database_url(empty))
    yield engine
    engine.dispose()


def test_migrations_go_down_and_up_again_and_match_the_tables(alembic_engine):
    config = schema.alembic_config()
    config.attributes["connection"] = alembic_engine
    command.upgrade(config, "head")
    command.downgrade(config, "base")
    assert inspect(alembic_engine).get_table_names() == ["alembic_version"]
    command.upgrade(config, schema.head_revision())
    command.check(config)


def test_constraints_and_indexes_match_the_tables(service, alembic_engine):
    Base.metadata.create_all(alembic_engine)
    with alembic_engine.connect() as connection:
        assert connection.exec_driver_sql(DEFINITIONS).all() == service.sql(DEFINITIONS)


@pytest.mark.parametrize("change", ["UPDATE ledger SET cost_usd = 0", "DELETE FROM ledger", "TRUNCATE ledger"])
def test_the_database_refuses_to_change_the_ledger(service, change):
    service.run()
    with pytest.raises(DBAPIError, match="append-only"):
        service.sql(change)


def test_the_database_refuses_an_active_run_that_nobody_would_take(service):
    service.submit()
    with pytest.raises(DBAPIError, match="due_or_leased"):
        service.sql("UPDATE runs SET due_at = NULL")


def test_processes_that_start_together_create_and_migrate_once(service, empty):
    simulated = empty.model_copy(update={"simulate": True})
    for attempt in [service.in_background(lambda: schema.migrate(simulated)) for _ in range(3)]:
        attempt.result()
    engine = db.connect(db.database_url(simulated))
    with engine.connect() as connection:
        assert connection.exec_driver_sql("SELECT simulated FROM installation").all() == [(True,)]
    engine.dispose()


def test_a_real_process_refuses_a_simulated_database(empty):
    simulated = empty.model_copy(update={"simulate": True})
    schema.migrate(simulated)
    misdirected = empty.model_copy(update={"database_url": db.database_url(simulated).render_as_string()})
    engine = db.connect(db.database_url(misdirected))
    with pytest.raises(Conflict, match="stamped as simulated"):
        schema.await_schema(engine, misdirected)
    engine.dispose()


def test_what_the_first_release_stored_is_whole_after_an_upgrade_and_its_runs_go_on(service):
    finished, under_way = service.run(), service.submit()
    service.driver.take_turn()
    config = schema.alembic_config()
    config.attributes["connection"] = service.runtime.engine
    command.downgrade(config, "0002")
    tables = set(inspect(service.runtime.engine).get_table_names()) - {"alembic_version", "workers"}

    def stored():
        return {table: sorted(service.sql(f"SELECT to_jsonb(t)::text FROM {table} t")) for table in tables}

    before = stored()
    schema.migrate(service.settings)
    for table, rows in stored().items():
        assert len(rows) == len(before[table])
        kept = [json.loads(row) for (row,) in rows]
        assert all(any(json.loads(old).items() <= new.items() for new in kept) for (old,) in before[table]), table
    assert service.show(finished["id"]) == finished
    assert service.finish(under_way)["status"] == "succeeded"
    service.check_books()
