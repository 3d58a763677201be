"""Time and memory on a very large repository, through the API and a worker.

uv run python -m benchmarks.large_repo GIT_REPOSITORY ["request"]
"""

import argparse
import time
from pathlib import Path

from benchmarks.fleet import Fleet, peak_memory, report
from tests.harness import git, wait_for


def timed(work):
    began = time.perf_counter()
    work()
    return f"{time.perf_counter() - began:.2f} s"


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("repository", type=Path)
    parser.add_argument("request", nargs="?", default="Add a timeout to the watchdog when a device fails to resume")
    options = parser.parse_args()
    source = options.repository.resolve()
    with Fleet() as fleet:
        fleet.http.timeout = 1800
        fleet.call("POST", "/v1/repos", name="large", source=str(source))

        def locate():
            assert fleet.call("POST", "/v1/repos/large/locate", request=options.request)["files"]

        def plan():
            run_id = fleet.submit(options.request, repo="large")
            fleet.await_idle(600)
            wait_for(lambda: fleet.status(run_id) == "succeeded", 1)

        report({"files": len(git(source, "ls-tree", "-r", "--name-only", "HEAD").splitlines())})
        report({"first locate, which fetches and indexes": timed(locate)})
        locate()
        report(
            {
                "a later locate": timed(locate),
                "the API's peak memory": f"{peak_memory(fleet.api) / 1e6:.0f} MB",
                "a simulated plan, with the index on disk": timed(plan),
                "the worker's peak memory": f"{peak_memory(fleet.workers[0]) / 1e6:.0f} MB",
            }
        )


if __name__ == "__main__":
    main()
