"""Which problems each split gets.

An example has at most one word of the house. A validation or held-out question has one word in a shape in
which no example shows it, or, one time in three, two words.
"""

import itertools
import random
import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import TypeVar

from rft.core.identity import derive_seed, problem_id, unit_hash
from rft.core.types import Example
from rft.data.generated.house_rules.house import House, Rule, Table
from rft.data.generated.house_rules.shapes import Shape
from rft.data.generated.house_rules.writing import Problem, Writer

T = TypeVar("T")

_FILTERED_SHARE = {0: 0.9, 1: 0.4, 2: 0.15}  # by the number of words
_VALIDATION_SHARE = 0.3
_TRIES = 30
_FAILURES_THAT_END = 40


def generate(house: House, split: str, count: int, seed: int) -> list[Example]:
    """Up to `count` examples. A larger count starts with a smaller one's."""
    return [
        Example(
            id=problem_id(problem.question),
            question=problem.question,
            answer=problem.query,
            origin=f"{house.source}/{split}:{number}",
        )
        for number, problem in enumerate(problems(house, split, count, seed), 1)
    ]


def problems(house: House, split: str, count: int, seed: int) -> list[Problem]:
    with closing(sqlite3.connect(house.database())) as connection:
        drawer = _Drawer(house, connection, "train", seed)
        examples = drawer.examples()
        stream: Iterator[Problem | None]
        if split == "train":
            stream = itertools.chain(examples, drawer.more_like(examples))
        else:
            stream = _Drawer(house, connection, split, seed).beyond(examples)
        found: list[Problem] = []
        failures = 0
        while len(found) < count and failures < _FAILURES_THAT_END:
            problem = next(stream)
            failures = 0 if problem else failures + 1
            found += [problem] if problem else []
        return found


class _Drawer:
    def __init__(self, house: House, connection: sqlite3.Connection, split: str, seed: int) -> None:
        self._house, self._split, self._seed = house, split, seed
        self._rng = random.Random(derive_seed(house.source, split, seed))
        self._writer = Writer(house, connection, self._rng)
        self._tables = {table.name: table for table in house.tables}
        self._queries: set[str] = set()
        self._uses: Counter[object] = Counter()

    def examples(self) -> list[Problem]:
        """Each word in two shapes, or one if it can be guessed; the rest show the shapes and filters."""
        found: list[Problem] = []
        for rule in self._house.rules:
            shapes = self._shapes(rule.table)
            for _ in range(1 if rule.guessable else 2):
                problem = self._draw(self._tables[rule.table], shapes, (rule,))
                assert problem, rule
                shapes.remove(problem.shape)
                found.append(problem)
        tables = itertools.cycle(self._house.tables)
        while len(found) < self._house.examples:
            table = next(tables)
            if problem := self._draw(table, self._shapes(table.name), ()):
                found.append(problem)
        return self._rng.sample(found, len(found))

    def more_like(self, examples: Sequence[Problem]) -> Iterator[Problem | None]:
        """No word comes in a new shape, so that the held-out questions stay new at any size."""
        for example in itertools.cycle(examples):
            yield self._draw(self._tables[example.table], [example.shape], example.rules)

    def beyond(self, examples: Sequence[Problem]) -> Iterator[Problem | None]:
        shown = {(example.rules, example.shape) for example in examples}
        rules = self._house.rules
        pairs = [pair for pair in itertools.combinations(rules, 2) if _go_together(*pair)]
        ones: Iterator[tuple[Rule, ...]]
        twos: Iterator[tuple[Rule, ...]]
        ones = itertools.cycle([(rule,) for rule in self._rng.sample(rules, len(rules))])
        twos = itertools.cycle(self._rng.sample(pairs, len(pairs)))
        for source in itertools.cycle((ones, ones, twos)):
            problem = None
            while not problem:
                words = next(source)
                shapes = [shape for shape in self._shapes(words[0].table) if (words, shape) not in shown]
                yield (problem := self._draw(self._tables[words[0].table], shapes, words))

    def _shapes(self, table: str) -> list[Shape]:
        return [shape for shape in self._house.shapes if shape.joined in (None, table)]

    def _draw(self, table: Table, shapes: Sequence[Shape], rules: tuple[Rule, ...]) -> Problem | None:
        """A new problem, in the least used shape that allows one."""
        for shape in self._least_used(shapes):
            wording = self._least_used(shape.taught if self._split == "train" else shape.unseen)[0]
            for attempt in range(_TRIES):
                # A filter is decided on for several tries, or those that pass easily would take over.
                if attempt % 10 == 0:
                    wanted = self._rng.random() < _FILTERED_SHARE[len(rules)]
                    filtered = self._least_used(list(table.filters))[0] if wanted else None
                problem = self._writer.write(table, shape, wording, rules, filtered)
                if problem and problem.query not in self._queries and self._is_own(problem):
                    self._queries.add(problem.query)
                    self._uses.update([shape, wording, filtered])
                    return problem
        return None

    def _least_used(self, choices: Sequence[T]) -> list[T]:
        return sorted(self._rng.sample(choices, len(choices)), key=self._uses.__getitem__)

    def _is_own(self, problem: Problem) -> bool:
        """By the query, so that no held-out question is a validation question in other words."""
        validates = unit_hash("house", self._seed, problem.query) < _VALIDATION_SHARE
        return self._split == "train" or validates == (self._split == "validation")


def _go_together(one: Rule, other: Rule) -> bool:
    columns = [condition.split()[0] for condition in one.conditions + other.conditions]
    return one.table == other.table and len(set(columns)) == len(columns)
