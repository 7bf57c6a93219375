"""Runs a command, and ends its whole process group as soon as standard input closes.

rft holds the other end of that pipe, so the system closes it however rft ends, SIGKILL included. This matters
because vLLM's engine processes outlive their server and keep the GPU. It runs as a script, on the standard
library alone: guardian.py FOLDER_TO_REMOVE COMMAND...
"""

import contextlib
import os
import select
import shutil
import signal
import subprocess
import sys
import time

_GRACE_SECONDS = 10


def guard(folder: str, command: list[str]) -> int:
    # A scheduler signals every process of a job; the group must be ended then too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
    try:
        while child.poll() is None and not select.select([sys.stdin], [], [], 0.2)[0]:
            pass
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        for ending in (signal.SIGTERM, signal.SIGKILL):
            _end_group(child, ending)
        shutil.rmtree(folder, ignore_errors=True)
    return child.wait()


def _end_group(child: subprocess.Popen, ending: signal.Signals) -> None:
    """Waits for the last member to go, since only then is the GPU free."""
    deadline = time.monotonic() + _GRACE_SECONDS
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, ending)
        while time.monotonic() < deadline:
            child.poll()
            os.killpg(child.pid, 0)
            time.sleep(0.05)


if __name__ == "__main__":
    sys.exit(guard(sys.argv[1], sys.argv[2:]))
