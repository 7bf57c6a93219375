"""Whether expected rows, with the question, single out a query.

One rule: a success is taught only if it accounts for what the question names, and beats every other query
that returns the same rows here and other rows on changed copies. The question decides between two such
queries. Where it cannot, they are *level*, and the model's likelihood has the last word.
"""

import contextlib
import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from sqlglot import exp

from rft.tasks.sql.catalog import Catalog
from rft.tasks.sql.database import QueryError
from rft.tasks.sql.luck import support
from rft.tasks.sql.luck.copies import Copies
from rft.tasks.sql.luck.doubts import misfit
from rft.tasks.sql.luck.variants import Variant, Variants
from rft.tasks.sql.luck.wording import Wording
from rft.tasks.sql.rows import Comparison, Row
from rft.tasks.sql.syntax import bare, sorts
from rft.tasks.sql.ties import ranking

_MOST_ADDITIONS = 32


@dataclass
class Finding:
    doubt: str = ""
    better: list[str] = field(default_factory=list)
    """Queries to try in its place."""
    level: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    own: str = ""
    """The query itself, spelled as the others are."""
    guesses: dict[str, str] = field(default_factory=dict)
    """By each condition that neither rows nor question settle: the doubt, unless a trusted query has it."""


@dataclass(frozen=True)
class Examiner:
    catalog: Catalog
    copies: Copies
    support: support.Support
    question: Wording
    comparison: Comparison
    passes: Callable[[exp.Expr, Comparison], bool]
    rows: list[Row]
    """The expected ones."""
    seconds: float

    def examine(self, query: exp.Expr) -> Finding:
        variants = Variants(query, self.question, self.catalog)
        found = Finding(self._shortfall(query), own=self.catalog.write(query))
        found.ignored = support.ignored_words(query, self.question)
        if found.doubt:
            additions = itertools.islice(variants.additions(self.support), _MOST_ADDITIONS)
            found.better += map(self.catalog.write, additions)
        own, deadline = self.support.of(query, self.question), time.monotonic() + self.seconds
        for variant in variants:
            theirs = self.support.of(variant.query, self.question)
            if (theirs >= own or variant.edit in ("idle", "guessed")) and self._is_rival(query, variant):
                self._weigh(found, variant, theirs > own)
            # On a large database each variant is slow. Those that most often show luck come first.
            if time.monotonic() > deadline:
                break
        return found

    def compare(self, query: exp.Expr, other: exp.Expr) -> Finding:
        """With another success for the same question."""
        exact = replace(self.comparison, ordered=True, duplicates=True)
        has_more = (sorts(other) and not sorts(query)) or (
            other.find(exp.Distinct) and not query.find(exp.Distinct)
        )
        if has_more and self.passes(other, exact) and not self.passes(query, exact):
            return Finding("Another query also gives the expected order and repeats.")
        own, theirs = (self.support.of(one, self.question) for one in (query, other))
        if theirs < own or self.copies.differ(query, other, self._asked) is False:
            return Finding()
        text = self.catalog.write(other)
        return Finding(_outdone(text)) if theirs > own else Finding(level=[text])

    @property
    def _asked(self) -> Comparison:
        """The verdict may overlook order and repeats, but what is taught must not."""
        ordered = self.comparison.ordered or (len(self.rows) > 1 and bool(self.question.cues("sort")))
        return replace(self.comparison, ordered=ordered)

    def _shortfall(self, query: exp.Expr) -> str:
        if len(self.rows) > 1 and support.asks_for_order_in_vain(query, self.question):
            return "The question asks for an order, and the query does not sort."
        if self._asked != self.comparison and not self.passes(query, self._asked):
            return "The question asks for an order, and the query gives another than the expected rows have."
        if support.asks_for_distinct_in_vain(query, self.question):
            return "The question asks for each value once, and the query may repeat them."
        for test in query.find_all(exp.NEQ):
            if self._selects_nothing(test):
                return f"The condition {self.catalog.write(test)[:80]} excludes no row."
        if self._picks_by_chance(query):
            return "Several rows tie where its LIMIT cuts, and it happens to keep the expected ones."
        return self.support.omission(query, self.question)

    def _picks_by_chance(self, query: exp.Expr) -> bool:
        ranked = (
            ranking(query, len(self.rows[0]), self.catalog.run)
            if query.args.get("limit") and self.rows
            else None
        )
        return bool(ranked and ranked.cuts_a_tie and len(set(ranked.groups[ranked.places[-1]])) > 1)

    def _is_rival(self, query: exp.Expr, variant: Variant) -> bool:
        if not self.passes(variant.query, self._asked):
            return False
        if variant.edit in ("idle", "guessed"):
            return True
        if misfit(variant.query, self.question, self.catalog):
            return False
        # A pattern also finds values that no copy holds.
        is_pattern = isinstance(variant.part, exp.Like | exp.ILike)
        return is_pattern or self.copies.differ(query, variant.query, self._asked) is not False

    def _weigh(self, found: Finding, variant: Variant, is_better: bool) -> None:
        text, part = self.catalog.write(variant.query), self.catalog.write(variant.part)[:200]
        if variant.edit == "guessed":
            found.guesses[bare(variant.part)] = (
                f"The question does not give {part}, and another value returns the same rows."
            )
        elif variant.edit == "idle" and not self._selects_nothing(variant.part):
            # It may stand for a word such as "late", so the query without it is no better.
            found.guesses[bare(variant.part)] = (
                f"The question does not give {part}, and the rows are the same without it."
            )
        elif variant.edit == "other" and not is_better:
            found.level.append(text)
        else:
            found.doubt = found.doubt or _outdone(text)
            found.better.append(text)

    def _selects_nothing(self, part: exp.Expr) -> bool:
        """Whether every row of its table meets the condition."""
        places = [self.catalog.place(one) for one in part.find_all(exp.Column)]
        if isinstance(part, exp.Count):
            return True
        tables = {place and place.table for place in places}
        if len(tables) != 1 or not (table := tables.pop()):
            return False
        test = part.transform(lambda one: exp.Column(this=one.this) if isinstance(one, exp.Column) else one)
        source = self.catalog.database.tables[table].spelled
        with contextlib.suppress(QueryError):
            missed = f"SELECT 1 FROM {source} WHERE ({self.catalog.write(test)}) IS NOT TRUE LIMIT 1"
            return not self.catalog.database.run(missed).rows
        return False


def _outdone(rival: str) -> str:
    return f"Another query returns the same rows, and fits the question better: {rival[:300]}"
