"""What a query's wording shows that its rows do not."""

import logging

import sqlglot
from sqlglot import exp

from rft.core.identity import fold
from rft.tasks.sql.rows import cell

logging.getLogger("sqlglot").setLevel(logging.ERROR)

# In LIMIT 1, COUNT(1), ORDER BY 2, ROUND(x, 2) and THEN 'yes', the constant is not put forward as the answer.
_NOT_VALUES = (
    exp.Limit,
    exp.Offset,
    exp.Fetch,
    exp.Count,
    exp.Ordered,
    exp.Group,
    exp.Round,
    exp.If,
    exp.Case,
)
_COMPARISONS = (exp.GT, exp.LT, exp.NEQ)
_MOST_VALUES = 5000


def parsed(query: str, grammar: str) -> exp.Expr | None:
    try:
        return next(filter(None, sqlglot.parse(query, read=grammar)), None)
    except (sqlglot.errors.SqlglotError, RecursionError):
        return None


class Syntax:
    """A query that the database has run. Where sqlglot cannot parse it, nothing is known."""

    def __init__(self, query: str, grammar: str) -> None:
        self._grammar = grammar
        self._tree = parsed(query, grammar)

    @property
    def sorts(self) -> bool:
        """Whether the outermost query has ORDER BY."""
        return self._tree is not None and any(
            node.args.get("order") for node in (self._tree, self._tree.unnest())
        )

    @property
    def selects_constants(self) -> bool:
        if not isinstance(self._tree, exp.Select):
            return False
        return not any(
            one.find(exp.Column, exp.Star, exp.AggFunc, exp.Select, exp.Window) for one in self._tree.selects
        )

    @property
    def constants(self) -> set[str]:
        """Folded. SQLite takes an unknown name in double quotes for a text."""
        found: set[str] = set()
        for node in self._tree.find_all(exp.Literal, exp.Column) if self._tree else ():
            if isinstance(node.parent, _NOT_VALUES + _COMPARISONS):
                continue
            if node.is_number:
                number = float(node.name) * (-1 if isinstance(node.parent, exp.Neg) else 1)
                found.add(str(cell(number)))
            elif node.is_string or node.this.args.get("quoted"):
                found.add(fold(node.name).strip("%"))
        return found - {""}

    @property
    def filters(self) -> list[tuple[str, str]]:
        """For each `column = 'text'` and each table: the folded text, and a query for the column's values."""
        found = []
        for node in self._tree.find_all(exp.EQ) if self._tree else ():
            column, text = node.find(exp.Column), node.expression
            if column and text.is_string:
                for table in (one for one in node.root().find_all(exp.Table) if one.name):
                    source = exp.Table(this=table.this.copy(), db=table.args.get("db")).as_("t", table=True)
                    listing = exp.select(exp.column(column.this.copy(), "t")).distinct().from_(source)
                    found.append((fold(text.name), listing.limit(_MOST_VALUES).sql(self._grammar)))
        return found

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Syntax) and self._tree == other._tree
