"""What the same reading and the same plan cost in Planyard and in a plain loop, by the simulator's bill.

uv run --with pip python -m benchmarks.cost CACHE_FOLDER [--batch 1000] [--economy 60]

It takes releases and their real tickets from ../shared/data/localize. docs/cost.md has the method.
"""

import argparse
import json
import re
import time
from collections import defaultdict
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import cycle, islice
from pathlib import Path

from benchmarks.fleet import Fleet
from benchmarks.locate import DATA, load_baseline, repository_of, tree_of
from planyard.agent.profiles import BUILT_IN
from planyard.simulator import API_KEY, Reply, Simulator
from planyard.simulator.cache import Prompt
from planyard.simulator.catalogue import charge
from planyard.simulator.planner import plan_like_a_model
from planyard.simulator.request import Request, blocks_in
from planyard.simulator.script import call, text
from planyard.simulator.server import Exchange

PROJECTS, MAIN_PROJECT, TICKETS_ALONE = ("flask", "pytest", "django"), "pytest", 7
TURN_SECONDS, SLOTS, EXTRA_ROUNDS = 30, 32, 4
CACHED = {"type": "ephemeral"}
# Whether each has a cache breakpoint after its file list.
PLAIN_LOOPS = {"plain loop": False, "plain loop, list cached": True}


@dataclass
class Bill:
    plans: int = 0
    input_usd: Decimal = Decimal(0)
    total_usd: Decimal = Decimal(0)
    repeated_tokens: int = 0
    repeated_and_read: int = 0


def bills_of(exchanges, group=lambda number: ""):
    """Input is repeated where it begins as an earlier request to the same model began, whatever the options."""
    bills, sent = defaultdict(Bill), set()
    for exchange in exchanges:
        request, usage = exchange.request, exchange.message["usage"]
        bill, model, passes = bills[group(number_of(request))], request.body["model"], usage.get("iterations", [usage])
        bill.plans += len(request.messages) == 1
        bill.total_usd += exchange.cost
        inputs = sum(charge(one.get("model", model), {**one, "output_tokens": 0}, False) for one in passes)
        bill.input_usd += inputs / (2 if request.in_batch else 1)
        prefixes = Prompt(Request({**request.body, "output_config": None, "tool_choice": None}, set())).prefixes
        repeated = max((prefix.tokens for prefix in prefixes if (model, prefix.digest) in sent), default=0)
        sent.update((model, prefix.digest) for prefix in prefixes)
        executor = next(one for one in passes if one.get("type") != "advisor_message")
        bill.repeated_tokens += repeated
        bill.repeated_and_read += min(repeated, executor["cache_read_input_tokens"])
    return bills


def bill_alone(exchanges):
    """Nothing counts as repeated between runs that are days apart."""
    runs = [bills_of(run)[""] for run in by_ticket(exchanges).values()]
    return Bill(*(sum(values) for values in zip(*(vars(run).values() for run in runs), strict=True)))


def ticket_of(request):
    return re.search(r"(?s)<request>\n.*\n</request>", blocks_in(request.messages[0])[-1]["text"])[0]


def number_of(request):
    return int(re.search(r"\(copy (\d+)\)\n</request>", ticket_of(request))[1])


def by_ticket(exchanges):
    runs = defaultdict(list)
    for exchange in exchanges:
        runs[number_of(exchange.request)].append(exchange)
    return runs


def plain_loop(exchanges, file_list, marks_file_list=False):
    """Each of these runs again, with the same instructions, tools, calls, results and plan, on a warm cache."""
    simulator = Simulator()
    simulator.close()
    simulator.cache.clock = lambda: 0
    listing = text(f"The repository's files:\n{file_list}") | ({"cache_control": CACHED} if marks_file_list else {})

    def send(body, betas, blocks):
        simulator.script.append(Reply(blocks))
        simulator.answer(exchange := Exchange(Request(body, betas), {"x-api-key": API_KEY}))
        return {"role": "assistant", "content": exchange.message["content"]}

    for *_, last in by_ticket(exchanges).values():
        original, betas = last.request.body, last.request.betas
        *tools, submit = original["tools"]
        body = {name: original[name] for name in ("model", "max_tokens", "thinking")}
        body |= {"tools": tools, "system": [text(original["system"][0]["text"]), listing], "cache_control": CACHED}
        messages = [{"role": "user", "content": ticket_of(last.request)}]
        for calls, results in zip(original["messages"][1::2], original["messages"][2::2], strict=True):
            messages = [*messages, send({**body, "messages": messages}, betas, calls["content"]), results]
        done = send({**body, "messages": messages}, betas, [text("I have read enough.")])
        messages = [*messages, done, {"role": "user", "content": "Now give the plan."}]
        schema = {"format": {"type": "json_schema", "schema": submit["input_schema"]}}
        *thought, plan = last.message["content"]
        send(
            {**body, "messages": messages, "output_config": schema}, betas, [*thought, text(json.dumps(plan["input"]))]
        )
    return simulator.exchanges


def uncached(exchanges):
    """The same exchanges from a provider batch, with every input token at the plain rate."""
    for exchange in exchanges:
        usage = {"input_tokens": Prompt(exchange.request).tokens, "cache_read_input_tokens": 0}
        usage["cache_creation"] = dict.fromkeys(exchange.message["usage"]["cache_creation"], 0)
        usage["output_tokens"] = exchange.message["usage"]["output_tokens"]
        yield replace(exchange, message={"usage": usage}, cost=charge(exchange.request.body["model"], usage, False) / 2)


def reading_more(request):
    """After the usual reading, more rounds that each take a page of two of the likely files."""
    likely = re.findall(r"(?m)^(\S+)", blocks_in(request.messages[0])[-1]["text"].rpartition("<likely_files>")[2])[3:-1]
    extra = len(request.messages) // 2 - 2
    if 0 <= extra < EXTRA_ROUNDS:
        return Reply([call("read_file", path=path) for path in likely[2 * extra :][:2]])
    return plan_like_a_model(request)


class Bench:
    def __init__(self, fleet, cache):
        self._fleet, self._simulator, self._hours = fleet, fleet.simulator, 0
        self._tickets, self._file_lists = {}, {}
        # As if every slot were always busy with a turn of 30 s, however quick this machine is.
        fleet.simulator.cache.clock = lambda: self._hours * 3600 + len(fleet.simulator.exchanges) * TURN_SECONDS / SLOTS
        baseline = load_baseline()
        for project in PROJECTS:
            cases = [case for case in baseline.load_cases(DATA / "dev.jsonl") if case.release.package == project]
            bare = repository_of(baseline.fetch(max(case.release for case in cases), cache))
            fleet.call("POST", "/v1/repos", name=project, source=str(bare))
            self._tickets[project] = [case.request for case in cases]
            self._file_lists[project] = "\n".join(tree_of(bare).under())

    def items(self, project, count, profiles=("solo",)):
        tickets = islice(zip(cycle(self._tickets[project]), cycle(profiles)), count)
        return [
            {"repo": project, "request": f"{ticket}\n(copy {number})", "profile": profile}
            for number, (ticket, profile) in enumerate(tickets)
        ]

    def planned(self, path, bodies):
        """The exchanges for these submissions, each of which starts on a cold cache."""
        first = len(self._simulator.exchanges)
        for body in bodies:
            self._hours += 24
            self._fleet.call("POST", path, **body)
            self._fleet.await_idle(900)
        assert self._fleet.sql("SELECT DISTINCT status FROM runs") == [("succeeded",)]
        assert self._fleet.sql("SELECT sum(cost_usd) FROM ledger") == [(self._simulator.bill,)]
        return self._simulator.exchanges[first:]

    def alone(self, project, profiles, behaviour=plan_like_a_model):
        self._simulator.behaviour, count = behaviour, min(TICKETS_ALONE, len(self._tickets[project]))
        runs = {name: self.planned("/v1/runs", self.items(project, count, [name])) for name in profiles}
        self._simulator.behaviour, files = plan_like_a_model, self._file_lists[project]
        plain = {
            name: bill_alone([one for run in by_ticket(runs["solo"]).values() for one in plain_loop(run, files, marks)])
            for name, marks in PLAIN_LOOPS.items()
        }
        depth = "" if behaviour is plan_like_a_model else f", {EXTRA_ROUNDS} more rounds of reading"
        title = f"Alone: {project}, {len(files.splitlines())} files{depth}"
        show(title, plain | {name: bill_alone(exchanges) for name, exchanges in runs.items()})

    def batch(self, count):
        profiles = list(BUILT_IN)
        exchanges = self.planned("/v1/batches", [{"items": self.items(MAIN_PROJECT, count, profiles)}])
        solo = [one for one in exchanges if profiles[number_of(one.request) % len(profiles)] == "solo"]
        plain = {
            name: bills_of(plain_loop(solo, self._file_lists[MAIN_PROJECT], marks))[""]
            for name, marks in PLAIN_LOOPS.items()
        }
        ours = bills_of(exchanges, lambda number: profiles[number % len(profiles)])
        show(f"A batch of {count}: {MAIN_PROJECT}", plain | {name: ours[name] for name in profiles})

    def economy(self, count):
        items = self.items(MAIN_PROJECT, count)
        live = self.planned("/v1/batches", [{"items": items}])
        bills = {
            "plain loop": bills_of(plain_loop(live, self._file_lists[MAIN_PROJECT]))[""],
            "live": bills_of(live)[""],
        }
        for hit_rate in (0.3, 0.6, 0.98):
            self._simulator.batches.hit_rate = hit_rate
            exchanges = self.planned("/v1/batches", [{"items": items, "lane": "economy"}])
            bills[f"economy, {hit_rate:.0%} hits"] = bills_of(exchanges)[""]
        bills["economy, if nothing were cached"] = bills_of(uncached(exchanges))[""]
        show(f"Lanes: {count} solo runs on {MAIN_PROJECT}", bills)


def show(title, bills):
    print(f"\n| {title} | Input a plan | Of the plain loop's | Total a plan | Repeated input read from cache |")
    print("| --- | --- | --- | --- | --- |")
    plain = bills["plain loop"].input_usd / bills["plain loop"].plans
    for name, bill in bills.items():
        each, read = bill.input_usd / bill.plans, bill.repeated_and_read / bill.repeated_tokens
        print(
            f"| {name} | ${each:.4f} | {each / plain:.0%} | ${bill.total_usd / bill.plans:.4f} | {read:.1%} |",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("cache", type=Path)
    parser.add_argument("--batch", type=int, default=1000)
    parser.add_argument("--economy", type=int, default=60)
    options, began = parser.parse_args(), time.monotonic()
    with Fleet(workers=2, slots=SLOTS // 2, retry_seconds=0.1) as fleet:
        bench = Bench(fleet, options.cache.resolve())
        for project in PROJECTS:
            bench.alone(project, BUILT_IN if project == MAIN_PROJECT else ["solo"])
        bench.alone(MAIN_PROJECT, ["solo"], reading_more)
        bench.batch(options.batch)
        bench.economy(options.economy)
    print(f"\nAll figures are simulated. This took {time.monotonic() - began:.0f} s.")


if __name__ == "__main__":
    main()
