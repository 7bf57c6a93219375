"""What stands before a question: the stored values that it names, and the tables, if not all are shared.

The instruction has what all questions share, so that it is encoded once.
"""

import contextlib
import functools
import re
from collections.abc import Container, Mapping, Sequence
from typing import TYPE_CHECKING

from rft.core.errors import InputError
from rft.core.types import Case, Definition, Example
from rft.tasks.sql.catalog import Place
from rft.tasks.sql.database import Database
from rft.tasks.sql.location import SECONDS_TO_DESCRIBE, open_database
from rft.tasks.sql.luck.wording import words_of
from rft.tasks.sql.schema.facts import TableFacts, literal, table_facts
from rft.tasks.sql.schema.outline import Outline
from rft.tasks.sql.schema.usage import Names, Usage
from rft.tasks.sql.schema.values import MOST_WORDS, Stored, StoredValues

if TYPE_CHECKING:
    from rft.tasks.sql.schema.choosing import Chooser

# In characters. A schema up to the first is shown whole.
_WHOLE, _ROOM, _ROOM_OF_A_TABLE = 6000, 4400, 900
_MOST_TABLES = 12
_MOST_MENTIONS, _MOST_PLACES = 5, 3


class Guide:
    def __init__(self, outline: Outline, location: str | None) -> None:
        """Without a database at `location`, no values are matched."""
        self.outline, self.location, self.usage = outline, location, Usage()
        self._described: Database | None = None
        self.facts = functools.cache(self._facts)
        # A problem is asked many times in a run.
        self._chosen = functools.lru_cache(maxsize=2**14)(self._choose)
        self._mentions = functools.lru_cache(maxsize=2**14)(lambda text: self._values.named_in(text))
        self._whole = {name: outline.statement(name) for name in outline.tables}
        self.is_small = sum(map(len, self._whole.values())) <= _WHOLE

    def learn(self, solved: Sequence[tuple[str, str]], definitions: Sequence[Definition]) -> None:
        """`solved` are questions with their queries."""
        self.usage = Usage()
        for one in (one for one in definitions if one.term):
            tables = self._names.tables_in(one.text) or self._readings(one.text, ())[0][0]
            self.usage.define(one.term, tables)
        for question, query in solved:
            self.usage.count(question, query, self._names.tables_in(query))

    def tables(self, example: Example, cases: Sequence[Case] = ()) -> dict[str, str]:
        """The statements of those that the question needs."""
        if self.is_small:
            return self._whole
        lessons = Usage()
        for phrase, tables in (pair for case in cases for pair in self._names.defined_in(case.lesson)):
            lessons.define(phrase, tables)
        # A follow-up goes on from the last query.
        earlier = [turn["content"] for turn in example.context if turn["role"] == "assistant"][-1:]
        needed = [*self.usage.needed(example.question), *lessons.needed(example.question)]
        needed = list(dict.fromkeys([*needed, *self._names.tables_in("".join(earlier))]))
        return self._chosen(example.question, tuple(needed[: _MOST_TABLES // 2]), self.usage)

    def values(self, question: str, tables: Container[str]) -> str:
        shown = ([one for one in own.stored if one.place.table in tables] for own in self._mentions(question))
        hints = list(dict.fromkeys(self._hint(one) for one in shown if one and not _is_plain(one, question)))
        return f"Values: {'; '.join(hints[:_MOST_MENTIONS])}" if hints else ""

    def close(self) -> None:
        if self._described:
            self._described.close()
        self._described = None

    def _readings(self, question: str, needed: Sequence[str]) -> tuple[list[list[str]], dict[Place, float]]:
        words = words_of(question)[-MOST_WORDS:]
        shares = list(map(self.usage.shares, words))
        return self._chooser.readings(words, self._mentions(question), shares, needed)

    def _choose(self, question: str, needed: Sequence[str], _: Usage) -> dict[str, str]:
        """In the database's order, so that none is favoured by its place."""
        readings, named = self._readings(question, needed)
        named |= {one.place: 2.0 for mention in self._mentions(question) for one in mention.stored}
        statement = functools.cache(functools.partial(self._statement, named))
        chosen = set(readings[0])
        for reading in readings:
            wider = chosen.union(reading)
            if len(wider) <= _MOST_TABLES and sum(len(statement(table)) for table in wider) <= _ROOM:
                chosen = wider
        return {table: statement(table) for table in self._whole if table in chosen}

    def _statement(self, named: Mapping[Place, float], table: str) -> str:
        """A wide table keeps its keys, and the columns that the question is most like."""
        if len(self._whole[table]) <= _ROOM_OF_A_TABLE:
            return self._whole[table]

        def worth(place: Place) -> float:
            column = self.outline.column(place)
            return named.get(place, 0) + column.is_primary + bool(column.parent) / 2

        kept, room = set(), _ROOM_OF_A_TABLE
        for place in sorted(self.outline.places(table), key=worth, reverse=True):
            if (room := room - len(self.outline.definition(place)) - 2) < 0:
                break
            kept.add(place)
        return self.outline.statement(table, kept)

    def _hint(self, stored: list[Stored]) -> str:
        tests = (f"{self.outline.spelled(one.place)} = {literal(one.value)}" for one in stored[:_MOST_PLACES])
        return " or ".join(tests)

    def _facts(self, table: str) -> TableFacts:
        # It stays open, since opening CSV files means reading them all.
        self._described = self._described or open_database(self.location or "", SECONDS_TO_DESCRIBE)
        return table_facts(self.outline, self._described, table)

    @functools.cached_property
    def _names(self) -> Names:
        return Names(self.outline)

    @functools.cached_property
    def _chooser(self) -> "Chooser":
        from rft.tasks.sql.schema.choosing import Chooser  # SciPy is slow to import

        return Chooser(self.outline)

    @functools.cached_property
    def _values(self) -> StoredValues:
        with contextlib.suppress(InputError):
            if self.location:
                with contextlib.closing(open_database(self.location, SECONDS_TO_DESCRIBE)) as database:
                    return StoredValues(self.outline, database)
        return StoredValues(self.outline, None)


def _is_plain(stored: list[Stored], question: str) -> bool:
    """Spelled as it is stored, and stored in one place."""
    return len(stored) == 1 and bool(re.search(rf"(?<!\w){re.escape(stored[0].value)}(?!\w)", question))
