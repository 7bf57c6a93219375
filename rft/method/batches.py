"""The way every long stage is carried out: in batches, each saved as it is finished."""

import itertools
from collections.abc import Callable, Iterable
from typing import TypeVar

from rft.core.disk.files import RecordStream
from rft.core.progress import Progress
from rft.method.sampling import Tick

Item = TypeVar("Item")
Record = TypeVar("Record")


def fill(
    output: RecordStream[Record],
    items: Callable[[], Iterable[Item]],
    work: Callable[[list[Item], Tick], Iterable[Record]],
    *,
    size: int,
    progress: Progress,
    title: str,
) -> None:
    """Fill `output` from `items`, `size` at a time, skipping whatever was saved before."""
    if output.exists():
        return
    done, total = output.items_done(), sum(1 for _ in items())
    remaining = itertools.islice(items(), done, None)
    if done < total:
        with progress.stage(title, total, done) as tick:
            while batch := list(itertools.islice(remaining, size)):
                done += len(batch)
                # Whole before it is written, so that a first batch that fails leaves no round begun.
                output.write_part(done, list(work(batch, tick)))
    output.join_parts()
