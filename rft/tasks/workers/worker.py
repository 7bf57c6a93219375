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
import time
import traceback
import weakref
from pathlib import Path
from typing import Any

from rft.core.errors import InputError
from rft.tasks.workers.memory_cap import MemoryCap

_START_SECONDS = 300.0
_SECONDS_BETWEEN_LOOKS = 0.05
_BOOT = f"import sys; sys.path[:] = sys.argv[3:]; from {__name__} import serve; serve(*sys.argv[1:3])"


class WorkerError(Exception):
    """The call raised, took too long, used too much memory or ended its process."""


class _MemoryError(WorkerError):
    pass


class Worker:
    """Calls what `factory(**setup)` returns, where `factory` is `module:name`.

    Calls from several threads run in up to `width` processes, which start when they are first needed.
    `memory_mb` is what one may take beyond what it held once the function was loaded.
    """

    def __init__(
        self, factory: str, timeout: float, width: int = 1, memory_mb: int | None = None, /, **setup: Any
    ) -> None:
        self.width = width
        self._opening = {"factory": factory, "setup": setup}
        self._timeout, self._memory_mb = timeout, memory_mb
        self._places = threading.Semaphore(width)
        self._lock = threading.Lock()
        self._idle: list[_Process] = []
        self._all: list[_Process] = []

    def start(self) -> None:
        """Load the function now. Loading is not counted against a call's time."""
        with self._places:
            self._give_back(self._take())

    def try_starting(self, setting: str) -> None:
        """Refuses the user's `setting` if what it names does not load."""
        try:
            self.start()
        except WorkerError as error:
            raise InputError(f"{setting} cannot be used: {error}.") from None
        self.close()

    def call(self, **arguments: Any) -> Any:
        with self._places:
            process = self._take()
            try:
                return process.call(arguments, self._timeout)
            except _MemoryError:
                if process.calls == 1:
                    raise
                # What earlier calls have leaked is not this one's fault.
                process = self._started()
                return process.call(arguments, self._timeout)
            finally:
                self._give_back(process)

    def close(self) -> None:
        with self._lock:
            processes, self._all, self._idle = self._all, [], []
        for process in processes:
            process.stop()

    def _take(self) -> "_Process":
        with self._lock:
            if self._idle:
                return self._idle.pop()
        return self._started()

    def _give_back(self, process: "_Process") -> None:
        with self._lock:
            if process in self._all and process.stop.alive:
                self._idle.append(process)

    def _started(self) -> "_Process":
        with self._lock:
            process = _Process()
            self._all = [*(other for other in self._all if other.stop.alive), process]
        process.load(self._opening, self._memory_mb)
        return process


class _Process:
    def __init__(self) -> None:
        self._channel, their_channel = socket.socketpair()
        lifeline, their_lifeline = socket.socketpair()
        with their_channel, their_lifeline:
            passed = (their_channel.fileno(), their_lifeline.fileno())
            search_path = [*map(str, sys.path), str(Path(__file__).parents[3])]
            self._child = subprocess.Popen(
                [sys.executable, "-u", "-c", _BOOT, *map(str, passed), *search_path],
                pass_fds=passed,
                stdin=subprocess.DEVNULL,
                stdout=2,  # What a grader prints must not mix with a command's output.
                start_new_session=True,
            )
        self.stop = weakref.finalize(self, _stop, self._child, self._channel, lifeline)
        self.calls = 0
        self._cap: MemoryCap | None = None

    def load(self, opening: object, memory_mb: int | None) -> None:
        try:
            self._exchange(opening, _START_SECONDS)
        except WorkerError:
            self.stop()
            raise
        self._cap = MemoryCap(self._child.pid, memory_mb) if memory_mb else None

    def call(self, arguments: object, seconds: float) -> Any:
        self.calls += 1
        return self._exchange(arguments, seconds)

    def _exchange(self, request: object, seconds: float) -> Any:
        try:
            self._channel.settimeout(seconds)
            self._channel.sendall(json.dumps(request).encode() + b"\n")
            reply = json.loads(self._reply(time.monotonic() + seconds))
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
        if self._cap and self._cap.is_passed(with_children=False):
            self.stop()
        if "error" in reply:
            raise WorkerError(reply["error"])
        return reply["result"]

    def _reply(self, deadline: float) -> bytearray:
        self._channel.settimeout(_SECONDS_BETWEEN_LOOKS)
        line = bytearray()
        while not line.endswith(b"\n"):
            try:
                if not (piece := self._channel.recv(2**16)):
                    raise ConnectionError
                line += piece
            except TimeoutError:
                if self._cap and self._cap.is_passed(with_children=True):
                    raise _MemoryError(
                        f"it took more than {self._cap.megabytes:,} MB of memory (task.memory_mb)"
                    ) from None
                if time.monotonic() > deadline:
                    raise
        return line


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
    package = str(Path(__file__).parents[1])
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith((package, "<"))
    ]
    where = f" ({Path(frames[-1].filename).name}:{frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {str(error)[:1000]}{where}"
