"""Any order of turns, faults, lost leases and people's commands keeps the promises."""

import threading
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from uuid import uuid4

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from planyard.simulator import Fault, Simulator
from tests.harness import Service, wait_for
from tests.runs.test_leases import expire

FAULTS = [Fault(529), Fault(429, retry_after=0), Fault(401), Fault(400)]
TWISTS = [
    {},
    {},
    {},
    {"breaks": "drop"},
    {"breaks": "error"},
    {"stop_reason": "max_tokens"},
    {"stop_reason": "refusal"},
]


def test_the_run_lifecycle(servers, project, tmp_path):
    class Lifecycle(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.stack, self.simulator = ExitStack(), Simulator()
            self.stack.callback(self.simulator.close)
            self.service = Service(self.stack, servers, self.simulator, tmp_path / uuid4().hex, max_attempts=2)
            self.service.add_repo("shop", project)
            self.ids, self.in_flight, self.transcript, self.ended = [], [], set(), {}

        @initialize(budget=st.sampled_from(["1", "2", "50"]))
        def submit_a_batch(self, budget):
            items = [{"repo": "shop", "request": "Change the api", "budget_usd": cap} for cap in ("0.5", "5")]
            self.batch = self.service.call("POST", "/v1/batches", {"items": items, "budget_usd": budget})["id"]
            self.ids = [run["id"] for run in self.service.call("GET", "/v1/runs")["items"]]

        @rule(step=st.sampled_from(TWISTS + FAULTS), slow=st.booleans())
        def start_a_turn(self, step, slow):
            gate, arrived = threading.Event(), threading.Event()

            def answer(request):
                arrived.set()
                planned = self.simulator.behaviour(request)
                return step if isinstance(step, Fault) else replace(planned, gate=gate, **step)

            self.skip_waits()
            self.simulator.script.append(answer)
            turn = self.service.in_background(self.service.driver.take_turn)
            wait_for(lambda: turn.done() or (arrived.is_set() and self.simulator.exchanges[-1].message))
            self.simulator.script.clear()
            self.in_flight.append((gate, turn))
            if not slow:
                self.finish_a_turn(-1)

        @precondition(lambda self: self.in_flight)
        @rule(which=st.sampled_from([0, -1]))
        def finish_a_turn(self, which):
            gate, turn = self.in_flight.pop(which)
            gate.set()
            turn.result(30)

        @precondition(lambda self: self.in_flight)
        @rule()
        def lose_the_leases(self):
            expire(self.service)

        @rule(which=st.sampled_from([0, 1]), command=st.sampled_from(["cancel", "retry"]))
        def command(self, which, command):
            assert self.service.api.post(f"/v1/runs/{self.ids[which]}/{command}").status_code in (200, 409)

        def skip_waits(self):
            self.service.sql("UPDATE runs SET due_at = now() WHERE due_at > now()")
            self.service.sql("UPDATE provider_holds SET until = now(); UPDATE batches SET admit_after = NULL")

        @invariant()
        def books_balance_and_caps_hold(self):
            self.service.check_books()
            for table in ("runs", "batches"):
                assert not self.service.sql(
                    f"SELECT id FROM {table} WHERE cost_usd + unknown_usd + held_usd > budget_usd"
                )

        @invariant()
        def transcripts_only_grow_and_each_turn_commits_once(self):
            now = set(self.service.sql("SELECT run_id, seq, message::text FROM transcript_entries"))
            assert self.transcript <= now
            self.transcript = now
            useful = Counter(self.service.sql("SELECT run_id, turn FROM attempts WHERE outcome = 'useful'"))
            assert set(useful.values()) <= {1}

        @invariant()
        def no_request_is_malformed_and_no_fault_is_ours(self):
            assert all(exchange.fault in (None, *FAULTS) for exchange in self.simulator.exchanges)
            assert not self.service.sql("SELECT id FROM runs WHERE reason_code = 'internal_error'")

        @invariant()
        def success_and_refusal_are_final(self):
            statuses = dict(self.service.sql("SELECT id, status FROM runs"))
            assert self.ended.items() <= statuses.items()
            self.ended = {run: status for run, status in statuses.items() if status in ("succeeded", "refused")}

        def teardown(self):
            with self.stack:
                while self.in_flight:
                    self.finish_a_turn(0)
                self.skip_waits()
                assert {self.service.finish(run_id)["held_usd"] for run_id in self.ids} <= {"0"}
                self.service.check_books()

    run_state_machine_as_test(Lifecycle, settings=settings(max_examples=15, stateful_step_count=25))
