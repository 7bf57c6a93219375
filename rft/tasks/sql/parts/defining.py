"""Whether some SQL says what a definition does, as far as its words and the database can tell."""

import re
from collections.abc import Iterator

from sqlglot import exp

from rft.core.identity import fold
from rft.core.meanings import places
from rft.tasks.sql.catalog import Catalog
from rft.tasks.sql.database import QueryError
from rft.tasks.sql.luck.wording import FRAMING, Wording, is_about

_SCANNED_ROWS, _MOST_TABLES, _FEW_VALUES = 50_000, 8, 30
_FLAGS = frozenset(("", "0", "1", "t", "f", "y", "n", "true", "false", "yes", "no"))
_UP, _DOWN = (
    "more|greater|higher|larger|bigger|longer|later|heavier",
    "less|fewer|lower|smaller|shorter|earlier",
)
_OR = r"N(?: \w+){0,2} (?:or|and)"
# The first that fits holds. `N` stands for the number.
_BOUNDS = {
    exp.GTE: rf"(?:at least|not? (?:{_DOWN}) than|>=|≥) N|{_OR} (?:{_UP}|over|above|up)",
    exp.LTE: rf"(?:at most|up to|not? (?:{_UP}) than|<=|≤) N|{_OR} (?:{_DOWN}|under|below)",
    exp.GT: rf"(?:(?:{_UP}) than|over|above|after|exceed\w*|>) N",
    exp.LT: rf"(?:(?:{_DOWN}) than|under|below|before|<) N",
}


def unwrapped(tree: exp.Expr) -> tuple[exp.Expr, list[str]]:
    """The condition or formula that a query over one table comes to, and the tables that it names."""
    if not isinstance(tree, exp.Select):
        return tree.unalias(), [one.table for one in _own_columns(tree)]
    source, where = tree.args.get("from_"), tree.args.get("where")
    is_plain = source and not any(tree.args.get(one) for one in ("joins", "group", "limit", "with_"))
    if not source or not is_plain or not (where or len(tree.selects) == 1):
        return tree, []
    return (where.this if where else tree.selects[0].unalias()).copy(), [source.name]


class Defined:
    """What a definition's words name in the database."""

    def __init__(self, catalog: Catalog, term: str, text: str) -> None:
        self._catalog, self._text = catalog, text
        self.wording = Wording(" ".join(f"{term} {text}".split()))
        named = (
            [one for one in catalog.database.tables if own.spells(one)]
            for own in (Wording(term), self.wording)
        )
        self.tables = next(filter(None, named), [])
        """Those that the term names, or else the text."""

    def values(self, table: str) -> Iterator[str]:
        """As in "tier C", or "a corporate customer"."""
        words = set(re.findall(r"(?<=[^.] )['\"`]?([^\W_][\w-]*)", self._text)) - {"a"}
        for place in self._catalog.places(table):
            stored = self._catalog.values(place)
            if self._catalog.kind(place) == "text" and self.wording.names_whole(place.column):
                yield from words.intersection(stored.values())
            if self._catalog.kind(place) == "text" and len(stored) <= _FEW_VALUES:
                telling = (one for one in stored.values() if len(one) > 2 and fold(one) not in FRAMING)
                yield from (one for one in telling if any(places(one, self._text)))

    def flags(self, table: str) -> set[str]:
        """The columns of 0 and 1 that it names, as in "a verified customer"."""
        own = (one for one in self._catalog.places(table) if Wording(self._text).spells(one.column))
        return {one.column for one in own if set(self._catalog.values(one)) == {"0", "1"}}

    def form(self) -> str:
        """A pattern for plain conditions and formulas, with real columns and the definition's constants."""
        catalog, forms = self._catalog, []
        numbers = "|".join(map(re.escape, ["0", "1", *self.wording.all_numbers]))
        for table in (self.tables or list(catalog.database.tables))[:_MOST_TABLES]:
            column = "|".join(
                re.escape(catalog.database.spelled(one.column)) for one in catalog.places(table)
            )
            texts = (re.escape(exp.Literal.string(one).sql()) for one in self.values(table))
            value = "|".join([numbers, *texts])
            test = f"({column}) (([<>]=?|!?=) ({value})|BETWEEN ({value}) AND ({value}))"
            forms += [f"{test}( (AND|OR) {test}){{0,3}}", f"({column})( [*/+-] ({column}|{numbers})){{1,3}}"]
        return "|".join(forms).replace("\\ ", " ")


class Reading:
    """A condition or a formula, beside the definition that it is meant to say."""

    def __init__(self, catalog: Catalog, tree: exp.Expr, term: str, text: str) -> None:
        self._catalog, self._text, self._defined = catalog, text, Defined(catalog, term, text)
        self._wording = self._defined.wording
        self.tree, self._named_tables = unwrapped(tree)
        for column in _own_columns(self.tree):
            column.set("table", None)
        self.is_condition = isinstance(self.tree.unnest(), exp.Predicate | exp.Connector | exp.Not)

    def table(self) -> str | None:
        """The one on which it runs. Of several, the one that is named."""
        catalog, names = self._catalog, [one.name for one in _own_columns(self.tree)]
        given = {catalog.table(one) for one in self._named_tables}
        fitting = [one for one in catalog.database.tables if all(catalog.place_in(one, own) for own in names)]

        def rank(table: str) -> tuple[bool, ...]:
            return table in given, table in self._defined.tables

        ranked = sorted(fitting, key=rank, reverse=True)[:_MOST_TABLES]
        is_query = isinstance(self.tree, exp.Query) or not self.tree.find(exp.Column)
        return None if is_query else next((one for one in ranked if self._values(one)), None)

    def mend(self, table: str) -> None:
        """A small model takes `>` for "or more", and spells a value as the definition does."""
        for test in list(self.tree.find_all(exp.EQ, *_BOUNDS)):
            column, value = test.this, test.expression
            if not isinstance(column, exp.Column) or not isinstance(value, exp.Literal):
                continue
            if value.is_string and (place := self._catalog.place_in(table, column.name)):
                value.set("this", self._catalog.values(place).get(fold(value.name), value.name))
            elif not test.find_ancestor(exp.Not) and (bound := self._bound(value.name)):
                mended = test.replace(bound(this=column, expression=value))
                self.tree = mended if test is self.tree else self.tree

    def has_constants(self, table: str) -> bool:
        """All that the definition names."""
        literals = list(self.tree.find_all(exp.Literal))
        numbers = [found for one in literals for found in Wording(one.name).all_numbers]
        for number in self._wording.all_numbers:
            if not any(
                is_about(one, form, False) for one in numbers for form in self._wording.in_any_unit(number)
            ):
                return False
        has_flags = self._defined.flags(table) <= {one.name for one in self.tree.find_all(exp.Column)}
        return has_flags and set(self._defined.values(table)) <= {one.name for one in literals}

    def adds_nothing(self, table: str) -> bool:
        """It has no table or constant of its own, and tells some rows from the rest."""
        if self._defined.tables and not self._wording.spells(table):
            return False
        is_telling = self._values(table) > 1 or self.tree.find(exp.AggFunc)
        return all(map(self._is_given, self.tree.find_all(exp.Literal))) and bool(is_telling)

    @property
    def fit(self) -> int:
        """By the columns that the definition names, if only by a value, against those that it does not."""
        names = {one.name for one in self.tree.find_all(exp.Column)}
        by_value = {one.this.name for one in self.tree.find_all(exp.EQ) if one.expression.is_string}
        return sum(1 if one in by_value or self._wording.named_by(one) else -1 for one in names)

    def _is_given(self, literal: exp.Literal) -> bool:
        is_argument = isinstance(literal.parent, exp.Func) and not isinstance(literal.parent, exp.Connector)
        return is_argument or fold(literal.name) in _FLAGS or self._wording.mentions(literal.name.strip("%"))

    def _bound(self, number: str) -> type[exp.Expr] | None:
        text = re.sub(r"[$€£]|(?<=\d),(?=\d{3})", "", " ".join(self._text.lower().split()))
        spelled = rf"(?<![\d.]){re.escape(number)}(?!\.?\d)"
        if len(re.findall(spelled, text)) != 1:
            return None
        found = ((kind, re.search(form.replace("N", spelled), text)) for kind, form in _BOUNDS.items())
        kind, cue = next(((kind, cue) for kind, cue in found if cue), (None, None))
        return None if not cue or Wording(text[: cue.start()]).cues("negation") else kind

    def _values(self, table: str) -> int:
        """How many different ones it has there, up to two; 0 if it does not run."""
        database, written = self._catalog.database, self._catalog.write(self.tree)
        value = f"CASE WHEN {written} THEN 1 ELSE 0 END" if self.is_condition else written
        rows = f"SELECT {value} AS v FROM {database.tables[table].spelled} LIMIT {_SCANNED_ROWS}"
        try:
            return len(database.run(f"SELECT DISTINCT v FROM ({rows}) AS t LIMIT 2").rows)
        except QueryError:
            return 0


def _own_columns(tree: exp.Expr) -> list[exp.Column]:
    return [one for one in tree.find_all(exp.Column) if not one.parent_select]
