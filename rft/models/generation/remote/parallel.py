"""Many requests at once, with a bound. A failure stops what has not begun, and keeps what has."""

import threading
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.pool import ThreadPool
from typing import TypeVar

Result = TypeVar("Result")


def in_parallel(
    work: Callable[[int], Result], indices: Sequence[int], width: int
) -> Iterator[tuple[int, Result]]:
    """Each index with its result, as they finish. The first error is raised after the last result."""
    stop = threading.Event()
    errors: list[Exception] = []

    def attempt(index: int) -> tuple[int, Result] | None:
        try:
            return None if stop.is_set() else (index, work(index))
        except Exception as error:
            errors.append(error)
            stop.set()
            return None

    # An executor's threads would hold up Ctrl-C until the slowest reply had come.
    with ThreadPool(min(width, len(indices)) or 1) as pool:
        try:
            yield from filter(None, pool.imap_unordered(attempt, indices))
        finally:
            stop.set()
    if errors:
        raise errors[0]
