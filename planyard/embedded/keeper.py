"""Runs one shared program until its last user has gone, however that user went.

Users hold a shared lock on a file. The kernel drops it when they exit or are killed, and the keeper then
gets the exclusive lock. It keeps that until the program has stopped, so newcomers wait instead of racing.
"""

import ctypes
import fcntl
import json
import os
import subprocess
import sys
import threading
import time

# A program that exits by itself sooner than this is misconfigured, and restarting would not help.
_HEALTHY_SECONDS = 10
_PR_SET_PDEATHSIG = 1


def keep(users_file: str, argv: list[str], account: list[int] | None, stop_signal: int) -> None:
    unwanted = threading.Event()

    def await_last_user() -> None:
        fcntl.flock(os.open(users_file, os.O_RDONLY), fcntl.LOCK_EX)
        unwanted.set()

    def stop_with_keeper() -> None:
        if sys.platform == "linux":
            libc.prctl(_PR_SET_PDEATHSIG, stop_signal)

    libc = ctypes.CDLL(None)
    threading.Thread(target=await_last_user, daemon=True).start()
    while not unwanted.is_set():
        began = time.monotonic()
        program = subprocess.Popen(
            argv,
            user=account[0] if account else None,
            group=account[1] if account else None,
            extra_groups=[] if account else None,
            preexec_fn=stop_with_keeper,
        )
        while program.poll() is None:
            if unwanted.wait(0.1):
                program.send_signal(stop_signal)
                program.wait()
        if program.returncode >= 0 and time.monotonic() - began < _HEALTHY_SECONDS:
            return
        unwanted.wait(1)


if __name__ == "__main__":
    orders = json.loads(sys.argv[1])
    shares = orders.pop("shares")
    keep(**orders)
    # Before exiting: whoever waits for this one must then find that it no longer uses the programs it needed.
    for share in shares:
        os.close(share)
