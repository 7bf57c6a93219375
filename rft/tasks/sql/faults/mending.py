"""Mending a query that has the right form, but looks in the wrong column or misspells a stored value.

A model sees the columns' names and not their contents, so it cannot know that `traverse` holds states, or
that they are in lower case. The database knows. No expected value is used, so none can get into a query.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from sqlglot import exp

from rft.core.identity import fold
from rft.tasks.sql.catalog import Catalog
from rft.tasks.sql.faults.joining import with_columns_at_home
from rft.tasks.sql.luck.doubts import misfit
from rft.tasks.sql.luck.wording import Wording, parts_of

# With more guesses, one is right by luck.
MOST_FAULTS, MOST_MENDS = 3, 32
_MOST_DRAFTS = 256


class _Use(NamedTuple):
    """A column as a query uses it. Equal uses are mended alike."""

    name: str
    text: str | None
    """What is looked up in it."""
    tables: tuple[str | None, ...]


class Mender:
    def __init__(self, catalog: Catalog, *, guesses: bool) -> None:
        """With `guesses`, any column may stand in for a missing one. That takes expected rows to judge."""
        self._catalog, self._guesses = catalog, guesses

    def mends(self, query: str, width: int, question: Wording) -> list[str]:
        """Queries that differ from `query` only at its faults, and select at most `width` columns."""
        original = self._catalog.parse(query)
        if not isinstance(original, exp.Select):
            return []
        starts = dict.fromkeys([with_columns_at_home(original, self._catalog), original.copy()])
        made = (one for start in list(starts) for one in self._drafts(start, width, question))
        drafts = (one for one in made if one != original)
        sound = (one for one in drafts if not misfit(one, question, self._catalog))
        return list(map(self._catalog.write, itertools.islice(sound, MOST_MENDS)))

    def _drafts(self, tree: exp.Select, width: int, question: Wording) -> Iterator[exp.Select]:
        for count in list(tree.find_all(exp.Count)):
            if isinstance(count.this, exp.Column) and not self._catalog.may_exist(count.this):
                count.set("this", exp.Star())
        cures = {
            self._use(column): sorted(found, key=lambda use: -len(question.named_by(use.name)))
            for column in tree.find_all(exp.Column)
            if (found := self._cures(column, question)) is not None
        }
        if len(cures) > MOST_FAULTS:
            return
        choices = (dict(zip(cures, choice, strict=True)) for choice in itertools.product(*cures.values()))
        made = (one for choice in choices for one in _narrowed(self._cured(tree, choice), width))
        yield from itertools.islice(made, _MOST_DRAFTS)

    def _cures(self, column: exp.Column, question: Wording) -> list[_Use] | None:
        """None if nothing is amiss."""
        use, exists = self._use(column), self._catalog.may_exist(column)
        places = [place for table in use.tables for place in self._catalog.places(table)]
        if use.text:
            stored = ((place.column, self._catalog.values(place).get(fold(use.text))) for place in places)
            holding = [use._replace(name=name, text=text) for name, text in dict.fromkeys(stored) if text]
            ignores_case = isinstance(column.parent, exp.Like)
            if any(fold(one.name) == use.name and (ignores_case or one.text == use.text) for one in holding):
                return None
            return holding or (None if exists else [])
        if exists:
            return None
        # Some column or other always happens to sort the right row first.
        if isinstance(column.parent, exp.Ordered):
            return []
        meant = Wording(" ".join(parts_of(column.name)))
        return [
            use._replace(name=name)
            for name in dict.fromkeys(place.column for place in places)
            if self._guesses or meant.named_by(name) or question.names_whole(name)
        ]

    def _cured(self, tree: exp.Select, cures: dict[_Use, _Use]) -> exp.Select:
        tree = tree.copy()
        for column in list(tree.find_all(exp.Column)):
            if cure := cures.get(self._use(column)):
                column.set("this", self._catalog.name(cure.name))
                if cure.text and isinstance(column.parent, exp.EQ | exp.NEQ):
                    column.parent.set("expression", exp.Literal.string(cure.text))
        return tree

    def _use(self, column: exp.Column) -> _Use:
        test, text = column.parent, None
        if (
            isinstance(test, exp.EQ | exp.NEQ | exp.Like)
            and test.this is column
            and test.expression.is_string
        ):
            text = test.expression.name.strip("%")
        return _Use(fold(column.name), text, tuple(next(self._catalog.scopes(column), ())))


def _narrowed(tree: exp.Select, width: int) -> Iterator[exp.Select]:
    for kept in itertools.combinations(tree.selects, min(width, len(tree.selects))):
        yield tree.select(*(one.copy() for one in kept), append=False)
