"""How much of one budget ends up in finished plans, when it cannot cover the batch.

uv run python -m benchmarks.shared_budget [--runs 200] [--budget 10] [--seed 1]
"""

import argparse
import random
from decimal import Decimal

from benchmarks.chaos import turn_of
from benchmarks.fleet import Fleet, report
from planyard.simulator import Reply
from planyard.simulator.planner import plan_like_a_model
from planyard.simulator.script import call
from tests.harness import PROJECT, make_repo

MODULE = "".join(
    f"def step_{n}(order):\n    return order.total * {n} + shipping(order.address)\n\n" for n in range(160)
)


def reading_up_to(most_turns, seed):
    """Each run reads for a number of extra turns, so that costs vary as real ones would."""

    def behaviour(request):
        title, turn = turn_of(request)
        extra = random.Random(f"{seed} {title}").randint(0, most_turns)
        if 2 < turn <= 2 + extra and request.messages[-1]["role"] == "user" and "tool_choice" not in request.body:
            return Reply([call("read_file", path=f"orders/m{(turn + n) % 10}.py") for n in range(2)])
        return plan_like_a_model(request)

    return behaviour


def run_batch(runs, budget, seed, most_turns):
    with Fleet() as fleet:
        fleet.forbid_overspending()
        fleet.simulator.behaviour, fleet.simulator.pace = reading_up_to(most_turns, seed), 0.005
        source = make_repo(fleet.folder / "orders", {**PROJECT, **{f"orders/m{n}.py": MODULE for n in range(10)}})
        fleet.call("POST", "/v1/repos", name="orders", source=str(source))
        items = [{"repo": "orders", "request": f"Change the api, number {n}"} for n in range(runs)]
        batch = fleet.call("POST", "/v1/batches", items=items, budget_usd=budget)
        fleet.await_idle(900)
        batch = fleet.call("GET", f"/v1/batches/{batch['id']}")
        ((in_plans,),) = fleet.sql("SELECT sum(cost_usd) FROM runs WHERE status = 'succeeded'")
        assert Decimal(batch["cost_usd"]) == fleet.simulator.bill
        return {
            "extra reading turns": f"0 to {most_turns}",
            "statuses": batch["counts"],
            "spent, USD": batch["cost_usd"],
            "in finished plans": f"{in_plans / Decimal(budget):.1%}",
            "stranded in unfinished runs": f"{(fleet.simulator.bill - in_plans) / Decimal(budget):.1%}",
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--budget", default="10")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    for most_turns in (0, 3, 7):
        report(run_batch(options.runs, options.budget, options.seed, most_turns))
        print()
