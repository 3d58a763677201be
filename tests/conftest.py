import os
import socket
import threading
from contextlib import ExitStack
from uuid import uuid4

import pytest
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings

from planyard import db, schema
from planyard.embedded.stack import Stack
from planyard.home import Home
from planyard.settings import Settings
from planyard.simulator import Simulator
from tests.harness import PROJECT, Service, make_repo, remove_home

hypothesis_settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
hypothesis_settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_environment(tmp_path_factory):
    """No test may find the developer's keys, home or git settings."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("ANTHROPIC_", "PLANYARD_", "AWS_", "GIT_CONFIG")):
                patch.delenv(name)
        patch.setenv("PLANYARD_HOME", str(tmp_path_factory.mktemp("unused-home")))
        patch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield


class Servers:
    def __init__(self, settings):
        self.redis_url = settings.redis_url
        self._template = db.database_url(settings)
        schema.migrate(settings)
        self._engine = db.connect(self._template.set(database="postgres"))
        self._databases = []
        # Each test copies a database, and none of them pulls the plug.
        self.sql("ALTER SYSTEM SET fsync = off")
        self.sql("SELECT pg_reload_conf()")

    def sql(self, statement):
        with self._engine.connect() as connection:
            connection.execution_options(isolation_level="AUTOCOMMIT").exec_driver_sql(statement)

    def new_database(self, migrated=True):
        name = f"test_{uuid4().hex[:12]}"
        self.sql(f"CREATE DATABASE {name} TEMPLATE {self._template.database if migrated else 'template0'}")
        self._databases.append(name)
        return self._template.set(database=name).render_as_string()

    def drop_databases(self):
        """Hundreds would take half a minute to remove at the end. The latest stay, for turns that are still ending."""
        while len(self._databases) > 10:
            self.sql(f"DROP DATABASE IF EXISTS {self._databases.pop(0)} WITH (FORCE)")


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("servers"))
    with Stack(Settings(home=home)) as stack:
        yield Servers(stack.start_servers())
    remove_home(home)


@pytest.fixture
def simulator():
    simulator = Simulator()
    yield simulator
    simulator.close()


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    """A small repository that tests only read."""
    return make_repo(tmp_path_factory.mktemp("project"), PROJECT)


@pytest.fixture
def start_service(servers, simulator, project, tmp_path):
    """Starts an API and a turn driver, on a database of their own, with the repository `shop`."""
    with ExitStack() as stack:
        stack.callback(servers.drop_databases)

        def start(**settings):
            service = Service(stack, servers, simulator, tmp_path / f"home-{uuid4().hex[:6]}", **settings)
            service.add_repo("shop", project)
            return service

        yield start


@pytest.fixture
def service(start_service):
    return start_service()


@pytest.fixture
def gate():
    """Holds a simulated response open until it is set."""
    gate = threading.Event()
    yield gate
    gate.set()


@pytest.fixture
def closed_port():
    """Ours, and refusing every connection."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield unused.getsockname()[1]
