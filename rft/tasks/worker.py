"""A function in a process of its own, so that a call which hangs or crashes costs one answer.

The worker is a fresh interpreter, not a fork or a `multiprocessing` child: the parent may hold an open
store, and its script may have no `__main__` guard. Calls and replies are JSON lines on a socket.
"""

import contextlib
import importlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import traceback
import weakref
from pathlib import Path
from typing import Any

from rft.core.errors import InputError

_START_SECONDS = 300.0
_BOOT = "import sys; sys.path[:] = sys.argv[3:]; from rft.tasks.worker import serve; serve(*sys.argv[1:3])"


class WorkerError(Exception):
    """The call raised, took too long or ended its process."""


class Worker:
    """Calls what `factory(**setup)` returns, where `factory` is `module:name`. Starts at the first call."""

    def __init__(self, factory: str, timeout: float, **setup: Any) -> None:
        self._opening = {"factory": factory, "setup": setup}
        self._timeout = timeout
        self._lock = threading.RLock()
        self._process: _Process | None = None

    def start(self) -> "_Process":
        """Load the function now. Loading is not counted against a call's time."""
        with self._lock:
            if self._process is None or not self._process.stop.alive:
                process = _Process()
                try:
                    process.exchange(self._opening, _START_SECONDS)
                except WorkerError:
                    process.stop()
                    raise
                self._process = process
            return self._process

    def call(self, **arguments: Any) -> Any:
        with self._lock:
            return self.start().exchange(arguments, self._timeout)

    def close(self) -> None:
        with self._lock:
            if self._process is not None:
                self._process.stop()


class _Process:
    def __init__(self) -> None:
        self._channel, their_channel = socket.socketpair()
        lifeline, their_lifeline = socket.socketpair()
        with their_channel, their_lifeline:
            passed = (their_channel.fileno(), their_lifeline.fileno())
            search_path = [*map(str, sys.path), str(Path(__file__).parents[2])]
            self._child = subprocess.Popen(
                [sys.executable, "-u", "-c", _BOOT, *map(str, passed), *search_path],
                pass_fds=passed,
                stdin=subprocess.DEVNULL,
                stdout=2,  # What a grader prints must not mix with a command's output.
                start_new_session=True,
            )
        self.stop = weakref.finalize(self, _stop, self._child, self._channel, lifeline)

    def exchange(self, request: object, seconds: float) -> Any:
        try:
            self._channel.settimeout(seconds)
            self._channel.sendall(json.dumps(request).encode() + b"\n")
            with self._channel.makefile("rb") as replies:
                reply = json.loads(replies.readline())
        except TimeoutError:
            self.stop()
            raise WorkerError(f"it took more than {seconds:g} seconds (task.timeout)") from None
        except (OSError, ValueError):
            self.stop()
            raise WorkerError(f"its process ended with status {self._child.returncode}") from None
        except BaseException:
            # After an interrupt, this call's reply would be taken for the next one's.
            self.stop()
            raise
        if "error" in reply:
            raise WorkerError(reply["error"])
        return reply["result"]


def _stop(child: subprocess.Popen[bytes], *sockets: socket.socket) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)
    child.wait()
    for each in sockets:
        each.close()


def serve(channel_descriptor: str, lifeline_descriptor: str) -> None:
    """The worker's side."""
    channel = socket.socket(fileno=int(channel_descriptor))
    channel.set_inheritable(False)
    _die_with_parent(int(lifeline_descriptor), channel)
    function = None
    for line in channel.makefile("rb"):
        request = json.loads(line)
        try:
            if function is None:
                module, name = request["factory"].split(":")
                function = getattr(importlib.import_module(module), name)(**request["setup"])
                reply = json.dumps({"result": None})
            else:
                reply = json.dumps({"result": function(**request)})
        except (Exception, SystemExit) as error:
            reply = json.dumps({"error": _described(error)})
        channel.sendall(reply.encode() + b"\n")


def _die_with_parent(lifeline: int, channel: socket.socket) -> None:
    """Leave a watcher that ends this process group once the parent's end of `lifeline` closes.

    A thread could not run while a huge power holds the interpreter lock, and Linux's parent-death signal
    also fires when merely the thread that started the worker ends. Nothing is loaded yet, so forking is safe.
    """
    if os.fork() == 0:
        try:
            channel.close()
            os.read(lifeline, 1)
        finally:
            os.killpg(0, signal.SIGKILL)


def _described(error: BaseException) -> str:
    if isinstance(error, InputError):
        return str(error)
    package = str(Path(__file__).parent)
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith((package, "<"))
    ]
    where = f" ({Path(frames[-1].filename).name}:{frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {str(error)[:1000]}{where}"
