"""What the held-out problems score without any language model."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from rft.core.types import Attempt, Example
from rft.data.splits import Splits
from rft.memory.embedders.text import Embedder
from rft.memory.embedders.vectors import embed_queries
from rft.memory.records import Query
from rft.tasks.presentation import in_full
from rft.tasks.protocol import Task


def nearest_rows(splits: Splits, task: Task, embedder: Embedder, k: int) -> Iterator[list[Example]]:
    """For each held-out problem, the `k` most similar training rows, the nearest first."""

    def vectors(examples: Sequence[Example]) -> np.ndarray:
        return embed_queries(embedder, [Query(in_full(task, one), images=one.images) for one in examples])

    rows = list({one.id: one for one in (*splits.earlier, *splits.train)}.values())
    known = vectors(rows)
    for asked in vectors(splits.eval):
        yield [rows[index] for index in np.argsort(-(known @ asked), kind="stable")[:k]]


def copy_nearest(splits: Splits, task: Task, embedder: Embedder) -> Iterator[Attempt]:
    for example, (nearest,) in zip(splits.eval, nearest_rows(splits, task, embedder, 1), strict=True):
        # Where the options hold the neighbour's answer, it is named by its letter here.
        response = task.gold(
            replace(example, answer=nearest.answer) if nearest.answer in example.options else nearest
        )
        yield Attempt(example_id=example.id, response=response, grade=task.grade(example, response))
