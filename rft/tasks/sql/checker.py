"""Running a query and judging its rows. This runs in a worker, never in the loop's process."""

import functools
from collections import Counter
from dataclasses import asdict, dataclass, replace
from typing import Any

from sqlglot import exp

from rft.core.errors import InputError
from rft.core.types import Grade
from rft.tasks.protocol import SANDBOX_LACKS
from rft.tasks.sql.catalog import Catalog
from rft.tasks.sql.database import QueryError, Result, TooSlowError
from rft.tasks.sql.faults.inspecting import Inspector, unknown_value
from rft.tasks.sql.faults.mending import Mender
from rft.tasks.sql.location import databases_in, open_database
from rft.tasks.sql.luck.copies import Copies
from rft.tasks.sql.luck.doubts import giveaway, misfit
from rft.tasks.sql.luck.examiner import Examiner, Finding
from rft.tasks.sql.luck.support import Support
from rft.tasks.sql.luck.wording import Wording
from rft.tasks.sql.parts.composer import Composer
from rft.tasks.sql.parts.drills import Driller
from rft.tasks.sql.rows import Comparison, Row, nearness, written_rows
from rft.tasks.sql.syntax import sorts, statements
from rft.tasks.sql.text import is_query
from rft.tasks.sql.ties import ranking

# A query that fails scores 0, and a wrong one never 1.
_SCORE_EMPTY, _SCORE_RUNS, _SCORE_NEAREST = 0.05, 0.1, 0.9
_MOST_OPEN = 32


@dataclass(frozen=True)
class _Expected:
    """One acceptable result."""

    rows: list[Row]
    comparison: Comparison
    reference: exp.Expr | None = None
    needs_table: bool = True


class Checkers:
    """One for each database that was lately asked about."""

    def __init__(self, location: str, **settings: Any) -> None:
        self._locations, self._settings = databases_in(location) or {"": location}, settings
        self._open: dict[str, Checker] = {}
        if "" in self._locations:  # loading is not counted against a call's time
            self._open[""] = Checker(location, **settings)

    def __call__(self, database: str = "", **arguments: Any) -> Any:
        if database not in self._locations:
            raise InputError(f"task.database has no database {database!r}")
        checker = self._open.pop(database, None) or Checker(self._locations[database], **self._settings)
        self._open[database] = checker
        if len(self._open) > _MOST_OPEN:
            self._open.pop(next(iter(self._open))).close()
        return checker(**arguments)


class Checker:
    """The worker calls the method that `action` names."""

    def __init__(self, database: str, seconds: float, memory_mb: int, **comparison: bool) -> None:
        self._database, self._seconds = open_database(database, seconds, memory_mb), seconds
        self._comparison = Comparison(**comparison)
        self._catalog = Catalog(self._database)
        self._copies, self._support = Copies(self._catalog, seconds), Support(self._catalog)
        self.drills = Driller(self._catalog).some
        self._expected = functools.lru_cache(maxsize=16)(self._read_answer)
        self._wording = functools.lru_cache(maxsize=16)(Wording)

    def __call__(self, action: str = "grade", **arguments: str) -> Any:
        result = getattr(self, action)(**arguments)
        return asdict(result) if isinstance(result, Grade | Finding) else result

    def close(self) -> None:
        self._database.close()

    def grade(self, query: str, answer: str, question: str) -> Grade:
        acceptable = self._expected(answer)
        try:
            result = self._database.run(query)
        except QueryError as error:
            tree = self._catalog.parse(query) if isinstance(error, TooSlowError) else None
            # It ends on a few rows, so it may be right, and slow only because the database is large.
            if tree and not self._copies.is_endless(tree):
                return Grade("unknown", feedback=f"{SANDBOX_LACKS}: {error}.")
            return Grade("wrong", feedback=error.feedback)
        return self._judge(query, result, acceptable, question)

    def inspect(self, query: str, question: str, mending: bool) -> dict[str, Any]:
        return vars(Inspector(self._catalog, self._copies, self._wording(question), mending).inspect(query))

    def mends(self, query: str, answer: str, question: str) -> list[str]:
        rows = self._expected(answer)[0].rows
        mender = Mender(self._catalog, guesses=True)
        return mender.mends(query, len(rows[0]), self._wording(question)) if rows else []

    def examine(self, query: str, answer: str, question: str, other: str | None = None) -> Finding:
        """A success by itself, or beside `other`. A reference query leaves nothing open."""
        acceptable, trees = (
            self._expected(answer),
            [self._catalog.parse(one) for one in (query, other or query)],
        )
        if acceptable[0].reference or not trees[0] or not trees[1]:
            return Finding()

        def passes(tree: exp.Expr, comparison: Comparison) -> bool:
            try:
                got = self._catalog.run(tree)
            except QueryError:
                return False
            return any(self._matches(got, tree, replace(one, comparison=comparison)) for one in acceptable)

        examiner = Examiner(
            self._catalog,
            self._copies,
            self._support,
            self._wording(question),
            acceptable[0].comparison,
            passes,
            rows=acceptable[0].rows,
            seconds=2 * self._seconds,
        )
        return examiner.compare(trees[0], trees[1]) if other else examiner.examine(trees[0])

    def compose(self, edit: str, **arguments: Any) -> Any:
        return getattr(Composer(self._catalog), edit)(**arguments)

    def finds_its_values(self, query: str) -> bool:
        """Whether each text that it looks up is stored where it looks."""
        tree = self._catalog.parse(query)
        return tree is not None and not unknown_value(tree, self._catalog)

    def _read_answer(self, answer: str) -> list[_Expected]:
        if not is_query(answer):
            return [
                _Expected(rows, replace(self._comparison, exported=True)) for rows in written_rows(answer)
            ]
        return list(map(self._run_reference, statements(answer, self._database.grammar)))

    def _run_reference(self, query: str) -> _Expected:
        try:
            result = self._database.run(query)
        except QueryError as error:
            raise InputError(f"the reference query does not run: {error}") from None
        tree = self._catalog.parse(query)
        comparison = replace(self._comparison, ordered=self._comparison.ordered or bool(tree and sorts(tree)))
        return _Expected(result.rows, comparison, tree, result.reads_table)

    def _judge(self, query: str, result: Result, acceptable: list[_Expected], question: str) -> Grade:
        got, (comparison, wanted) = result.rows, (acceptable[0].comparison, acceptable[0].rows)
        if all(one.needs_table for one in acceptable) and not result.reads_table:
            return Grade("wrong", feedback="The query reads no table. Its rows must come from the database.")
        tree = self._catalog.parse(query)
        if met := [one for one in acceptable if self._matches(got, tree, one)]:
            doubt = min((self._doubt(tree, got, one, question) for one in met), key=len) if tree else ""
            return Grade(
                "correct", 1.0, "The rows are right.", met[0].comparison.spelling(met[0].rows), doubt
            )
        score = _SCORE_RUNS + (_SCORE_NEAREST - _SCORE_RUNS) * nearness(got, wanted) if got else _SCORE_EMPTY
        spelling = comparison.spelling(got)
        return Grade("wrong", round(score, 4), _difference(got, wanted, comparison, spelling), spelling)

    def _matches(self, got: list[Row], query: exp.Expr | None, expected: _Expected) -> bool:
        comparison, wanted = expected.comparison, expected.rows
        if comparison.same(got, wanted):
            return True
        if not comparison.ordered or not got or len(got) != len(wanted):
            return False
        if expected.reference:
            ranked = ranking(expected.reference, len(wanted[0]), self._catalog.run)
            return bool(ranked and ranked.allows(got, comparison))
        # Written rows do not show their ties, so the query's own count. One that ties them all sorts nothing.
        aligned = next(comparison.alignments(got, wanted), None)
        ranked = ranking(query, len(got[0]), self._catalog.run) if query and aligned else None
        if not aligned or not ranked or len(set(ranked.places)) < 2 or len(ranked.places) != len(got):
            return False
        return Counter(zip(ranked.places, aligned, strict=True)) == Counter(
            zip(ranked.places, wanted, strict=True)
        )

    def _doubt(self, query: exp.Expr, got: list[Row], expected: _Expected, question: str) -> str:
        reference, wording = expected.reference, self._wording(question)
        if query == reference:
            return ""
        if doubt := giveaway(query, got, reference, wording):
            return doubt
        if not reference:
            return misfit(query, wording, self._catalog)
        if self._copies.differ(query, reference, expected.comparison):
            return "On a changed copy of the database, its rows differ from the reference query's."
        if reference.args.get("distinct") and len(set(got)) < len(got):
            return "The query repeats rows, and the reference query does not."
        return "" if misfit(reference, wording, self._catalog) else misfit(query, wording, self._catalog)


def _difference(got: list[Row], wanted: list[Row], comparison: Comparison, spelling: str) -> str:
    """In words that do not give the expected values away."""
    if not got:
        return f"The query returns no rows, and should return {_count(len(wanted), 'row')}."
    if replace(comparison, ordered=False).same(got, wanted):
        return "The query returns the right rows in the wrong order."
    if replace(comparison, ordered=False, duplicates=False).same(got, wanted):
        return "The query returns the right rows, but not each the right number of times."
    if wanted and len(got[0]) != len(wanted[0]):
        return f"The query returns {_count(len(got[0]), 'column')}, and should return {len(wanted[0])}."
    own, right = ({frozenset(row) for row in rows} for rows in (got, wanted))
    if own == right:
        return "The query returns the right values, but some in the wrong column."
    return (
        f"The query returns {spelling}. That has {_count(len(own - right), 'row')} too many, "
        f"and lacks {len(right - own):,} of the {len(right):,} expected."
    )


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
