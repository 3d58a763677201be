"""The worker process. Start it with `planyard worker`."""

from planyard.process import run_main

if __name__ == "__main__":
    run_main("workers.worker")
