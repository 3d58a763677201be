"""Runs migrations on the connection that `planyard.schema.migrate` passes in."""

from contextlib import nullcontext

from alembic import context
from sqlalchemy import Engine

from models.tables import Base

given = context.config.attributes["connection"]

with given.begin() if isinstance(given, Engine) else nullcontext(given) as connection:
    # A migration that queues behind a long transaction would block every turn queued behind it.
    connection.exec_driver_sql("SET LOCAL lock_timeout = '10s'")
    context.configure(connection=connection, target_metadata=Base.metadata, compare_server_default=True)
    context.run_migrations()
