"""No Docker engine is needed: Compose reads the file, and its commands run as plain processes."""

import asyncio
import json
import shutil
import stat
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx2
import pytest
import rattler

from tests.harness import free_port, wait_for

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def compose_program(pytestconfig):
    prefix = pytestconfig.cache.mkdir("compose")

    async def install():
        virtual = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], ["docker-compose=5"], virtual_packages=virtual)
        await rattler.install(records, prefix, show_progress=False)

    if not (prefix / "bin" / "docker-compose").exists():
        asyncio.run(install())
    return prefix / "bin" / "docker-compose"


def test_from_empty_databases_to_a_first_plan(terminal, compose_program, servers, simulator, project, tmp_path):
    def config():
        command = [compose_program, "config", "--format", "json"]
        return subprocess.run(command, cwd=terminal.folder, capture_output=True, text=True)

    shutil.copy(ROOT / "docker-compose.yml", terminal.folder)
    (env_file := terminal.folder / ".env").write_text("")
    assert "planyard init --compose" in config().stderr
    terminal.run("init", "--compose")
    secrets = env_file.read_text()
    terminal.run("init", "--compose")
    assert (env_file.read_text(), stat.S_IMODE(env_file.stat().st_mode)) == (secrets, 0o600)

    services = json.loads(config().stdout)["services"]
    published = [(name, port["host_ip"]) for name, service in services.items() for port in service.get("ports", ())]
    assert published == [("api", "127.0.0.1")]
    assert {name for name, service in services.items() if "healthcheck" not in service} == {"migrate"}
    assert services["postgres"]["environment"]["POSTGRES_PASSWORD"] in secrets

    port, alive = str(free_port()), str(tmp_path / "alive")
    outside_a_container = {"0.0.0.0": "127.0.0.1", "8000": port, "/tmp/planyard-alive": alive}

    def localised(words):
        for inside, outside in outside_a_container.items():
            words = [word.replace(inside, outside) for word in words]
        return words[1:]

    terminal.env.update(
        PLANYARD_SECRET_KEY=services["api"]["environment"]["PLANYARD_SECRET_KEY"],
        PLANYARD_DATABASE_URL=servers.new_database(migrated=False),
        PLANYARD_REDIS_URL=servers.redis_url,
    )
    terminal.run(*localised(services["migrate"]["command"]))
    api, *workers = (terminal.start(*localised(services[name]["command"])) for name in ("api", "worker", "worker"))
    key = terminal.run("keys", "create", "--team", "ops", "--role", "admin").strip()

    def api_is_up():
        with suppress(httpx2.TransportError):
            return httpx2.get(f"http://127.0.0.1:{port}/readyz", verify=False).json()["workers"] == 2

    wait_for(api_is_up, 60)
    subprocess.run(localised(services["api"]["healthcheck"]["test"]), check=True)
    subprocess.run(*localised(services["worker"]["healthcheck"]["test"]), shell=True, check=True)
    remote = {"PLANYARD_URL": f"http://127.0.0.1:{port}", "PLANYARD_API_KEY": key}
    terminal.run("repos", "add", "shop", f"file://{project}", **remote)
    run = json.loads(terminal.run("plan", "shop", "CONFIDENTIAL api change", "--json", **remote))

    logs = ""
    for process in (api, *workers):
        process.terminate()
        logs += process.communicate()[1]
    lines = [json.loads(line) for line in logs.splitlines()]
    settled = {line["request_id"] for line in lines if line.get("run_id") == run["id"]}
    assert settled == {exchange.request_id for exchange in simulator.exchanges}
    assert not [leak for leak in (key, "CONFIDENTIAL", "handler_") if leak in logs]
    assert [worker.returncode for worker in workers] == [0, 0]
