"""A limit on the wait for a reply. The library's is on each read, which a dripping server meets."""

import contextlib
import math
import socket
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import httpx2


class Deadline:
    def __init__(self, request: httpx2.Request, others_answered: Callable[[], float] | None = None) -> None:
        """It has the request's own time-out. One that may be queuing is renewed as `others_answered`."""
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
            raise httpx2.ReadTimeout("no reply in time") from None

    def _trace(self, event: str, details: dict[str, Any]) -> None:
        """For httpcore's `trace` extension, which shows the connection as it is made."""
        if event.endswith(("connect_tcp.complete", "connect_unix_socket.complete", "start_tls.complete")):
            self._socket = details["return_value"].get_extra_info("socket")

    def renew(self) -> None:
        self._ends = time.monotonic() + self._seconds

    def close(self) -> None:
        self._over.set()

    def _watch(self) -> None:
        while not self._over.wait(self._ends - time.monotonic()):
            self._ends = max(self._ends, self._others_answered() + self._seconds)
            if time.monotonic() >= self._ends:
                self._has_passed = True
                # This wakes the thread that is reading.
                with contextlib.suppress(OSError):
                    if self._socket:
                        socket.socket.shutdown(self._socket, socket.SHUT_RDWR)
                return
