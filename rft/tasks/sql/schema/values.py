"""The stored values that a question names, in whatever case, accents, punctuation or number."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from rft.core.meanings import stem
from rft.tasks.sql.catalog import Place
from rft.tasks.sql.database import Database, QueryError
from rft.tasks.sql.luck.wording import FRAMING, as_typed, words_of
from rft.tasks.sql.schema.joins import stems_of
from rft.tasks.sql.schema.outline import Outline

_SCANNED_ROWS, _LONGEST_TEXT = 200_000, 80
_MOST_VALUES, _FEWEST_VALUES, _VALUES_IN_ALL = 50_000, 200, 500_000
_MOST_CATEGORIES, _LONGEST_PHRASE, MOST_WORDS = 60, 10, 200
_FEWEST_ROWS_OF_A_CATEGORY = 5
_SHORTEST_WORD, _SHORTEST_ROOT = 3, 4
_NO_TEXT = re.compile(
    r"\b(\w*int(eger)?\d*|real|float\d*|double|numeric|decimal|bool\w*|date\w*|time\w*)\b", re.I
)
_ADJECTIVE = re.compile(r"i?an$|n$|ese$")
SMALL_WORDS = FRAMING | frozenset(
    """a about after also an as at average be been before below between both by did do does down during either
    every had i if in into is it last least less me more most my no of on only or our over same so some them
    then these they those to top under up us we why will would""".split()  # noqa: SIM905
)


class Stored(NamedTuple):
    place: Place
    value: str
    is_category: bool
    """Its column has few values, or many rows have this one."""


class Mention(NamedTuple):
    words: range
    stored: list[Stored]


class StoredValues:
    """Read once, and kept in memory only."""

    def __init__(self, outline: Outline, database: Database | None) -> None:
        self._outline = outline
        self._names = {
            word
            for name, table in outline.tables.items()
            for one in (name, *table.columns)
            for word in stems_of(one)
        }
        self._by_words: dict[str, list[Stored]] = defaultdict(list)
        self._by_stems: dict[str, list[Stored]] = defaultdict(list)
        for place, values in _texts(outline, database) if database else ():
            for value, rows in values.items():
                is_category = len(values) <= _MOST_CATEGORIES or rows >= _FEWEST_ROWS_OF_A_CATEGORY
                words, stored = words_of(value), Stored(place, value, is_category)
                self._by_words["".join(words)].append(stored)
                if stored.is_category:
                    self._by_stems[" ".join(map(stem, words))].append(stored)

    def named_in(self, question: str) -> list[Mention]:
        """In the question's order. Of two that overlap, the longer."""
        typed = as_typed(question)[-MOST_WORDS:]
        marks_names = any(one.istitle() and len(one) > 1 for one in typed[1:])
        found: list[Mention] = []
        taken: set[int] = set()
        for length in range(_LONGEST_PHRASE, 0, -1):
            for start in range(len(typed) - length + 1):
                span = range(start, start + length)
                if taken.isdisjoint(span) and (stored := self._meant(typed, span, marks_names)):
                    found.append(Mention(span, stored))
                    taken.update(span)
        return sorted(found, key=lambda one: one.words.start)

    def _meant(self, typed: list[str], span: range, marks_names: bool) -> list[Stored]:
        own = typed[span.start : span.stop]
        words = [one.casefold() for one in own]
        is_marked = any(one != one.lower() for one in own[span.start == 0 :])
        stored = self._by_words.get("".join(words), [])
        if len("".join(words)) < _SHORTEST_WORD or SMALL_WORDS.issuperset(words):
            # "US" is a code, and "us" a word.
            stored = [one for one in stored if is_marked and own != ["I"] and as_typed(one.value) == own]
        elif not is_marked and all(map(self._is_ordinary, words)):
            # In "each city", 'City' is meant only where it is one of a few kinds.
            stored = [one for one in stored if one.is_category and len(words_of(one.value)) == len(words)]
        elif not stored:
            stored = self._inflected(words, is_marked)
        elif not is_marked and marks_names and len(words) == 1:
            # Among thousands of titles, some "Money" is an ordinary word of the question.
            stored = [one for one in stored if one.is_category or one.value.islower()]
        # A foreign key only repeats its parent's values.
        places = {one.place for one in stored}
        return [one for one in stored if self._outline.column(one.place).parent not in places]

    def _is_ordinary(self, word: str) -> bool:
        """A small word, or one in a name, which may be cut short as "indep" is."""
        beginnings = (word[:end] for end in range(_SHORTEST_ROOT + 1, len(word)))
        return word in SMALL_WORDS or not self._names.isdisjoint((stem(word), *beginnings))

    def _inflected(self, words: list[str], is_marked: bool) -> list[Stored]:
        """As "republics" for 'Republic', and "European" for 'Europe'."""
        if stored := self._by_stems.get(" ".join(map(stem, words))):
            return stored
        text = "".join(words)
        root = _ADJECTIVE.sub("", text)
        if not is_marked or root == text or len(root) < _SHORTEST_ROOT - 1:
            return []
        names = (name for name in (text[:-1], root, root + "a", root + "y") if len(name) >= _SHORTEST_ROOT)
        return next(filter(None, map(self._by_words.get, names)), [])


def _texts(outline: Outline, database: Database) -> Iterator[tuple[Place, dict[str, int]]]:
    """Values with a letter in them, each with its number of rows, by column."""
    places = {
        table: [one for one in outline.places(table) if not _NO_TEXT.match(outline.column(one).type)]
        for table in outline.tables
    }
    most = min(_MOST_VALUES, max(_FEWEST_VALUES, _VALUES_IN_ALL // (sum(map(len, places.values())) or 1)))
    for table, own in places.items():
        for place in own:
            column = f"CAST(t.{outline.column(place).spelled} AS TEXT)"
            scanned = f"SELECT {column} AS v FROM {outline.tables[table].spelled} AS t LIMIT {_SCANNED_ROWS}"
            try:
                rows = database.run(
                    f"SELECT v, COUNT(*) FROM ({scanned}) AS u WHERE LENGTH(v) <= {_LONGEST_TEXT} "
                    f"GROUP BY v ORDER BY COUNT(*) DESC, v LIMIT {most}"
                ).rows
            except QueryError:  # a view that is slow, or a table that has gone
                break
            texts = {text: int(count or 0) for text, count in rows if text and text.isprintable()}
            yield place, {text: count for text, count in texts.items() if any(map(str.isalpha, text))}
