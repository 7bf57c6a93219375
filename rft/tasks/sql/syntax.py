"""What a query's wording shows that its rows do not."""

import itertools
import logging
from collections.abc import Iterator
from typing import TypeVar

import sqlglot
from sqlglot import exp
from sqlglot.tokens import TokenType

from rft.core.identity import fold
from rft.tasks.sql.rows import cell

logging.getLogger("sqlglot").setLevel(logging.ERROR)

Node = TypeVar("Node", bound=exp.Expr)

LOOKUPS = (exp.EQ, exp.NEQ, exp.Like, exp.ILike, exp.In)
BOUNDS = (exp.GT, exp.GTE, exp.LT, exp.LTE, exp.Between)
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
_WRAPPERS = (exp.Lower, exp.Upper, exp.Trim, exp.Cast, exp.Collate, exp.Paren, exp.Distinct, exp.Neg)


def parsed(query: str, grammar: str) -> exp.Expr | None:
    try:
        return next(filter(None, sqlglot.parse(query, read=grammar)), None)
    except (sqlglot.errors.SqlglotError, RecursionError):
        return None


def statements(text: str, grammar: str) -> list[str]:
    """As they are written."""
    try:
        tokens = sqlglot.tokenize(text, read=grammar)
    except sqlglot.errors.TokenError:
        return [text]
    runs = itertools.groupby(tokens, key=lambda token: token.token_type == TokenType.SEMICOLON)
    found = (list(own) for is_end, own in runs if not is_end)
    return [text[own[0].start : own[-1].end + 1] for own in found]


def sorts(query: exp.Expr) -> bool:
    """Whether the outermost query has ORDER BY."""
    return any(node.args.get("order") for node in (query, query.unnest()))


def selects_constants(query: exp.Expr) -> bool:
    return isinstance(query, exp.Select) and not any(
        one.find(exp.Column, exp.Star, exp.AggFunc, exp.Select, exp.Window) for one in query.selects
    )


def constants(query: exp.Expr) -> set[str]:
    """Those that could stand in for a value of the result. Folded."""
    literals = (
        one for one in query.find_all(exp.Literal) if not isinstance(one.parent, _NOT_VALUES + _COMPARISONS)
    )
    return set(map(text_of, literals)) - {""}


def text_of(literal: exp.Literal) -> str:
    if literal.is_string:
        return fold(literal.name).strip("%")
    return str(cell(float(literal.name) * (-1 if isinstance(literal.parent, exp.Neg) else 1)))


def user_of(node: exp.Expr) -> exp.Expr | None:
    """What a column or a constant takes part in, past LOWER, CAST and the like."""
    parent = node.parent
    while isinstance(parent, _WRAPPERS):
        parent = parent.parent
    return parent


def operands(test: exp.Expr | None, kind: type[Node]) -> Iterator[Node]:
    """The columns or the constants that a comparison compares."""
    return (one for one in (test.find_all(kind) if test else ()) if user_of(one) is test)


def conditions(query: exp.Expr) -> Iterator[exp.Expr]:
    """Each part of a WHERE, HAVING, ON or WHEN that AND or OR join to the others."""
    joins = (join.args.get("on") for join in query.find_all(exp.Join))
    whens = (
        one.this for one in query.find_all(exp.If) if isinstance(one.this, exp.Predicate | exp.Connector)
    )
    left = [*whens, *(clause.this for clause in query.find_all(exp.Where, exp.Having)), *filter(None, joins)]
    while left:
        if isinstance(node := left.pop(), exp.Connector) or isinstance(node, exp.Paren):
            left += node.iter_expressions()
        else:
            yield node


def bare(condition: exp.Expr) -> str:
    """Spelled the same in every query that has it."""
    return fold(
        condition.transform(lambda one: exp.column(one.name) if isinstance(one, exp.Column) else one).sql()
    )


def sources_of(select: exp.Select) -> list[exp.Expr]:
    """The tables and subqueries that it reads from or joins."""
    return [one.this for one in (select.args.get("from_"), *(select.args.get("joins") or ())) if one]
