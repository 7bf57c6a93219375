"""One job of a sweep, in a process of its own. `Launch` starts this, with the job's GPUs already set."""

import contextlib
import json
import os
import signal
import sys
import threading
import time

import psutil

from rft.cli.sweep.jobs import run_here
from rft.core.process import prepare_process
from rft.runs.sweeps.plan import Sweep

_SECONDS_BETWEEN_LOOKS = 0.25


def _stop_with(owner: int) -> None:
    """Launchers' workers outlive a killed sweep. Its jobs must not, or they would hold folders and GPUs."""
    while psutil.pid_exists(owner):
        time.sleep(_SECONDS_BETWEEN_LOOKS)
    os.kill(os.getpid(), signal.SIGTERM)


def main(folder: str, number: int, resuming: bool, owner: int, reply: int) -> None:
    prepare_process()
    threading.Thread(target=_stop_with, args=[owner], daemon=True).start()
    sweep = Sweep(folder)
    if job := sweep.find(number):
        os.write(reply, json.dumps(run_here(sweep, job, resuming)).encode())


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        main(*json.loads(sys.argv[1]))
