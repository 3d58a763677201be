"""The tracker commands, with the real API and worker."""

import json
import re

import httpx2

from tests.harness import free_port, wait_for
from tests.stubs import http_stub
from tests.trackers.boards import JiraCloud
from tests.trackers.standin import TOKEN
from tests.trackers.test_callbacks import Receiver


def test_an_admin_connects_a_tracker_and_plans_arrive_on_its_tickets(terminal, project):
    tracker, receiver, planyard = JiraCloud(), Receiver(), terminal.run
    labelled, exported = tracker.add(), tracker.add()
    with http_stub(tracker.answer) as tracker.url, http_stub(receiver.answer) as receiver.url:
        up = terminal.start("up", "--port", free_port())
        assert any("is up at" in line for line in up.stderr)
        planyard("repos", "add", "shop", project)
        options = ["--api-url", tracker.url, "--username", "planner@example.com", "--map", "component:checkout=shop"]
        url, secret = re.findall(r": +(\S+)", planyard("connections", "add", "Jira", *options, stdin=f"{TOKEN}\n"))
        receiver.secret = planyard("callbacks", "add", receiver.url, "--event", "batch").split()[-1]
        assert "shop  default  advised  plan" in planyard("connections", "test", "jira", "shop-1")

        body = json.dumps(tracker.label(labelled)[1]).encode()
        httpx2.post(url, content=body, headers=tracker.signed(secret, body)).raise_for_status()
        wait_for(lambda: labelled.ours and "h2. Steps" in labelled.ours[0].body, 60)
        assert "Started run" in planyard("connections", "log", "jira")

        export = "Issue key,Summary\nSHOP-2,Limit the API\n"
        batch = json.loads(planyard("batch", "submit", "-", "--repo", "shop", "--watch", "--json", stdin=export))
        assert planyard("batch", "post", batch["id"]) == "Queued 1 comments.\n"
        wait_for(lambda: exported.ours and receiver.got)
        assert "batch.finished" in planyard("deliveries", "list")
        changed = json.loads(planyard("connections", "change", "jira", "--map", "", "--budget", "$2", "--json"))
        assert (changed["map"], changed["budget_usd"], changed["secret"]) == ([], "2", None)
