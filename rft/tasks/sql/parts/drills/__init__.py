"""Questions with their queries, made from a database alone. This runs in the worker, beside the database.

Each drill follows from the seed and its own number, so it is the same however the work is split into calls.
"""

import functools
import random
import re
import time
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from sqlglot import exp

from rft.tasks.sql.catalog import Catalog, Place
from rft.tasks.sql.database import QueryError, TooSlowError
from rft.tasks.sql.parts.drills.draft import Draft, Link, UnfitError
from rft.tasks.sql.parts.drills.subjects import spoken, subject
from rft.tasks.sql.parts.drills.wordings import SHAPES

_SECONDS_A_CALL, _TRIES, _MOST_ROWS = 1.0, 30, 10_000
_BONES = re.compile(r"\b(?:COUNT|SUM|AVG|MIN|MAX|DISTINCT|GROUP|HAVING|ORDER|LIMIT(?: 1\b)?|NOT IN)\b|,")
_USES = {exp.Where: "tested", exp.Group: "group", exp.AggFunc: "measured", exp.Order: "measured"}
_RANKING = re.compile(r"SELECT .*? (FROM .* ORDER BY (.*) (?:ASC|DESC)) LIMIT (\d+)")

Source = tuple[str, Place | None]
"""A table, and the foreign key along which it is joined."""


class _Model(NamedTuple):
    """What one of the user's queries is like."""

    sources: list[Source]
    weights: list[float]
    """Of each shape."""
    uses: set[tuple[Place, str]]


class Driller:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._subject = functools.cache(functools.partial(subject, catalog))
        self._model = functools.lru_cache(maxsize=2**12)(self._read_model)
        self._is_sound = functools.lru_cache(maxsize=2**14)(self._check)

    def some(
        self, start: int, stop: int, seed: int, like: Sequence[str], held_back: bool
    ) -> list[tuple[str, str] | None]:
        """As many as there is time for. None where a table gave nothing."""
        tables: list[Source] = [(one, None) for one in self._catalog.database.tables]
        random.Random(seed).shuffle(tables)
        turns = [*tables, *((one.table, one) for one in self._links), *tables, *tables]
        deadline, made = time.monotonic() + _SECONDS_A_CALL, []
        for number in range(start, stop) if turns else ():
            rng = random.Random(f"{seed} {number} {held_back}")
            model = self._model(rng.choice(like)) if like and number % 3 else None
            if model:
                made.append(self._drill(rng.choice(model.sources), model.weights, model.uses, held_back, rng))
            else:
                source = turns[(number // 3 if like and not number % 3 else number) % len(turns)]
                made.append(self._drill(source, [one.weight for one in SHAPES], (), held_back, rng))
            if time.monotonic() > deadline:
                break
        return made

    @functools.cached_property
    def _links(self) -> dict[Place, Place]:
        places = (place for table in self._catalog.database.tables for place in self._catalog.places(table))
        return {one: key for one in places if (key := self._catalog.parent(one)) and key.table != one.table}

    def _drill(
        self,
        source: Source,
        weights: Sequence[float],
        uses: Collection[tuple[Place, str]],
        held_back: bool,
        rng: random.Random,
    ) -> tuple[str, str] | None:
        own, link = self._subject(source[0]), source[1] and self._link(source[1])
        for _ in range(_TRIES if own.fields else 0):
            shape = rng.choices(SHAPES, weights)[0]
            needs_link = "{parent" in shape.wordings
            if (needs_link and not link) or (link and not needs_link and "{it}" in shape.query):
                continue
            try:
                draft = Draft(self._catalog, own, link, shape, uses, rng)
                if self._is_sound(query := draft.query()):
                    return draft.question(held_back), query
            except UnfitError:
                continue
            except TooSlowError:  # a few more of those would outlast the worker
                break
        return None

    def _link(self, child: Place) -> Link:
        key = self._links[child]
        parent = self._subject(key.table)
        # A flight has two airports, so each goes by its key's name.
        if sum((one.table, to.table) == (child.table, key.table) for one, to in self._links.items()) > 1:
            role = re.sub(r" (id|code|key)$", "", spoken(child.column))
            parent = replace(parent, noun=role if parent.noun in role else f"{role} {parent.noun}")
        return Link(child, key, parent)

    def _check(self, query: str) -> bool:
        """Whether it returns something, and no tie or NULL decides what."""
        run = self._catalog.database.run
        try:
            if ranking := _RANKING.fullmatch(query):
                rest, key, limit = ranking.groups()
                keys = [one for (one,) in run(f"SELECT {key} {rest} LIMIT {int(limit) + 1}").rows]
                if len(set(keys) - {None}) <= int(limit):
                    return False
            unsorted = query if ranking else query.partition(" ORDER BY ")[0]
            rows = run(f"SELECT * FROM ({unsorted}) AS t LIMIT {_MOST_ROWS + 1}").rows
        except TooSlowError:
            raise
        except QueryError:
            return False
        return len(rows) <= _MOST_ROWS and any(one not in (None, "", "0") for row in rows for one in row)

    def _read_model(self, query: str) -> _Model | None:
        tree = self._catalog.parse(query)
        if not tree or not (tables := self._catalog.tables_of(tree)):
            return None
        uses = set()
        for column in tree.find_all(exp.Column):
            if (place := self._catalog.place(column)) and not column.find_ancestor(exp.Join):
                clause = column.find_ancestor(exp.Select, *_USES)
                uses.add(
                    (place, next((use for kind, use in _USES.items() if isinstance(clause, kind)), "shown"))
                )
        joins: list[Source] = [
            (one.table, one)
            for one, key in self._links.items()
            if one.table in tables and key.table in tables
        ]
        bones = _skeleton(re.sub(r"'[^']*'|\bIN \((?!SELECT)[^)]*\)", "", self._catalog.write(tree)))
        others = (_skeleton(one.query) for one in SHAPES)
        distances = [(bones - one).total() + (one - bones).total() for one in others]
        weights = [shape.weight / 10**far for shape, far in zip(SHAPES, distances, strict=True)]
        return _Model(joins or [(one, None) for one in tables], weights, uses)


def _skeleton(query: str) -> Counter[str]:
    """Its operations, whichever the aggregate, and a comma for each further column."""
    query = re.sub(r"{[FESX]}|\b(AVG|MIN|MAX)\b", "SUM", query)
    return Counter(_BONES.findall(re.sub(r"\bNOT ([\w.]+) IN\b", "NOT IN", query)))
