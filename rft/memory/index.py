"""The lessons in RAM, and the search over them.

Search is exact: one matrix product, for which a sketch may first rule lessons out. That is fast enough at
100,000 lessons. An approximate index could apply neither the leak guard nor the record term before it cut
its list short.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from rft.core.types import Lesson
from rft.memory.practice import is_outdated, practice_sources, practised_ids
from rft.memory.ranking import record_term
from rft.memory.records import Hit, Query
from rft.memory.schema import Row

if TYPE_CHECKING:
    from rft.memory.embedders.sketch import Sketch

CALLER = "caller:"
"""Begins the source of a lesson that is one caller's alone."""

_SIMILARITIES_AT_ONCE = 4_000_000
# Equal vectors can differ in the last bits of a matrix product. Rounded, they tie, and the older wins.
_DECIMALS = 5
# More than any gap between two scores.
_PINNED_LEAD = 10.0
_SAMPLE_STRIDE = 16
_SKETCHED_FROM = 20_000


def teaching(lesson: Lesson) -> tuple[str, ...]:
    """What a lesson teaches: its answer, or without one, its words. Only equal teachings may merge."""
    answer = lesson.answer.strip()
    return (answer,) if answer else (lesson.lesson.strip(), lesson.response.strip())


class Index:
    """Every lesson of a store, whatever its status, by position: oldest first."""

    def __init__(self) -> None:
        self.lessons: list[Lesson] = []
        self.positions: dict[str, int] = {}
        self.by_source: defaultdict[str, list[int]] = defaultdict(list)
        self.by_teaching: defaultdict[tuple[str, ...], list[int]] = defaultdict(list)
        self.callers: set[str] = set()
        self.pinned: set[int] = set()
        self._practice: defaultdict[str, set[int]] = defaultdict(set)
        self._created: list[int] = []
        self._vectors = np.empty((0, 0), np.float32)
        self._lifts = np.empty(0, np.float32)
        self._sketch: Sketch | None = None
        self._unsketched: list[int] = []

    @property
    def vectors(self) -> np.ndarray:
        return self._vectors[: len(self.lessons)]

    def get(self, lesson_id: str) -> Lesson | None:
        return self.lessons[self.positions[lesson_id]] if lesson_id in self.positions else None

    def row(self, lesson_id: str, sequence: int) -> Row:
        position = self.positions[lesson_id]
        return Row(self.lessons[position], self._vectors[position], self._created[position], sequence)

    def put(self, row: Row) -> None:
        """Add a lesson, or replace the one with its id."""
        lesson, old = row.lesson, self.get(row.lesson.id)
        position = self.positions.setdefault(lesson.id, len(self.lessons))
        if old is None:
            self._make_room(len(row.vector))
            self.lessons.append(lesson)
            self._created.append(row.created)
        if old is None or teaching(old) != teaching(lesson):
            if old is not None:
                self.by_teaching[teaching(old)].remove(position)
            self.by_teaching[teaching(lesson)].append(position)
        # Sources only ever grow.
        for source in set(lesson.sources).difference(old.sources if old else ()):
            self.by_source[source].append(position)
            if source.startswith(CALLER):
                self.callers.add(source)
        self.lessons[position] = lesson
        self._vectors[position] = row.vector
        if self._sketch:
            self._unsketched.append(position)
        (self.pinned.add if lesson.pinned else self.pinned.discard)(position)
        for owner in practised_ids(lesson):
            self._practice[owner].add(position)
        self._rank(position)
        own = self._practice.get(lesson.id, ())
        if own and (old is None or _standing(old) != _standing(lesson)):
            for place in own:
                self._rank(place)

    def practice_of(self, lesson_id: str) -> list[Lesson]:
        """Oldest first, and without what is deleted."""
        own = (self.lessons[position] for position in sorted(self._practice.get(lesson_id, ())))
        return [one for one in own if one.status != "deleted"]

    def in_force(self) -> Iterator[Lesson]:
        """Those that a search may find, oldest first."""
        return map(self.lessons.__getitem__, np.flatnonzero(self._lifts[: len(self.lessons)] > -np.inf))

    def is_outdated(self, lesson: Lesson) -> bool:
        return is_outdated(lesson, {one.id: one for one in map(self.get, practised_ids(lesson)) if one})

    def _rank(self, position: int) -> None:
        lesson = self.lessons[position]
        is_shown = lesson.status == "active" and not self.is_outdated(lesson)
        self._lifts[position] = record_term(lesson) + _PINNED_LEAD * lesson.pinned if is_shown else -np.inf

    def search(
        self, queries: Sequence[Query], vectors: np.ndarray, k: int, min_similarity: float
    ) -> list[list[Hit]]:
        lifts = self._lifts[: len(self.lessons)]
        step = max(1, _SIMILARITIES_AT_ONCE // len(self.lessons))
        results = []
        for start in range(0, len(queries), step):
            if len(queries) == 1 and len(self.lessons) >= _SKETCHED_FROM:
                block = self._where_it_matters(queries[0], vectors[0], k, min_similarity)[None]
            else:
                block = vectors[start : start + step] @ self.vectors.T
            for query, similarities in zip(queries[start : start + step], block, strict=True):
                similarities.round(_DECIMALS, out=similarities)
                best = _top(similarities + lifts, self._barred(query, similarities, min_similarity), k)
                results.append([self._hit(position, float(similarities[position])) for position in best])
        return results

    def _barred(self, query: Query, similarities: np.ndarray, min_similarity: float) -> np.ndarray:
        barred = similarities < min_similarity
        barred[list(self.pinned)] = False
        barred[withheld(self, query.withhold)] = True
        return barred

    def _where_it_matters(self, query: Query, vector: np.ndarray, k: int, least: float) -> np.ndarray:
        """The similarities of all that may be among the best k, and minus infinity for the rest."""
        count = len(self.lessons)
        if self._sketch is None:
            from rft.memory.embedders.sketch import Sketch

            self._sketch, self._unsketched = Sketch(self._vectors), list(range(count))
        self._sketch.update(self._unsketched)
        self._unsketched = []
        rough, error = self._sketch.similarities(vector, count), self._sketch.error
        priorities = rough + self._lifts[:count]
        sure = _top(priorities, self._barred(query, rough, least + error), k)
        cutoff = priorities[sure[-1]] - 2 * error if len(sure) == k else -np.inf
        rivals = np.flatnonzero((priorities >= cutoff) & ~self._barred(query, rough, least - error))
        similarities = np.full(count, -np.inf, np.float32)
        similarities[rivals] = self._vectors[rivals] @ vector
        return similarities

    def _hit(self, position: int, similarity: float) -> Hit:
        lesson, similarity = self.lessons[position], round(similarity, _DECIMALS)
        return Hit(lesson, similarity, similarity + record_term(lesson))

    def _make_room(self, dimension: int) -> None:
        """Grow by doubling, so that adding batch after batch takes linear time."""
        size = len(self.lessons)
        if size == len(self._vectors):
            capacity = 2 * size + 64
            vectors, lifts = np.empty((capacity, dimension), np.float32), np.empty(capacity, np.float32)
            if size:
                vectors[:size], lifts[:size] = self._vectors, self._lifts
            self._vectors, self._lifts, self._sketch = vectors, lifts, None


def _standing(lesson: Lesson) -> tuple[str, ...]:
    """All that its practice depends on."""
    return lesson.status, *practice_sources([lesson])


def withheld(index: Index, keys: Iterable[str]) -> list[int]:
    """The leak guard: the positions of the lessons that came from any of these problems or groups.

    A lesson's writer saw the correct answer, so showing it to its own problem would give that away.
    """
    return [position for key in keys for position in index.by_source.get(key, ())]


def _top(priorities: np.ndarray, barred: np.ndarray, k: int) -> list[int]:
    """The positions of the k highest finite priorities, best first, and the earlier first among equals."""
    # The k-th best of a sample is no better than the k-th best of all, and rules out most in one pass.
    sample = np.where(barred[::_SAMPLE_STRIDE], -np.inf, priorities[::_SAMPLE_STRIDE])
    cutoff = np.partition(sample, -k)[-k] if k <= len(sample) else -np.inf
    shortlist = np.flatnonzero((priorities >= max(cutoff, -_PINNED_LEAD)) & ~barred)
    return shortlist[np.argsort(-priorities[shortlist], kind="stable")[:k]].tolist()
