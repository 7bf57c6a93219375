"""Which tables the user's own words go with, as their definitions and solved queries show."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from rft.core.identity import digest
from rft.core.meanings import meanings_in, stem
from rft.tasks.sql.luck.wording import as_typed, words_of
from rft.tasks.sql.schema.outline import Outline
from rft.tasks.sql.schema.values import SMALL_WORDS

_TEXT = re.compile(r"'[^']*'")
_NAME = re.compile(r'"([^"]+)"|`([^`]+)`|\[([^\]]+)\]|(\w+)')
_MOST_OWNERS = 3


@dataclass(eq=False)
class Usage:
    """A run keeps it, so words are hashed: a purged question leaves no text here."""

    phrases: dict[str, list[str]] = field(default_factory=dict)
    """Each defined phrase, with the tables that a question needs if it has it."""
    counts: dict[str, dict[str, int]] = field(default_factory=dict)
    """For each word's stem, the solved questions that had it: by table, and under "" in all."""

    def define(self, phrase: str, tables: list[str]) -> None:
        if key := " ".join(map(_key, words_of(phrase))):
            self.phrases[key] = list(dict.fromkeys([*self.phrases.get(key, ()), *tables]))

    def count(self, question: str, query: str, tables: list[str]) -> None:
        """Names and other values are left out. They say nothing of the next question."""
        values = set(words_of(" ".join(_TEXT.findall(query))))
        plain = (word for word in as_typed(question) if word.isalpha() and word.islower())
        for word in dict.fromkeys(_key(one) for one in plain if one not in SMALL_WORDS and one not in values):
            own = self.counts.setdefault(word, {})
            own |= {table: own.get(table, 0) + 1 for table in ("", *tables)}

    def needed(self, question: str) -> list[str]:
        said = set(map(_key, words_of(question)))
        return [
            table for one, tables in self.phrases.items() if said.issuperset(one.split()) for table in tables
        ]

    def shares(self, word: str) -> dict[str, float]:
        own = self.counts.get(_key(word), {})
        return {table: count / (own[""] + 0.5) for table, count in own.items() if table}


class Names:
    """Finds tables in a query, a piece of one, or a sentence about one."""

    def __init__(self, outline: Outline) -> None:
        self._tables: dict[str, list[str]] = defaultdict(list)
        self._owners: dict[str, list[str]] = defaultdict(list)
        for name, table in outline.tables.items():
            self._tables[name.rpartition(".")[2].casefold()].append(name)
            for column in table.columns:
                self._owners[column.casefold()].append(name)

    def tables_in(self, text: str) -> list[str]:
        """Those that it names, and for a column of none of them, the few that have it."""
        names = ["".join(one).casefold() for one in _NAME.findall(_TEXT.sub("", text))]
        tables = [table for name in names for table in self._tables.get(name, ())]
        for owners in (self._owners.get(name, []) for name in names):
            if len(owners) <= _MOST_OWNERS and set(tables).isdisjoint(owners):
                tables += owners
        return list(dict.fromkeys(tables))

    def defined_in(self, lesson: str) -> Iterator[tuple[str, list[str]]]:
        return ((one.phrase, self.tables_in(one.piece)) for one in meanings_in(lesson))


@functools.lru_cache(maxsize=2**16)
def _key(word: str) -> str:
    return digest(stem(word))[:10]
