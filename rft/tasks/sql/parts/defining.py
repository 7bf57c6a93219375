"""Whether some SQL says what a definition does, as far as its words and the database can tell."""

import calendar
import itertools
import re
from collections.abc import Iterator

from sqlglot import exp
from sqlglot.optimizer.simplify import simplify

from rft.core.identity import fold
from rft.core.meanings import NEGATIONS, places, stems
from rft.tasks.parts import is_within
from rft.tasks.sql.catalog import Catalog, kind_of
from rft.tasks.sql.database import QueryError
from rft.tasks.sql.luck.wording import FRAMING, Wording, parts_of, words_of
from rft.tasks.sql.parts.drills.subjects import plural, subject
from rft.tasks.sql.parts.quantities import Bound, Quantity, converts, quantities

_SCANNED_ROWS, _MOST_TABLES, _FEW_VALUES, _TABLES_SEARCHED = 50_000, 8, 30, 40
_NO = frozenset(("", "0", "f", "n", "false", "no"))
_FLAGS = _NO | {"1", "1.0", "0.0", "t", "y", "true", "yes"}
_MIRRORED: dict[Bound, Bound] = {
    exp.EQ: exp.EQ,
    exp.GT: exp.LT,
    exp.GTE: exp.LTE,
    exp.LT: exp.GT,
    exp.LTE: exp.GTE,
}
_DENIALS = NEGATIONS.union(stems("outside other apart unless exclude lack"))
_ABSENCES = frozenset(stems("missing empty blank null unknown none false zero 0"))
_ARTICLES = frozenset(("a", "an", "the", "any", "every", "all"))
_DENIAL_REACH = 4
_OPERATIONS: dict[str, tuple[type[exp.Expr], ...]] = {
    "times multiplied": (exp.Mul,),
    "divided": (exp.Div,),
    "plus": (exp.Add, exp.Mul),
    "minus": (exp.Sub, exp.Mul),
    "sum": (exp.Sum, exp.Add),
    "average": (exp.Avg, exp.Div),
}
_ORDERED: dict[type[exp.Expr], str] = {exp.Div: "divided", exp.Sub: "minus"}


def unwrapped(tree: exp.Expr) -> tuple[exp.Expr, list[str]]:
    """The condition or formula that a query over one table comes to, and the tables that it names."""
    if not isinstance(tree, exp.Select):
        return tree.unalias(), [one.table for one in _own_columns(tree)]
    source, where = tree.args.get("from_"), tree.args.get("where")
    is_plain = source and not any(tree.args.get(one) for one in ("joins", "group", "limit", "with_"))
    # The sum over some rows is more than the test that finds them.
    is_both = where and any(
        one.find(exp.AggFunc, exp.Binary) for one in tree.selects if not one.find(exp.Star)
    )
    if not source or not is_plain or is_both or not (where or len(tree.selects) == 1):
        return tree, []
    return (where.this if where else tree.selects[0].unalias()).copy(), [source.name]


class Defined:
    """What a definition's words name in the database."""

    def __init__(self, catalog: Catalog, term: str, text: str) -> None:
        self._catalog, self._text = catalog, text
        self.wording = Wording(" ".join(f"{term} {text}".split()))
        self.quantities = list(quantities(text))
        self._said = Wording(" ".join(text.split()))
        self._plain = " ".join(self._said.words)
        self._head = int(bool(_ARTICLES.intersection(self._said.words[:1])))
        self.named = self._tables_in(self._said)
        by_term = self._tables_in(Wording(term))
        self.tables = by_term or self.named
        """Those that the term names, or else the text."""
        self.subjects = by_term or [one for one in self.named if self._head in self._said.spells(one)]
        """What the term's rows are: "a customer whose invoices..." is no invoice."""

    def _tables_in(self, wording: Wording) -> list[str]:
        """An "invoice line" is no invoice either."""
        found = {one: own for one in self._catalog.database.tables if (own := wording.spells(one))}
        return [one for one, own in found.items() if not any(own < other for other in found.values())]

    def values(self, table: str) -> Iterator[str]:
        """As in "tier C", or "a corporate customer"."""
        words = set(re.findall(r"(?<=[^.] )['\"`]?([^\W_][\w-]*)", self._text)) - {"a"}
        for place in self._catalog.places(table):
            stored, found = self._catalog.values(place), set()
            if self._catalog.kind(place) == "text" and self.wording.names_whole(place.column):
                found |= words.intersection(stored.values())
            if self._catalog.kind(place) == "text" and len(stored) <= _FEW_VALUES:
                telling = (one for one in stored.values() if len(one) > 2 and fold(one) not in FRAMING)
                found |= {one for one in telling if self._at(one)}
            # "Heavy Metal" does not name "Metal".
            yield from sorted(one for one in found if not any(self._at(one) < self._at(own) for own in found))

    def columns(self, table: str) -> set[str]:
        """Those that it spells out. In "a customer in tier A", the first noun asks for no test."""
        catalog = self._catalog
        return {
            one.column
            for one in catalog.places(table)
            if fold(one.column) not in FRAMING - {"total"}
            and (found := self._said.spells(one.column))
            and (found != {self._head} or catalog.kind(one) == "number")
        }

    def denies(self, name: str, is_state: bool = False) -> bool | None:
        """Whether "not" or the like goes with these words. None where that is unclear.

        A state, such as NULL or a flag, can also be denied after its name.
        """
        words, at = stems(self._plain), min(self._at(name), default=None)
        if at is None:
            return None
        if is_state and _ABSENCES.intersection(words):
            return None
        denials = [place for place, word in enumerate(words) if word in _DENIALS and (is_state or place < at)]
        if len(denials) != 1:
            return None if denials else False
        link = words[denials[0] : at]
        clauses = (stems(" ".join(words_of(one))) for one in re.split(r"[,;:.()]\s", self._text))
        if not any(is_within(words[denials[0] : at + 1], one) for one in clauses):
            return None
        return (
            0 < len(link) <= _DENIAL_REACH and not {"and", "but", "or", "than"} & set(link[2:] or link)
        ) or None

    def _at(self, name: str) -> set[int]:
        return set(itertools.chain(*places(" ".join(words_of(name)), self._plain)))

    def flags(self, table: str) -> set[str]:
        """The columns of 0 and 1 that it names, as in "a verified customer"."""
        own = (one for one in self._catalog.places(table) if self._at(_spoken(one.column)))
        return {one.column for one in own if set(self._catalog.values(one)) == {"0", "1"}}

    def form(self) -> str:
        """A pattern for plain conditions and formulas, with real columns and the definition's constants."""
        catalog, forms = self._catalog, []
        for table in (self.tables or list(catalog.database.tables))[:_MOST_TABLES]:
            numbers = "|".join(map(re.escape, dict.fromkeys(["0", "1", *self._constants(table)])))
            column = "|".join(
                re.escape(catalog.database.spelled(one.column)) for one in catalog.places(table)
            )
            texts = (re.escape(exp.Literal.string(one).sql()) for one in self.values(table))
            value = "|".join([numbers, *texts])
            test = f"({column}) (([<>]=?|!?=) ({value})|BETWEEN ({value}) AND ({value}))"
            forms += [f"{test}( (AND|OR) {test}){{0,3}}", f"({column})( [*/+-] ({column}|{numbers})){{1,3}}"]
        return "|".join(forms).replace("\\ ", " ")

    def _constants(self, table: str) -> Iterator[str]:
        for one, place in itertools.product(self.quantities, self._catalog.places(table)):
            values = one.values(place.column)
            # A column `year` is no span of time.
            likely = values if one.unit == "%" else [own for own in values[:1] if own >= (one.number or 0)]
            yield from (f"{own:.12g}" for own in likely)
            yield from (f"'{day}'" for day in one.days if self._catalog.kind(place) == "date")


class Reading:
    """A condition or a formula, beside the definition that it is meant to say."""

    def __init__(self, catalog: Catalog, tree: exp.Expr, term: str, text: str) -> None:
        self._catalog, self._text, self._defined = catalog, text, Defined(catalog, term, text)
        self._term, self._wording = term, self._defined.wording
        self.tree, self._named_tables = unwrapped(tree)
        for column in _own_columns(self.tree):
            column.set("table", None)
        self.is_condition = isinstance(self.tree.unnest(), exp.Predicate | exp.Connector | exp.Not)

    def table(self) -> str | None:
        """The one on which it runs. Of several, the one that is named."""
        catalog, names = self._catalog, [one.name for one in _own_columns(self.tree)]
        given = {catalog.table(one) for one in self._named_tables}
        fitting = [one for one in catalog.database.tables if all(catalog.place_in(one, own) for own in names)]

        def rank(table: str) -> tuple[int, ...]:
            defined, columns = self._defined, catalog.database.tables[table].columns
            # `GenreId = 2` is about the many rows that refer to that genre.
            is_one_row = any(one.is_primary and fold(one.name) in self._columns for one in columns)
            named = (table in one for one in (given, defined.subjects, defined.tables))
            return *named, len(defined.columns(table)), not is_one_row or bool(self.tree.find(exp.Select))

        ranked = sorted(fitting, key=rank, reverse=True)[:_MOST_TABLES]
        is_query = isinstance(self.tree, exp.Query) or not self.tree.find(exp.Column)
        return None if is_query else next((one for one in ranked if self._values(one)), None)

    def mend(self, table: str) -> None:
        """A small model takes `>` for "or more", and spells a value as the definition does."""
        for product in [one for one in self.tree.find_all(exp.Mul) if not one.find(exp.Column, exp.Star)]:
            product.replace(simplify(product.copy()))
        for literal in (one for one in self.tree.find_all(exp.Literal) if one.is_string):
            if place := self._catalog.place_in(table, _compared(literal)):
                stored, words = self._catalog.values(place), words_of(literal.name)
                alike = (one for one in stored.values() if "%" not in literal.name and words_of(one) == words)
                literal.set("this", stored.get(fold(literal.name)) or next(alike, literal.name))
        for test in list(self.tree.find_all(*_MIRRORED)):
            kind, side, value = type(test), test.this, test.expression
            if isinstance(side, exp.Literal):
                kind, side, value = _MIRRORED[kind], value, side
            meant = self._meant_by(value) if isinstance(value, exp.Literal) else []
            if len(meant) == 1 and meant[0].bound and not test.find_ancestor(exp.Not):
                kind, text = meant[0].test(kind, value)
                value.set("this", text)
                mended = test.replace(kind(this=side, expression=value))
                self.tree = mended if test is self.tree else self.tree

    def has_constants(self, table: str) -> bool:
        """All that the definition names."""
        literals, defined = list(self.tree.find_all(exp.Literal)), self._defined
        return (
            set(defined.quantities) <= {own for one in literals for own in self._meant_by(one)}
            and set(map(fold, defined.flags(table))) <= self._columns
            and set(defined.values(table)) <= {one.name for one in literals}
        )

    def is_about(self, table: str) -> bool:
        """A test on invoices does not say which customers are meant."""
        subjects = self._defined.subjects
        return not (self.is_condition and subjects) or table in subjects

    def adds_nothing(self, table: str) -> bool:
        """It has no table or constant of its own, and tells some rows from the rest."""
        if self._defined.tables and not self._wording.spells(table):
            return False
        is_telling = not self.is_condition if self.is_summary else self._values(table) > 1
        return is_telling and all(self._is_given(one, table) for one in self.tree.find_all(exp.Literal))

    def follows_words(self, table: str) -> bool:
        """In its columns, their order, what it denies, and in AND and OR."""
        unused = set(map(fold, self._defined.columns(table))) - self._columns
        if self.is_condition:
            unused |= set(self._defined.named) - {table, *self._catalog.tables_of(self.tree)}
        if unused and not (self.is_condition and all(map(self._is_named, _own_columns(self.tree)))):
            return False
        words = set(words_of(self._text))
        asked = (kinds for cues, kinds in _OPERATIONS.items() if words & set(cues.split()))
        if not self.is_condition and not all(self.tree.find(*kinds) for kinds in asked):
            return False
        if any(map(self._is_reversed, self.tree.find_all(*_ORDERED))):
            return False
        if any(self._defined.denies(*about) is (not is_denied) for about, is_denied in self._claims()):
            return False
        # "In Norway and Sweden" is an OR, and "not paid or refunded" an AND.
        has_or = any(
            len({own.name for own in one.find_all(exp.Column)}) > 1 for one in self.tree.find_all(exp.Or)
        )
        if not Wording(" ".join(self._text.split())).cues("either"):
            return not has_or
        is_plain = not self.tree.find(exp.Or, exp.In, exp.Not, exp.NEQ, exp.Case)
        return not (self.tree.find(exp.And) and is_plain) or bool(_DENIALS.intersection(stems(self._text)))

    def without_noun(self, table: str) -> int:
        """How many of the term's words come before the table's noun. 0 if they cannot stand alone."""
        words, noun = stems(self._term), stems(_spoken(table))
        count = len(words)
        while count and words[count - 1] in noun:
            count -= 1
        return count if 0 < count < len(words) and not self._has_another_use(words[:count], table) else 0

    def problems(self, table: str) -> Iterator[tuple[str, str]]:
        """For a formula over many rows, which can take no column's place in another problem."""
        catalog, term, formula = self._catalog, self._term, self._catalog.write(self.tree)
        about, source = subject(catalog, table), catalog.database.tables[table].spelled
        rows = plural(about.noun)
        for question in (
            f"What is the {term}?",
            f"What is the {term} of all {rows}?",
            f"Show the {term} from {rows}.",
        ):
            yield question, f"SELECT {formula} FROM {source}"
        for field in (one for one in about.fields if "group" in one.roles):
            column = catalog.database.spelled(field.place.column)
            for question in (
                f"Show the {term} of {rows} per {field}.",
                f"What is the {term} for each {field}?",
            ):
                yield question, f"SELECT {column}, {formula} FROM {source} GROUP BY {column}"

    @property
    def is_summary(self) -> bool:
        return any(not one.parent_select for one in self.tree.find_all(exp.AggFunc))

    def _has_another_use(self, wanted: tuple[str, ...], table: str) -> bool:
        """ "Paid" of "paid customer" may also be an invoice's status."""
        catalog = self._catalog
        every = [one for own in catalog.database.tables for one in catalog.places(own)]
        every = [one for one in every if one.table != table or fold(one.column) not in self._columns]
        near = set(itertools.islice(catalog.database.tables, _TABLES_SEARCHED))
        stored = (catalog.values(one).values() for one in every if one.table in near)
        names = itertools.chain(
            (_spoken(name) for one in every for name in one),
            *(one for one in stored if len(one) <= _FEW_VALUES),
        )
        return any(stems(one) == wanted for one in names)

    @property
    def fit(self) -> int:
        """By the columns that the definition names, if only by a value, against those that it does not."""
        names = {one.name for one in self.tree.find_all(exp.Column)}
        by_value = {one.this.name for one in self.tree.find_all(exp.EQ) if one.expression.is_string}
        return sum(1 if one in by_value or self._wording.named_by(one) else -1 for one in names)

    @property
    def _columns(self) -> set[str]:
        return {fold(one.name) for one in self.tree.find_all(exp.Column)}

    def _meant_by(self, literal: exp.Literal) -> list[Quantity]:
        return [one for one in self._defined.quantities if one.is_written(literal, _compared(literal))]

    def _is_reversed(self, operation: exp.Expr) -> bool:
        """What the words have before "divided" or "minus" must not stand on its right alone."""
        first, cue, second = " ".join(words_of(self._text)).partition(f" {_ORDERED[type(operation)]} ")
        before, after = Wording(first), Wording(second)

        def lean(side: exp.Expr) -> int:
            names = {one.name for one in side.find_all(exp.Column)}
            return sum(len(before.named_by(one)) - len(after.named_by(one)) for one in names)

        return bool(cue) and lean(operation.this) < lean(operation.expression)

    def _is_named(self, column: exp.Column) -> bool:
        """By its words, by a value, or as the link to another table."""
        test = column.find_ancestor(exp.Predicate) or column
        texts = (one.name for one in test.find_all(exp.Literal) if kind_of(one.name) == "text")
        is_by_value = any(fold(one) not in _FLAGS for one in texts)
        return bool(self._wording.named_by(column.name) or test.find(exp.Select) or is_by_value)

    def _claims(self) -> Iterator[tuple[tuple[str, bool], bool]]:
        """The words for each value, state or other table that it tests, and whether it denies that."""
        for test in self.tree.find_all(exp.EQ, exp.NEQ, exp.In, exp.Is, exp.Exists):
            nots = sum(isinstance(one, exp.Not) for one in _ancestors(test)) + isinstance(test, exp.NEQ)
            is_denied = bool((nots + bool(test.args.get("negate"))) % 2)
            value = next(iter(test.expressions), test.expression)
            text = fold(value.sql() if isinstance(value, exp.Boolean) else value.name) if value else ""
            if test.find_ancestor(exp.Select, exp.Case):
                continue  # "no" may belong to the test around it
            if isinstance(test, exp.In | exp.Exists) and (inner := test.find(exp.Table)):
                if not any(one.find(exp.Literal) for one in test.find_all(exp.Where, exp.Having)):
                    yield (_spoken(inner.name), False), is_denied
            elif isinstance(value, exp.Null):
                yield (_spoken(test.this.name), True), not is_denied
            elif isinstance(value, exp.Literal | exp.Boolean) and text in _FLAGS:
                if not (isinstance(value, exp.Literal) and self._meant_by(value)):
                    yield (_spoken(test.this.name), True), is_denied != (text in _NO)
            elif isinstance(value, exp.Literal):
                yield (text, False), is_denied

    def _is_given(self, literal: exp.Literal, table: str) -> bool:
        text, parent = literal.name.strip("%"), literal.parent
        place = self._catalog.place_in(table, _compared(literal))
        if place in self._catalog.keys and not literal.is_string:
            # Nobody means "at least 3" of a key, or knows that jazz is genre 1.
            return any(not one.bound for one in self._meant_by(literal))
        if self._meant_by(literal) or fold(text) in _FLAGS or text in Wording(self._term).all_numbers:
            return True
        if not literal.is_string and isinstance(parent, exp.Mul | exp.Div):
            return converts(float(text), self._text)
        if isinstance(parent, exp.Func) and not isinstance(parent, exp.Connector | exp.Cast):
            return True
        if text.isdecimal() and 1 <= int(text) <= 12:
            return calendar.month_name[int(text)] in self._text
        return not text[:1].isdigit() and self._wording.mentions(text)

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


def _compared(literal: exp.Literal) -> str:
    """The name of the column that it is directly compared with."""
    test = literal.parent
    sides = test.iter_expressions() if isinstance(test, exp.Predicate) else ()
    return next((one.name for one in sides if isinstance(one, exp.Column)), "")


def _ancestors(node: exp.Expr) -> Iterator[exp.Expr]:
    while node.parent:
        yield (node := node.parent)


def _spoken(name: str) -> str:
    """ "verified", of `IsVerified`."""
    return re.sub(r"^(is|has) ", "", " ".join(parts_of(name)))
