"""A limit on the wait for a reply. The library's is on each read, which a dripping server meets."""

import contextlib
import math
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import httpx2

_SECONDS_BETWEEN_LOOKS = 0.1

_is_unwanted: ContextVar[Callable[[], bool] | None] = ContextVar("is_unwanted", default=None)


class CalledOffError(Exception):
    """Nobody waits for the reply any more."""


@contextlib.contextmanager
def called_off_when(is_unwanted: Callable[[], bool]) -> Iterator[None]:
    """Once that is true, this thread's request to a server is dropped, and raises `CalledOffError`."""
    token = _is_unwanted.set(is_unwanted)
    try:
        yield
    finally:
        _is_unwanted.reset(token)


class Deadline:
    def __init__(self, request: httpx2.Request, others_answered: Callable[[], float] | None = None) -> None:
        """It has the request's own time-out. One that may be queuing is renewed as `others_answered`."""
        self._is_unwanted = _is_unwanted.get()
        self._raise_if_unwanted()
        self._seconds = request.extensions.get("timeout", {}).get("read") or 0
        self._others_answered = others_answered or (lambda: -math.inf)
        if others_answered:
            request.extensions["timeout"] = request.extensions.get("timeout", {}) | {"read": None}
        self._has_passed = False
        self._socket: socket.socket | None = None
        self._over = threading.Event()
        self.renew()
        if self._seconds:
            request.extensions["trace"] = self._trace
            threading.Thread(target=self._watch, daemon=True).start()

    @contextlib.contextmanager
    def as_the_cause(self) -> Iterator[None]:
        """Once it has passed, a reply that breaks off or just ends is a time-out."""
        try:
            yield
        except Exception:
            if not self._has_passed:
                raise
        if self._has_passed:
            self._raise_if_unwanted()
            raise httpx2.ReadTimeout("no reply in time") from None

    def _trace(self, event: str, details: dict[str, Any]) -> None:
        """For httpcore's `trace` extension, which shows the connection as it is made."""
        if event.endswith(("connect_tcp.complete", "connect_unix_socket.complete", "start_tls.complete")):
            self._socket = details["return_value"].get_extra_info("socket")
            if self._has_passed:
                self._cut()

    def renew(self) -> None:
        self._ends = time.monotonic() + self._seconds

    def close(self) -> None:
        self._over.set()

    def _raise_if_unwanted(self) -> None:
        if self._is_unwanted and self._is_unwanted():
            raise CalledOffError

    def _watch(self) -> None:
        longest = _SECONDS_BETWEEN_LOOKS if self._is_unwanted else math.inf
        while not self._over.wait(min(longest, self._ends - time.monotonic())):
            self._ends = max(self._ends, self._others_answered() + self._seconds)
            if time.monotonic() >= self._ends or (self._is_unwanted and self._is_unwanted()):
                self._has_passed = True
                self._cut()
                return

    def _cut(self) -> None:
        """This wakes the thread that is reading."""
        with contextlib.suppress(OSError):
            if self._socket:
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)
