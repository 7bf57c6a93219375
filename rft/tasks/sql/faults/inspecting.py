"""Checking a query without a reference: it runs, finds something, and fits the question. In a worker."""

import itertools
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal

from sqlglot import exp

from rft.core.types import Check, CheckVerdict
from rft.tasks.sql.catalog import Catalog
from rft.tasks.sql.database import QueryError, Result, TooSlowError
from rft.tasks.sql.faults.mending import Mender
from rft.tasks.sql.luck.copies import Copies
from rft.tasks.sql.luck.doubts import misfit
from rft.tasks.sql.luck.wording import Wording, parts_of
from rft.tasks.sql.rows import cell, values_of
from rft.tasks.sql.syntax import operands, selects_constants, text_of, user_of

_LONGEST_MENDED, _MOST_OFFERED = 4000, 12


@dataclass(frozen=True)
class Inspector:
    catalog: Catalog
    copies: Copies
    question: Wording
    mending: bool

    def inspect(self, query: str) -> Check:
        tree = self.catalog.parse(query)
        try:
            result = self.catalog.database.run(query)
        except TooSlowError as error:
            # If it ends on a few rows, it is slow only because the database is large.
            is_endless = tree is None or self.copies.is_endless(tree)
            return Check("failed" if is_endless else "unchecked", error.feedback)
        except QueryError as error:
            if tree and self._asks_for_what_is_not_there(tree):
                return Check("failed", error.feedback, is_beyond_data=True)
            return Check("failed", error.feedback, mends=self._mends(query))
        verdict, feedback = self._judged(tree, result)
        mends = self._mends(query) if verdict != "passed" or _is_nothing(result) else ()
        if mends and verdict == "passed":
            verdict, feedback = "empty", "The query counts nothing, and misspells a stored value."
        rows = tuple(tuple(map(_plain, row)) for row in result.values)
        return Check(verdict, feedback, result.columns, rows, mends)

    def _asks_for_what_is_not_there(self, tree: exp.Expr) -> bool:
        """The question names a column that is like no real one, and no text shows which was meant."""
        catalog = self.catalog
        real = [
            name
            for table in catalog.database.tables
            for name in (table, *(one.column for one in catalog.places(table)))
        ]
        return any(
            not catalog.may_exist(column)
            and self.question.names_whole(column.name)
            and not any(one.is_string for one in operands(user_of(column), exp.Literal))
            and not any(map(Wording(" ".join(parts_of(column.name))).named_by, real))
            for column in tree.find_all(exp.Column)
        )

    def _judged(self, tree: exp.Expr | None, result: Result) -> tuple[CheckVerdict, str]:
        if not result.reads_table or (tree and selects_constants(tree)):
            return "doubtful", "The query selects nothing from a table."
        if tree and (fault := misfit(tree, self.question, self.catalog)):
            return "doubtful", fault
        # Only some of a large table's values are known, so an unknown one is no fault by itself.
        unknown = unknown_value(tree, self.catalog) if tree and _is_nothing(result) else ""
        if unknown or values_of(result.rows) <= {None}:
            return "empty", f"The query finds nothing. {unknown}".strip()
        return "passed", ""

    def _mends(self, query: str) -> tuple[str, ...]:
        if not self.mending or len(query) > _LONGEST_MENDED:
            return ()
        drafts = Mender(self.catalog, guesses=False).mends(query, sys.maxsize, self.question)
        return tuple(itertools.islice(self._finding_something(drafts), _MOST_OFFERED))

    def _finding_something(self, queries: list[str]) -> Iterator[str]:
        for query in queries:
            try:
                if not _is_nothing(self.catalog.database.run(query)):
                    yield query
            except TooSlowError:  # the others are much the same
                return
            except QueryError:
                continue


def unknown_value(tree: exp.Expr, catalog: Catalog) -> str:
    """A text that is not stored where the query looks it up, in words. Empty if there is none."""
    for column in tree.find_all(exp.Column):
        if (place := catalog.place(column)) and catalog.kind(place) == "text":
            for literal in operands(user_of(column), exp.Literal):
                if text_of(literal) not in catalog.values(place):
                    return f"{place.table}.{place.column} holds no {literal.name[:80]!r}."
    return ""


def _is_nothing(result: Result) -> bool:
    return values_of(result.rows) <= {None, "0"}


def _plain(value: object) -> object:
    """As JSON can hold it."""
    if isinstance(value, float | Decimal) and math.isfinite(value):
        return int(value) if isinstance(value, Decimal) and value == int(value) else float(value)
    return value if isinstance(value, int) else cell(value)
