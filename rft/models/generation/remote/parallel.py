"""Many requests at once, with a bound. A failure stops what has not begun, and keeps what has."""

import collections
import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

Result = TypeVar("Result")

_worker = threading.local()


class _CalledOffError(Exception):
    """Another item failed, or the caller left."""


def in_parallel(
    work: Callable[[int], Result], indices: Iterable[int], width: int
) -> Iterator[tuple[int, Result]]:
    """Each index with its result, as they finish. The first error is raised after the last result."""
    waiting, stop = collections.deque(indices), threading.Event()
    finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
    errors: list[Exception] = []

    def serve() -> None:
        _worker.stop = stop
        try:
            while not stop.is_set():
                try:
                    index = waiting.popleft()
                except IndexError:
                    return
                finished.put((index, work(index)))
        except Exception as error:
            errors.append(error)
            stop.set()
        finally:
            finished.put(None)

    workers = min(width, len(waiting))
    try:
        for _ in range(workers):
            # An executor's threads would hold up Ctrl-C until the slowest reply had come.
            threading.Thread(target=serve, daemon=True).start()
        for _ in range(workers):
            yield from iter(finished.get, None)
    finally:
        stop.set()
    if errors:
        raise errors[0]


def pause(seconds: float) -> None:
    """Sleeps. Inside `in_parallel` it gives the work up as soon as that is no longer wanted."""
    if not hasattr(_worker, "stop"):
        time.sleep(seconds)
    elif _worker.stop.wait(seconds):
        raise _CalledOffError
