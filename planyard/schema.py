"""Creating, migrating and checking the database."""

import time
from contextlib import suppress
from importlib.resources import files

import psycopg.errors
from sqlalchemy import URL, Connection, Engine, func, select, text
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.exc import DBAPIError, IntegrityError, OperationalError
lazy from alembic.command import upgrade
lazy from alembic.config import Config  # slow to import, and most starts have nothing to migrate

from models.tables import Installation
from planyard.db import connect, database_url
from planyard.errors import Conflict, Unavailable
from planyard.settings import Settings

_MIGRATION_LOCK = 0x706C616E
_STARTUP_SECONDS = 30


def alembic_config() -> Config:
    config = Config()
    config.set_main_option("script_location", str(files("migrations")).replace("%", "%%"))
    return config


def head_revision() -> str:
    return max(file.name[:4] for file in files("migrations.versions").iterdir() if file.name[0].isdigit())


def migrate(settings: Settings) -> None:
    """Create the database if it is missing, bring it up to date, and stamp it with this mode."""
    url = database_url(settings)
    engine = connect(url)
    try:
        try:
            engine.connect().close()
        except OperationalError as error:
            _create_database(url, error)
        with engine.begin() as connection:
            connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            if _revision(connection) < head_revision():
                config = alembic_config()
                config.attributes["connection"] = connection
                upgrade(config, "head")
            stamp = insert(Installation).values(id=1, simulated=settings.simulate)
            connection.execute(stamp.on_conflict_do_nothing())
            check_schema(connection, settings)
    finally:
        engine.dispose()


def check_schema(connection: Connection, settings: Settings) -> None:
    """A newer schema passes, so that old processes keep working while a fleet is upgraded."""
    if _revision(connection) < head_revision():
        raise Unavailable("The database is not migrated to this release. Run `planyard migrate`.")
    stamp = connection.scalar(select(Installation.simulated))
    if stamp != settings.simulate:
        theirs, ours = ("simulated", "real") if stamp else ("real", "simulated")
        raise Conflict(f"This database is stamped as {theirs}, so a {ours} process may not use it.")


def await_schema(engine: Engine, settings: Settings) -> None:
    """Processes start together, so the database may not be up or migrated just yet."""
    deadline = time.monotonic() + _STARTUP_SECONDS
    while True:
        try:
            with engine.connect() as connection:
                return check_schema(connection, settings)
        except (OperationalError, Unavailable) as error:
            if time.monotonic() > deadline:
                raise _unreachable(error) if isinstance(error, OperationalError) else error from None
        time.sleep(0.1)


def _unreachable(error: DBAPIError) -> Unavailable:
    cause = str(error.orig).strip().splitlines()[0]
    return Unavailable(f"Cannot reach Postgres: {cause}. Check PLANYARD_DATABASE_URL.")


def _revision(connection: Connection) -> str:
    if connection.scalar(select(func.to_regclass("alembic_version"))) is None:
        return ""
    return str(connection.scalar(text("SELECT version_num FROM alembic_version")) or "")


def _create_database(url: URL, connect_error: OperationalError) -> None:
    server = connect(url.set(database="postgres"))
    name = server.dialect.identifier_preparer.quote_identifier(url.database or "")
    try:
        # The integrity error is another process creating it at the same moment.
        with server.connect() as connection, suppress(IntegrityError):
            connection.execution_options(isolation_level="AUTOCOMMIT").exec_driver_sql(
                f"CREATE DATABASE {name} ENCODING 'UTF8' TEMPLATE template0"
            )
    except DBAPIError as error:
        if isinstance(error.orig, psycopg.errors.InsufficientPrivilege):
            raise Unavailable(f"Cannot open or create the database {name}. Ask for it to be made.") from None
        if not isinstance(error.orig, psycopg.errors.DuplicateDatabase):
            raise _unreachable(connect_error) from None
    finally:
        server.dispose()
