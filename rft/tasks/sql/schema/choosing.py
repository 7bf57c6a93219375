"""The tables that a question needs, of hundreds.

Each word of the question is evidence for the tables whose names, columns, comments or values it is like. A
*reading* is a few tables with those that join them. It earns the best evidence for each word once, and pays
for each join. The best readings are shown, as many as there is room for.
"""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from rft.tasks.sql.catalog import Place
from rft.tasks.sql.luck.wording import parts_of, words_of
from rft.tasks.sql.schema.joins import stems_of
from rft.tasks.sql.schema.likeness import Lexicon
from rft.tasks.sql.schema.outline import Outline
from rft.tasks.sql.schema.values import SMALL_WORDS, Mention

_TABLE, _COLUMN, _COMMENT, _VALUE, _USAGE = 1.0, 0.8, 0.7, 0.9, 0.7
_FOR_PART_OF_A_NAME = 0.4
_JOIN, _HUB, _FARTHEST = 0.08, 0.15, 5.0
_RARITY = 0.5
# How many readings are extended at each size, and each in how many ways.
_BEAMS = ((24, 10), (24, 3), (8, 2), (2, 1))
_OTHERWISE = 0.85
_MARGIN = 0.55
_UNNAMED, _EACH = 0.6, 0.12
_SPELLED_OUT = 0.84

Reading = frozenset[int]


class Chooser:
    def __init__(self, outline: Outline) -> None:
        self._tables = list(outline.tables)
        self._numbers = {name: number for number, name in enumerate(self._tables)}
        added = _added_words(self._tables)
        uses = [
            (number, *use)
            for number, name in enumerate(self._tables)
            for use in _names(outline, name, added[name])
        ]
        self._is_derived = np.array([bool(added[name]) for name in self._tables])
        names = {words: None for _, words, _, _ in uses}
        numbers = {words: number for number, words in enumerate(names)}
        self._use_name = np.array([numbers[words] for _, words, _, _ in uses])
        self._use_weight = np.array([weight for _, _, weight, _ in uses], np.float32)
        self._use_place = [place for *_, place in uses]
        self._table_starts = np.searchsorted([table for table, *_ in uses], range(len(self._tables)))
        words = {word: number for number, word in enumerate(dict.fromkeys(w for one in names for w in one))}
        self._lexicon = Lexicon(list(words))
        self._name_words = np.array([words[word] for name in names for word in name])
        self._name_lengths = np.array(list(map(len, names)))
        self._name_starts = self._name_lengths.cumsum() - self._name_lengths
        self._joins = _join_graph(outline, self._numbers)
        self._ways_from = functools.lru_cache(maxsize=1024)(self._find_ways)

    def readings(
        self,
        words: Sequence[str],
        mentions: Sequence[Mention],
        usage: Sequence[Mapping[str, float]],
        needed: Collection[str],
    ) -> tuple[list[list[str]], dict[Place, float]]:
        """Best first; and how well the words name each column.

        `usage` has for each word the tables that it has gone with. Every reading has the `needed` ones.
        """
        by_name, covered = self._by_name(words)
        by_use = by_name[self._use_name] * self._use_weight[:, None]
        # `orders_archive` is seldom meant without its second word.
        prices = _EACH + _UNNAMED * self._is_derived * (1 - covered[self._use_name[self._table_starts]])
        evidence = np.maximum.reduceat(by_use, self._table_starts)
        for place, tables in enumerate(usage):
            for table, share in tables.items():
                self._raise(evidence[:, place], table, _USAGE * share)
        for mention in mentions:
            # The words of a value seldom mean something else as well.
            evidence[:, mention.words] *= _OTHERWISE
            for stored, place in itertools.product(mention.stored, mention.words):
                self._raise(evidence[:, place], stored.place.table, _VALUE)
        # A word that fits a hundred tables equally says little.
        rivals = ((evidence / evidence.max(0).clip(1e-9)) ** 8).sum(0).clip(1)
        evidence *= 1 - _RARITY * np.log(rivals) / math.log(len(self._tables) + 1)
        start = frozenset(self._numbers[name] for name in needed if name in self._numbers)
        scores = self._searched(evidence, prices, start)
        least = max(scores.values()) - _MARGIN
        ranked = sorted((one for one in scores if scores[one] >= least), key=lambda one: -scores[one])
        # Whatever else the words may mean, a table whose name they spell is shown.
        is_spelled = covered[self._use_name[self._table_starts + self._is_derived]] >= _SPELLED_OUT
        ranked[1:1] = (self._joined(ranked[0], int(table))[0] for table in np.flatnonzero(is_spelled))
        named = {
            place: float(one) for place, one in zip(self._use_place, by_use.sum(1), strict=True) if place
        }
        return [[self._tables[number] for number in sorted(one)] for one in ranked], named

    def _raise(self, evidence: np.ndarray, table: str, to: float) -> None:
        if (number := self._numbers.get(table)) is not None:
            evidence[number] = max(evidence[number], to)

    def _by_name(self, words: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Names by words. A name counts for more where the question has all of it."""
        like = np.zeros((len(self._name_words), len(words) or 1), np.float32)
        # "List" and "order" at the start are commands.
        for place, word in list(enumerate(words))[bool(words) and words[0] in SMALL_WORDS :]:
            like[:, place] = self._lexicon.likeness(word)[self._name_words]
        covered = np.add.reduceat(like.max(1), self._name_starts) / self._name_lengths
        whole = _FOR_PART_OF_A_NAME + (1 - _FOR_PART_OF_A_NAME) * covered
        return np.maximum.reduceat(like, self._name_starts) * whole[:, None], covered

    def _searched(self, evidence: np.ndarray, prices: np.ndarray, start: Reading) -> dict[Reading, float]:
        def earned(reading: Reading) -> np.ndarray:
            return evidence[list(reading)].max(0)

        first = np.argsort(prices - evidence.sum(1), kind="stable")[: _BEAMS[0][0]]
        paid = {frozenset({int(table)}): 0.0 for table in first}
        if start:
            joined = frozenset({min(start)})
            for table in sorted(start):
                joined = self._joined(joined, table)[0]
            paid = {joined: 0.0}
        scores = {reading: float(earned(reading).sum() - prices[list(reading)].sum()) for reading in paid}
        latest = list(scores)
        for width, ways in _BEAMS:
            best, latest = sorted(latest, key=lambda one: -scores[one])[:width], []
            for reading in best:
                distances = np.min([self._ways_from(table)[0] for table in reading], 0).clip(max=_FARTHEST)
                gains = (evidence - earned(reading)).clip(0).sum(1) - _JOIN * distances - prices
                gains[list(reading)] = -np.inf
                for table in np.argsort(-gains, kind="stable")[:ways]:
                    wider, distance = self._joined(reading, int(table))
                    if wider not in scores:
                        paid[wider] = paid[reading] + _JOIN * distance
                        scores[wider] = float(earned(wider).sum() - prices[list(wider)].sum()) - paid[wider]
                        latest += [wider] * (scores[wider] > scores[reading])
        return scores

    def _joined(self, reading: Reading, table: int) -> tuple[Reading, float]:
        """With the table, and those on the shortest way to it."""
        distances, before = min(map(self._ways_from, sorted(reading)), key=lambda one: one[0][table])
        way = [table]
        while before[way[-1]] >= 0:
            way.append(int(before[way[-1]]))
        return reading.union(way), min(float(distances[table]), _FARTHEST)

    def _find_ways(self, table: int) -> tuple[np.ndarray, np.ndarray]:
        return dijkstra(self._joins, False, table, return_predecessors=True, limit=2 * _FARTHEST)


def _added_words(tables: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """What each name has beyond the longest other name within it, if there is one."""
    names, added = set(map(stems_of, tables)), {}
    for table in tables:
        own, words = stems_of(table), parts_of(table)
        spans = (
            (start, start + length)
            for length in range(len(own) - 1, 0, -1)
            for start in range(len(own) - length + 1)
        )
        start, end = next((one for one in spans if own[slice(*one)] in names), (0, len(own)))
        added[table] = words[:start] + words[end:]
    return added


def _names(
    outline: Outline, name: str, added: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], float, Place | None]]:
    """The words of each name and comment, with its weight and its column."""
    table = outline.tables[name]
    for words in filter(None, (added, parts_of(name) or ("table",))):
        yield words, _TABLE, None
    texts: list[tuple[str, Place | None]] = [(table.comment, None)]
    for place in outline.places(name):
        texts.append((outline.column(place).comment, place))
        # A foreign key has its parent's name, and the parent is what is meant.
        if words := parts_of(place.column):
            yield words, _COLUMN * (0.6 if outline.column(place).parent else 1), place
    for comment, column in texts:
        for word in dict.fromkeys(words_of(comment)):
            if word not in SMALL_WORDS:
                yield (word,), _COMMENT, column


def _join_graph(outline: Outline, numbers: Mapping[str, int]) -> csr_array:
    """A way through a table that everything refers to, such as `users`, is longer."""
    pairs = {
        (numbers[name], numbers[column.parent.table])
        for name, table in outline.tables.items()
        for column in table.columns.values()
        if column.parent and column.parent.table != name
    }
    children = Counter(parent for _, parent in pairs)
    edges = np.array(sorted(pairs), np.int32).reshape(-1, 2)
    lengths = [1 + _HUB * math.log(children[parent]) for parent in edges[:, 1]]
    return csr_array((lengths, edges.T), shape=(len(numbers), len(numbers)))
