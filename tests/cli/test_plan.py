import json
import signal
from decimal import Decimal

import httpx2
import psutil
import pytest

from tests.harness import free_port, read, wait_for

REQUEST = "Add rate limiting to the API"


def test_two_plans_at_once_print_plan_and_cost_and_leave_nothing_running(terminal, simulator, project):
    readable, as_json = terminal.start("plan", ".", REQUEST), terminal.start("plan", f"file://{project}", "-", "--json")
    run = json.loads(as_json.communicate(REQUEST)[0])
    output, progress = readable.communicate()
    assert (readable.returncode, as_json.returncode) == (0, 0), progress
    assert "**modify** `limits.py`" in output
    assert "RATE = 1" in output
    assert "claude-opus-5-5" in output
    assert "> advice from claude-opus-5-5" in progress
    assert Decimal(output.rpartition("Total: $")[2]) + Decimal(run["cost_usd"]) == simulator.bill
    wait_for(lambda: terminal.processes() == [], 10)


def test_simulate_needs_no_key_keeps_its_own_database_and_matches_its_bill(terminal, simulator):
    run = json.loads(terminal.run("plan", ".", REQUEST, "--simulate", "--json", ANTHROPIC_API_KEY=""))
    bill = (terminal.home.path / "logs" / "simulator-bill.jsonl").read_text().splitlines()
    assert (run["simulated"], simulator.exchanges) == (True, [])
    assert Decimal(run["cost_usd"]) == sum(Decimal(json.loads(line)["cost_usd"]) for line in bill)
    assert json.loads(terminal.run("runs", "list", "--json"))["items"] == []


@pytest.mark.parametrize(("key", "says"), [("", "No Anthropic API key"), ("wrong", "was rejected")])
def test_a_missing_or_rejected_key_is_reported_before_anything_starts(terminal, key, says):
    terminal.run("plan", ".", REQUEST, code=1, ANTHROPIC_API_KEY=key)
    assert all(part in terminal.stderr for part in (says, str(terminal.home.env_file), "--simulate"))
    assert not (terminal.home.path / "logs").exists()


def test_ctrl_c_cancels_the_run_and_leaves_no_process(terminal, simulator, gate):
    simulator.script.append(read(gate=gate))
    plan = terminal.start("plan", ".", REQUEST)
    wait_for(lambda: simulator.exchanges, 60)
    assert len(terminal.processes()) >= 4
    plan.send_signal(signal.SIGINT)
    plan.send_signal(signal.SIGINT)
    assert "Cancelled" in plan.communicate()[1]
    assert (plan.returncode, terminal.processes()) == (130, [])

    (run,) = json.loads(terminal.run("runs", "list", "--json"))["items"]
    assert (run["status"], run["held_usd"], len(simulator.exchanges)) == ("cancelled", "0", 1)
    assert "unknown: up to $" in terminal.run("runs", "retry", run["id"])
    assert terminal.stderr.endswith("succeeded\n")


def test_up_serves_on_loopback_restarts_a_killed_worker_and_stops_even_when_killed(terminal, project):
    port = free_port()
    up = terminal.start("up", "--port", port, "--simulate")
    assert f"http://127.0.0.1:{port}" in up.stderr.readline()
    family = psutil.Process(up.pid).children(recursive=True)
    listening = [c.laddr for p in family for c in p.net_connections("inet") if c.status == psutil.CONN_LISTEN]
    assert {address.ip for address in listening} == {"127.0.0.1"}
    (worker,) = [process for process in family if "workers" in process.cmdline()]
    worker.kill()

    key = terminal.run("keys", "create", "--team", "web", "--role", "member")
    terminal.run("repos", "add", "shop", project, "--team", "web")
    with httpx2.Client(base_url=f"http://127.0.0.1:{port}", headers={"Authorization": f"Bearer {key[:-1]}"}) as http:
        run = http.post("/v1/runs", json={"repo": "shop", "request": REQUEST}).json()
        assert "succeeded" in http.get(f"/v1/runs/{run['id']}/events", timeout=60).text
    up.kill()
    wait_for(lambda: not terminal.processes())
