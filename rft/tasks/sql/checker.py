"""Running a query and judging its rows. This runs in a worker, never in the loop's process."""

import functools
from dataclasses import asdict, dataclass, replace
from typing import Any

from rft.core.errors import InputError
from rft.core.types import Grade
from rft.tasks.sql.database import QueryError, Result
from rft.tasks.sql.doubts import Doubts
from rft.tasks.sql.location import open_database
from rft.tasks.sql.mending import Mender
from rft.tasks.sql.rows import Comparison, Row, nearness, written_rows
from rft.tasks.sql.syntax import Syntax
from rft.tasks.sql.text import is_query

# A query that fails scores 0, and a wrong one never 1.
_SCORE_EMPTY, _SCORE_RUNS, _SCORE_NEAREST = 0.05, 0.1, 0.9


@dataclass(frozen=True)
class _Expected:
    readings: list[list[Row]]
    comparison: Comparison
    reference: Syntax | None = None
    needs_table: bool = True


class Checker:
    def __init__(
        self, database: str, seconds: float, memory_mb: int, ordered: bool, duplicates: bool
    ) -> None:
        self._database = open_database(database, seconds, memory_mb)
        self._comparison = Comparison(ordered, duplicates)
        self._doubts = Doubts(self._database)
        self._mender = Mender(self._database)
        self._expected = functools.lru_cache(maxsize=16)(self._read_answer)

    def __call__(self, query: str, answer: str, question: str = "", mend: bool = False) -> Any:
        """The query's grade, or with `mend` its mends."""
        expected = self._expected(answer)
        if mend:
            rows = expected.readings[0]
            return self._mender.mends(query, len(rows[0])) if rows else []
        try:
            return asdict(self._judge(query, self._database.run(query), expected, question))
        except QueryError as error:
            return asdict(Grade("wrong", feedback=f"The query failed: {str(error)[:300].rstrip('.')}."))

    def _read_answer(self, answer: str) -> _Expected:
        if not is_query(answer):
            return _Expected(written_rows(answer), self._comparison)
        try:
            result = self._database.run(answer)
        except QueryError as error:
            raise InputError(f"the reference query does not run: {error}") from None
        syntax = Syntax(answer, self._database.grammar)
        comparison = replace(self._comparison, ordered=self._comparison.ordered or syntax.sorts)
        return _Expected([result.rows], comparison, syntax, result.reads_table)

    def _judge(self, query: str, result: Result, expected: _Expected, question: str) -> Grade:
        got, comparison, wanted = result.rows, expected.comparison, expected.readings[0]
        if expected.needs_table and not result.reads_table:
            return Grade("wrong", feedback="The query reads no table. Its rows must come from the database.")
        for rows in expected.readings:
            if comparison.same(got, rows):
                syntax = Syntax(query, self._database.grammar)
                doubt = self._doubts.of(syntax, rows, expected.reference, question)
                return Grade("correct", 1.0, "The rows are right.", comparison.spelling(rows), doubt)
        score = _SCORE_RUNS + (_SCORE_NEAREST - _SCORE_RUNS) * nearness(got, wanted) if got else _SCORE_EMPTY
        spelling = comparison.spelling(got)
        return Grade("wrong", round(score, 4), _difference(got, wanted, comparison, spelling), spelling)


def _difference(got: list[Row], wanted: list[Row], comparison: Comparison, spelling: str) -> str:
    """In words that do not give the expected values away."""
    if not got:
        return f"The query returns no rows, and should return {_count(len(wanted), 'row')}."
    if wanted and len(got[0]) != len(wanted[0]):
        return f"The query returns {_count(len(got[0]), 'column')}, and should return {len(wanted[0])}."
    if replace(comparison, ordered=False).same(got, wanted):
        return "The query returns the right rows in the wrong order."
    if Comparison(ordered=False, duplicates=False).same(got, wanted):
        return "The query returns the right rows, but not each the right number of times."
    own, right = ({frozenset(row) for row in rows} for rows in (got, wanted))
    return (
        f"The query returns {spelling}. That has {_count(len(own - right), 'row')} too many, "
        f"and lacks {len(right - own):,} of the {len(right):,} expected."
    )


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
