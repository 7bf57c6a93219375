"""The queries one edit away from a success. Those that return the same rows show what the rows leave open."""

import functools
import itertools
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Literal, NamedTuple

from sqlglot import Dialect, exp

from rft.core.identity import fold
from rft.tasks.sql.catalog import Catalog, Place
from rft.tasks.sql.luck.support import Support
from rft.tasks.sql.luck.wording import Wording
from rft.tasks.sql.syntax import BOUNDS, conditions, operands, text_of, user_of

Edit = Literal["other", "plainer", "idle", "guessed"]
"""Another choice; a plainer one, which wins a draw; an unasked part left out; another constant."""

_AGGREGATES = (exp.Max, exp.Min, exp.Sum, exp.Avg)
_STRICT: dict[type, type] = {exp.GTE: exp.GT, exp.LTE: exp.LT}
_INCLUSIVE = {strict: inclusive for inclusive, strict in _STRICT.items()}
_MOST_OTHER_VALUES = 12


class Variant(NamedTuple):
    query: exp.Expr
    edit: Edit
    part: exp.Expr
    """Of the original."""


class Variants:
    def __init__(self, query: exp.Expr, question: Wording, catalog: Catalog) -> None:
        self._query, self._question, self._catalog = query, question, catalog
        self._nodes = list(query.walk())

    def __iter__(self) -> Iterator[Variant]:
        return itertools.chain(self._conditions(), self._operations(), self._columns(), self._tables())

    def additions(self, support: Support) -> Iterator[exp.Expr]:
        """With something that the question asks for and the query lacks."""
        query, question = self._query, self._question
        if not isinstance(query, exp.Select):
            return
        sources = [one for one in query.find_all(exp.Table) if one.parent_select is query]
        columns = {
            place: exp.column(
                self._catalog.name(place.column), source.alias_or_name if len(sources) > 1 else None
            )
            for source in sources
            for place in self._catalog.places(self._catalog.table(source.name, source.db))
        }
        for place, value in support.unused_values(query, question):
            if place in columns:
                yield query.where(columns[place].eq(value))
        if question.cues("distinct"):
            counts = [one for one in query.find_all(exp.Count) if isinstance(one.this, exp.Column)]
            yield (
                self._with(lambda one: exp.Distinct(expressions=[one]), counts[0].this)
                if counts
                else query.distinct()
            )
        if question.cues("sort") or (question.cues("extreme") and not query.args.get("order")):
            for column, descending in itertools.product(columns.values(), (True, False)):
                key = exp.Ordered(
                    this=column.copy(), desc=descending or None, nulls_first=self._nulls_first(descending)
                )
                ordered = query.order_by(key, append=False)
                yield ordered if question.cues("sort") or query.args.get("limit") else ordered.limit(1)

    def _conditions(self) -> Iterator[Variant]:
        for test in conditions(self._query):
            literals = list(operands(test.this if isinstance(test, exp.Not) else test, exp.Literal))
            if not self._is_asked(test, literals):
                yield Variant(self._without(test), "idle", test)
            for literal in literals:
                for other in self._other_constants(literal):
                    yield Variant(self._with(lambda _, other=other: other, literal), "guessed", test)
            if exact := self._exact_lookup(test):
                yield Variant(self._with(lambda _, exact=exact: exact, test), "plainer", test)
            if bound := self._stated_bound(test, literals):
                yield Variant(self._with(lambda _, bound=bound: bound, test), "plainer", test)

    def _stated_bound(self, test: exp.Expr, literals: list[exp.Literal]) -> exp.Expr | None:
        """`>= 5` for `> 5`, where the question says "at least 5", and the reverse."""
        inclusive, strict = (bool(self._question.cues(cue)) for cue in ("inclusive", "strict"))
        kind = (_INCLUSIVE if inclusive else _STRICT).get(type(test))
        is_stated = inclusive != strict and any(text_of(one) in self._question.numbers for one in literals)
        return kind(**test.copy().args) if kind and is_stated else None

    def _is_asked(self, test: exp.Expr, literals: list[exp.Literal]) -> bool:
        """A join and a subquery are the query's frame, which the question need not spell out."""
        columns = list(test.find_all(exp.Column))
        if test.find(exp.Select) or (len(columns) > 1 and not literals):
            return True
        if any(self._is_given(one) for one in test.find_all(exp.Literal)):
            return True
        # A flag, such as `active = 1`, or a test for NULL is asked for by its column's name.
        is_flag = all(len(text_of(one)) == 1 for one in literals) and not isinstance(test, BOUNDS)
        return is_flag and any(self._question.named_by(one.name) for one in columns)

    def _is_given(self, literal: exp.Literal) -> bool:
        return self._question.mentions(text_of(literal), is_bound=isinstance(user_of(literal), BOUNDS))

    def _other_constants(self, literal: exp.Literal) -> list[exp.Expr]:
        test, value = user_of(literal), text_of(literal)
        if self._is_given(literal) or value == "0":
            return []
        if isinstance(test, BOUNDS) and literal.is_number:
            number = Decimal(literal.name)
            step = 1 if literal.is_int else number / 100
            return [exp.Literal.number(number + way * step) for way in (-1, 1)]
        places = filter(None, map(self._catalog.place, operands(test, exp.Column)))
        stored = sorted(
            {one for place in places for one in self._catalog.values(place).values() if fold(one) != value}
        )
        if isinstance(test, BOUNDS):
            stored = [
                *[one for one in stored if one < literal.name][-1:],
                *[one for one in stored if one > literal.name][:1],
            ]
        kind = exp.Literal.string if literal.is_string else exp.Literal.number
        return [kind(one) for one in stored[:_MOST_OTHER_VALUES] if literal.is_string or one.isdecimal()]

    def _exact_lookup(self, test: exp.Expr) -> exp.Expr | None:
        """`= 'Virginia'` for `LIKE '%virginia%'`."""
        if (
            not isinstance(test, exp.Like | exp.ILike)
            or not test.expression.is_string
            or self._question.cues("pattern")
        ):
            return None
        place = self._catalog.place(test.this) if isinstance(test.this, exp.Column) else None
        stored = place and self._catalog.values(place).get(text_of(test.expression))
        if not stored or "%" not in test.expression.name:
            return None
        return (exp.NEQ if test.args.get("negate") else exp.EQ)(
            this=test.this.copy(), expression=exp.Literal.string(stored)
        )

    def _operations(self) -> Iterator[Variant]:
        for node in self._nodes:
            if isinstance(node, _AGGREGATES):
                for kind in (one for one in _AGGREGATES if not isinstance(node, one)):
                    yield Variant(self._with(lambda one, kind=kind: kind(this=one.this), node), "other", node)
            elif isinstance(node, exp.Count) and isinstance(node.this, exp.Column):
                place = self._catalog.place(node.this)
                if place and place not in self._catalog.keys and not self._question.named_by(place.column):
                    yield Variant(self._with(lambda _: exp.Star(), node.this), "idle", node)
            elif (
                isinstance(node, exp.Ordered)
                and node.index == 0
                and node.parent_select
                and node.parent_select.args.get("limit")
            ):
                turned = functools.partial(self._turned, not node.args.get("desc"))
                yield Variant(self._with(turned, node), "other", node)
            elif isinstance(node, exp.Connector) and (other := self._stated_connector(node)):
                yield Variant(self._with(lambda one, kind=other: _joined(kind, one), node), "plainer", node)
            elif isinstance(node, exp.Join) and not self._uses(node):
                yield Variant(self._with(lambda _: None, node), "plainer", node)
            elif isinstance(node, exp.Limit) and node.parent:
                parts = [node, *filter(None, [node.parent.args.get("order")])]
                yield Variant(self._with(lambda _: None, *parts), "plainer", node)

    def _stated_connector(self, node: exp.Connector) -> type[exp.Connector] | None:
        if not self._question.cues("either"):
            return exp.And if isinstance(node, exp.Or) else None
        return None if self._query.find(exp.Or, exp.In, exp.Union) else exp.Or

    def _uses(self, join: exp.Join) -> bool:
        """Whether anything but the join itself needs its table."""
        table = self._catalog.table(join.this.name, join.this.text("db"))
        others = (one for one in self._query.find_all(exp.Column) if one.find_ancestor(exp.Join) is not join)
        return not table or any(table in next(self._catalog.scopes(one), ()) for one in others)

    def _columns(self) -> Iterator[Variant]:
        uses: dict[Place, list[exp.Expr]] = {}
        for column in self._nodes:
            if isinstance(column, exp.Column) and (place := self._catalog.place(column)):
                uses.setdefault(place, []).append(column)
        for place, own in uses.items():
            # All of its uses, and each that decides which rows are kept.
            groups = [
                own,
                *([one] for one in own if len(own) > 1 and isinstance(user_of(one), (exp.Ordered, *BOUNDS))),
            ]
            for other, group in itertools.product(self._catalog.places(place.table), groups):
                if other != place and self._could_stand_for(other, group):
                    yield Variant(
                        self._with(
                            lambda _, other=other: self._catalog.name(other.column),
                            *(one.this for one in group),
                        ),
                        "other",
                        group[0],
                    )

    def _could_stand_for(self, other: Place, uses: list[exp.Expr]) -> bool:
        tests = (test for test in map(user_of, uses) if isinstance(test, exp.EQ | exp.In))
        looked_up = [text_of(one) for test in tests for one in operands(test, exp.Literal) if one.is_string]
        return all(value in self._catalog.values(other) for value in looked_up)

    def _tables(self) -> Iterator[Variant]:
        """A table that has the same columns, as far as the query uses them."""
        columns = [one for one in self._nodes if isinstance(one, exp.Column)]
        for name in self._catalog.tables_of(self._query):
            used = [place for place in map(self._catalog.place, columns) if place and place.table == name]
            own = [
                one
                for one in self._nodes
                if isinstance(one, exp.Table) and self._catalog.table(one.name, one.db) == name
            ]
            for other, table in self._catalog.database.tables.items():
                if other != name and all(self._catalog.place_in(other, place.column) for place in used):
                    swapped = functools.partial(
                        _read_from, exp.to_table(table.spelled, dialect=self._catalog.database.grammar)
                    )
                    yield Variant(self._with(swapped, *own), "other", own[0])

    def _turned(self, descending: bool, key: exp.Expr) -> exp.Expr:
        return exp.Ordered(this=key.this, desc=descending or None, nulls_first=self._nulls_first(descending))

    def _nulls_first(self, descending: bool) -> bool:
        """As the database has it, so that nothing need be said."""
        ordering = Dialect.get_or_raise(self._catalog.database.grammar).NULL_ORDERING
        return ordering == ("nulls_are_large" if descending else "nulls_are_small")

    def _without(self, test: exp.Expr) -> exp.Expr:
        while isinstance(test.parent, exp.Paren):
            test = test.parent
        if isinstance(test.parent, exp.Connector):
            side = "expression" if test.parent.this is test else "this"
            return self._with(lambda one: one.args[side], test.parent)
        if isinstance(test.parent, exp.Where | exp.Having):
            return self._with(lambda _: None, test.parent)
        return self._with(lambda _: exp.true(), test)

    def _with(self, change: Callable[..., exp.Expr | None], *nodes: exp.Expr) -> exp.Expr:
        copy = self._query.copy()
        twins = {id(node): twin for node, twin in zip(self._nodes, copy.walk(), strict=True)}
        for node in nodes:
            twins[id(node)].replace(change(twins[id(node)]))
        return copy


def _joined(kind: type[exp.Connector], node: exp.Expr) -> exp.Expr:
    joined = kind(**node.args)
    return exp.paren(joined) if isinstance(node.parent, exp.Connector) else joined


def _read_from(other: exp.Table, table: exp.Expr) -> exp.Expr:
    is_named = table.alias or any(
        fold(one.table) == fold(table.name) for one in table.root().find_all(exp.Column)
    )
    return other.as_(table.alias_or_name, table=True) if is_named else other.copy()
