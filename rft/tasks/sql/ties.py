"""Rows that tie under ORDER BY may come in any order, and a LIMIT may keep any of them."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

from sqlglot import exp

from rft.tasks.sql.database import QueryError
from rft.tasks.sql.rows import Comparison, Row


@dataclass(frozen=True)
class Ranking:
    """All that a sorted query could return."""

    groups: list[list[Row]]
    """Of tied rows, in order."""
    places: list[int]
    """The group that each returned row comes from."""

    def allows(self, rows: list[Row], comparison: Comparison) -> bool:
        if len(rows) != len(self.places) or not rows:
            return False
        if self.cuts_a_tie:
            return self._fills(rows)
        whole = [row for place in dict.fromkeys(self.places) for row in self.groups[place]]
        return any(map(self._fills, replace(comparison, exported=False).alignments(rows, whole)))

    @property
    def cuts_a_tie(self) -> bool:
        return len(self.with_ties) > len(self.places)

    @property
    def with_ties(self) -> list[Row]:
        return [row for place in dict.fromkeys(self.places) for row in self.groups[place]]

    def _fills(self, rows: list[Row]) -> bool:
        available = Counter((place, row) for place in set(self.places) for row in self.groups[place])
        return Counter(zip(self.places, rows, strict=True)) <= available


def ranking(query: exp.Expr, width: int, run: Callable[[exp.Expr], list[Row]]) -> Ranking | None:
    """Breaking ties one way and then the other turns each group round, which shows where it ends."""
    whole = query.unnest().copy()
    limit, offset = (whole.args.pop(name, None) for name in ("limit", "offset"))
    bounds = [one and (one.expression or one.args.get("count")) for one in (offset, limit)]
    if not whole.args.get("order") or not all(one.is_int for one in bounds if one):
        return None

    def broken(descending: bool) -> list[Row]:
        tree = whole.copy()
        for place in range(1, width + 1):
            key = exp.Ordered(this=exp.Literal.number(place), desc=descending, nulls_first=not descending)
            tree.args["order"].append("expressions", key)
        return run(tree)

    try:
        rising, falling = broken(False), broken(True)
    except QueryError:
        return None
    groups: list[list[Row]] = []
    balance: Counter[Row] = Counter()
    for one, other in zip(rising, falling, strict=False):
        if not balance:
            groups.append([])
        groups[-1].append(one)
        for row, change in ((one, 1), (other, -1)):
            balance[row] += change
            if not balance[row]:
                del balance[row]
    start, count = (one.to_py() if one else None for one in bounds)
    places = [place for place, group in enumerate(groups) for _ in group]
    return Ranking(groups, places[start:][:count])
