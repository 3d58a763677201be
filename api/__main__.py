"""The API process. Start it with `planyard serve`."""

from planyard.process import run_main

if __name__ == "__main__":
    run_main("api.server")
