"""How soon a webhook is answered, and how soon its ticket has a comment, with the real API and worker."""

import json
import statistics
import time

import httpx2

from benchmarks.fleet import Fleet, report
from tests.harness import wait_for
from tests.stubs import http_stub
from tests.trackers.boards import JiraCloud
from tests.trackers.standin import TOKEN

TICKETS, BURST = 20, 500


def spread(seconds):
    ordered = sorted(1000 * value for value in seconds)
    return f"median {statistics.median(ordered):.0f} ms, p99 {ordered[len(ordered) * 99 // 100]:.0f} ms"


def main():
    tracker = JiraCloud()
    with (
        Fleet(secret_key="for a benchmark") as fleet,
        http_stub(tracker.answer) as tracker.url,
        httpx2.Client() as http,
    ):
        fields = {"kind": "jira", "api_url": tracker.url, "token": TOKEN, "repo": "shop", **tracker.options}
        connection = fleet.call("POST", "/v1/connections", **fields)

        def label(kilobytes):
            issue = tracker.add()
            body = json.dumps({**tracker.label(issue)[1], "more": "x" * 1000 * kilobytes}).encode()
            headers, began = tracker.signed(connection["secret"], body), time.perf_counter()
            http.post(connection["webhook_url"], content=body, headers=headers).raise_for_status()
            return issue, began, time.perf_counter() - began

        waits = []
        for _ in range(TICKETS):
            issue, began, _ = label(10)
            wait_for(lambda issue=issue: issue.ours)
            waits.append(time.perf_counter() - began)
            wait_for(lambda issue=issue: "h2. Steps" in issue.ours[0].body)
        report(
            {
                "From a label to its first comment": spread(waits),
                f"Answering {BURST} webhooks of 10 KB, while they are worked on": spread(
                    label(10)[2] for _ in range(BURST)
                ),
                "Answering 100 of 1 MB": spread(label(1000)[2] for _ in range(100)),
            }
        )


if __name__ == "__main__":
    main()
