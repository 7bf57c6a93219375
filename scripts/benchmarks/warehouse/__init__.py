"""A generated database of 300 tables and 5,000 columns, and questions with the tables that they need.

Forty things each have a table, and tables around it that share its words: archives, notes, summaries.
A `legacy` schema has short names in capitals, and neither comments nor declared keys.
"""

import random
import re
import sqlite3
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

TABLES, COLUMNS, _ROWS = 300, 5000, 80
# Name, what people call it, and a column of its own.
_AROUND = (
    ("{one}_notes", "notes", "word_count"),
    ("{one}_attachments", "attachments", "file_size"),
    ("{one}_status_history", "status history", "days_in_status"),
    ("{one}_approvals", "approvals", "approval_level"),
    ("{one}_audit_log", "audit log entries", "changed_fields"),
    ("{one}_monthly_summary", "monthly summaries", "record_count"),
    ("{many}_archive", "", ""),
    ("stg_{many}", "", ""),
)
_USUAL = """created_at updated_at deleted_at created_by updated_by description external_ref
source_system is_active version sort_order batch_number valid_from valid_to owner_name comment_text
row_hash load_date priority_flag total_count region_label"""
_SYLLABLES = "ba", "dor", "el", "fi", "gan", "hé", "jo", "kal", "lu", "mir", "nö", "pra", "sã", "tev", "zu"


@dataclass
class Thing:
    table: str
    word: str
    parents: list[str]
    columns: dict[str, tuple[str, list[str]]]
    """Each with people's word, and its values if they are few."""
    names: list[str] = field(default_factory=list)
    around: list[tuple[str, str, str]] = field(default_factory=list)

    @property
    def one(self) -> str:
        return _singular(self.table)


def _singular(word: str) -> str:
    endings = ((r"ies$", "y"), (r"oses$", "osis"), (r"(ch|pus)es$", r"\1"), (r"(?<![si])s$", ""))
    return next((re.sub(old, new, word) for old, new in endings if re.search(old, word)), word)


@dataclass(frozen=True)
class Asked:
    question: str
    tables: frozenset[str]
    own_words: str
    """How many of its tables and columns it calls otherwise than the schema does: none, some or all."""


class Warehouse:
    def __init__(self, vocabulary: str, seed: int, *, legacy: bool) -> None:
        self._rng, self._legacy = random.Random(seed), legacy
        lines = Path(__file__).with_name(f"{vocabulary}.txt").read_text().splitlines()[1:]
        self._things = {one.table: one for one in map(self._thing, lines)}
        around = [(thing, kind) for thing in self._things.values() for kind in _AROUND]
        for thing, (name, word, column) in self._rng.sample(around, TABLES - len(self._things)):
            thing.around.append((name.format(one=thing.one, many=thing.table), word, column))

    def write(self, path: Path) -> None:
        tables = []
        for thing in self._things.values():
            own = {"name": thing.names} | {name: values for name, (_, values) in thing.columns.items()}
            tables.append((thing.table, thing.parents, own))
            for name, _, column in thing.around:
                tables.append((name, [thing.table], {column: []}) if column else (name, thing.parents, own))
        spare = COLUMNS - sum(1 + len(parents) + len(own) for _, parents, own in tables)
        with closing(sqlite3.connect(path)) as connection, connection:
            for number, (name, parents, own) in enumerate(tables):
                count = spare // TABLES + (number < spare % TABLES)
                usual = ["status", *self._rng.sample(_USUAL.split(), count - 1)]
                states = ["Open", "Closed", "Pending"]
                more = {one: states if one == "status" else [] for one in usual}
                self._write_table(connection, name, parents, own | more)

    def spelled(self, name: str) -> str:
        """In a legacy schema, a long word loses its end or its vowels."""
        if not self._legacy:
            return name

        def short(word: str) -> str:
            word = word if word == "status" else _singular(word)
            if len(word) < 8:
                return word
            return (
                word[: 5 + (len(word) > 8)] if ord(word[1]) % 2 else word[0] + re.sub("[aeiou]", "", word[1:])
            )

        return "_".join(map(short, name.split("_"))).upper()

    def question(self) -> Asked:
        rng, others = self._rng, []

        def said(name: str, word: str) -> str:
            others.append(rng.random() < 1 / 3)
            return word if others[-1] else name.replace("_", " ")

        def noun(thing: Thing) -> str:
            return said(thing.one, thing.word)

        def nouns(thing: Thing) -> str:
            return said(thing.table, re.sub(r"(?<=[^ae])ys$", "ies", f"{thing.word}s").replace("sss", "sses"))

        def column(thing: Thing) -> str:
            name = rng.choice([name for name, (_, values) in thing.columns.items() if not values])
            return said(name, thing.columns[name][0])

        def value(thing: Thing) -> str:
            name = rng.choice(thing.names)
            return name.translate(str.maketrans("éöã", "eoa")) if rng.random() < 0.5 else name

        path = [thing := rng.choice(list(self._things.values()))]
        for _ in range(rng.choice((0, 0, 1, 1, 2))):
            path += [self._things[rng.choice(path[-1].parents)]] if path[-1].parents else []
        far, tables = path[-1], {one.table for one in path}
        kinds = [one for _, values in far.columns.values() for one in values]
        beside = [one for one in thing.around if one[1]]
        alone = [
            lambda: f"Which {nouns(thing)} have a {column(thing)} above 40?",
            lambda: f"What is the {column(thing)} of {value(thing)}?",
            lambda: f"Show me the five {nouns(thing)} with the highest {column(thing)}.",
            lambda: f"How many {rng.choice(kinds or ['pending']).lower()} {nouns(thing)} do we have?",
        ]
        joined = [
            lambda: f"What is the average {column(thing)} of {nouns(thing)} for each {noun(far)}?",
            lambda: f"How many {nouns(thing)} does {value(far)} have?",
            lambda: f"List the {nouns(thing)} whose {noun(far)} has a {column(far)} under 10.",
            lambda: f"Which {noun(far)} has the most {nouns(thing)}?",
            lambda: f"Total {column(thing)} for the {noun(far)} {value(far)}, please.",
        ]
        if len(path) == 1 and beside and rng.random() < 0.2:
            name, word, own = rng.choice(beside)
            tables.add(name)
            text = f"What is the largest {said(own, own.replace('_', ' '))} in the {word} of {value(thing)}?"
            others = [False]
        else:
            text = rng.choice(joined if len(path) > 1 else alone)()
        own_words = "all" if all(others) else "some" if any(others) else "none"
        return Asked(text, frozenset(map(self.spelled, tables)), own_words)

    def _thing(self, line: str) -> Thing:
        table, word, parents, listed = (part.strip() for part in line.split("|"))
        columns = {}
        for one in listed.split("; "):
            name, said, values = re.split("[=:]", one + ":")[:3]
            columns[name] = said, list(filter(None, values.split("/")))
        made = ("".join(self._rng.choices(_SYLLABLES, k=3)).title() for _ in range(2 * _ROWS))
        names = [f"{first} {next(made)}" for first in made]
        return Thing(table, word, parents.split(), columns, names)

    def _write_table(
        self, connection: sqlite3.Connection, table: str, parents: list[str], columns: dict[str, list[str]]
    ) -> None:
        name, rng = self.spelled, self._rng
        lines = ["id INTEGER PRIMARY KEY"]
        for parent in parents:
            key = f"{name(self._things[parent].one + '_id')} INTEGER"
            lines.append(key if self._legacy else f"{key} REFERENCES {parent}(id)")
        lines += [f'"{name(one)}" {"TEXT" if values else "INTEGER"}' for one, values in columns.items()]
        thing = self._things.get(table)
        comment = f"/* One row for each {thing.word} */" if thing and rng.random() < 1 / 3 else ""
        connection.execute(
            f'CREATE TABLE "{name(table)}" {comment * (not self._legacy)} ({", ".join(lines)})'
        )
        rows = [
            [
                row + 1,
                *(rng.randint(1, _ROWS) for _ in parents),
                *(own[row % len(own)] if own else rng.randrange(100) for own in columns.values()),
            ]
            for row in range(_ROWS)
        ]
        connection.executemany(f'INSERT INTO "{name(table)}" VALUES ({", ".join("?" * len(lines))})', rows)
