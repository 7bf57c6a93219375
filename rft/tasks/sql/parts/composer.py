"""Taking queries apart and putting them together. This runs in the worker, beside the database."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, replace

from sqlglot import exp

from rft.core.identity import fold
from rft.core.meanings import places, stems, text_at
from rft.tasks.parts import Piece, Stated
from rft.tasks.sql.catalog import Catalog, Place
from rft.tasks.sql.database import QueryError
from rft.tasks.sql.luck.wording import Wording, parts_of
from rft.tasks.sql.parts.defining import Defined, Reading
from rft.tasks.sql.parts.drills.subjects import subject

_ARITHMETIC = (exp.Add, exp.Sub, exp.Mul, exp.Div)
_COMPARISONS = (exp.EQ, exp.NEQ, exp.GT, exp.GTE, exp.LT, exp.LTE)
# A stored "A" is not the question's "a".
_SHORTEST_IN_ANY_CASE = 3
# As in "top one by price".
_RANKING_REACH = 3
_NOTHING = (None, "", "0")


class Composer:
    """Its methods take and give plain values, and None for what cannot be done safely."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._measures = functools.cache(self._read_measures)

    def pieces(self, query: str, question: str) -> list[dict]:
        if not (tree := self._catalog.parse(query)):
            return []
        hidden = [one for one in _conditions(tree) if self._hides_subquery(one, question)]
        inside = {id(node) for one in hidden for node in one.walk()}
        shown = (self._condition(one, question) for one in _conditions(tree) if id(one) not in inside)
        conditions = [*filter(None, shown)]
        conditions += (Piece(text=self._write(one), noun="condition", is_secret=True) for one in hidden)
        measures = [piece for one in _measures(tree) if (piece := self._measure(one, question))]
        return [asdict(one) for one in dict.fromkeys([*conditions, *measures])]

    def stated(self, text: str, term: str, definition: str, is_users: bool) -> dict | None:
        tree = self._catalog.parse(text.strip().removeprefix("WHERE "))
        if not tree or not (table := (reading := Reading(self._catalog, tree, term, definition)).table()):
            return None
        if not is_users:
            reading.mend(table)
        piece = Piece(text=self._write(reading.tree), noun="condition", is_secret=True, subject=table)
        if not reading.is_condition:
            kind = "" if reading.tree.find(exp.AggFunc) else f"{table}\nnumber"
            piece = replace(piece, noun="formula", subject="", kind=kind)
        is_whole = reading.has_constants(table) and reading.is_about(table)
        is_whole = is_whole and (is_users or (reading.adds_nothing(table) and reading.follows_words(table)))
        stated = Stated(
            piece=piece,
            noun=" ".join(parts_of(table)),
            is_whole=is_whole,
            fit=reading.fit,
            short=reading.without_noun(table),
            problems=list(reading.problems(table)) if reading.is_summary and not reading.is_condition else (),
        )
        return asdict(stated)

    def form(self, term: str, definition: str) -> str:
        return Defined(self._catalog, term, definition).form()

    def tables(self, query: str) -> list[str]:
        tree = self._catalog.parse(query)
        return self._catalog.tables_of(tree) if tree else []

    def flaw(self, query: str) -> str:
        try:
            rows = self._catalog.database.run(query).rows
        except QueryError:
            return "does_not_run"
        return "" if any(cell not in _NOTHING for row in rows for cell in row) else "returns_nothing"

    def alike(self, piece: dict, draw: float) -> dict | None:
        """With another stored value, or another column of the same table and type."""
        old, tree = Piece(**piece), self._catalog.parse(piece["text"])
        table = old.kind.partition("\n")[0]
        if isinstance(tree, _COMPARISONS) and (place := self._catalog.place_in(table, tree.this.name)):
            values = sorted(self._catalog.values(place).values())
            if not values:
                return None
            value = values[int(draw * len(values))]
            said = value.lower() if old.said.islower() else value
            tree.set("expression", exp.Literal(this=value, is_string=tree.expression.is_string))
            return asdict(replace(old, text=self._text(tree), said=said))
        others = [one for one in self._catalog.places(table) if self._kind(one) == old.kind]
        if not others or old.noun != "column":
            return None
        name = others[int(draw * len(others))].column
        text = self._text(exp.Column(this=self._catalog.name(name)))
        return asdict(replace(old, text=text, said=" ".join(parts_of(name))))

    def swapped(self, query: str, old: str, new: str) -> str | None:
        tree, before, after = map(self._catalog.parse, (query, old, new))
        if not (tree and before and after):
            return None
        if isinstance(before, _COMPARISONS):
            for literal in [one for one in tree.find_all(exp.Literal) if one == before.expression]:
                literal.replace(after.expression.copy())
            return self._write(tree)
        used = {self._key(one) for one in tree.find_all(exp.Column)}
        is_taken = isinstance(after, exp.Column) and self._key(after) in used
        return None if is_taken else self.redefined(query, old, new)

    def redefined(self, query: str, old: str, new: str) -> str | None:
        """`old` is a formula, or conditions joined by AND. An empty `new` takes those out."""
        tree, before, after = map(self._catalog.parse, (query, old, new))
        if not tree or not before or (new and not after):
            return None
        parts = _conjuncts(before)
        # Only a whole condition can be taken out. One piece for another can also stand under a NOT or an OR.
        is_in_place = after and len(parts) == 1 and not isinstance(before, exp.Column)
        nodes = (
            [*tree.find_all(type(before.unnest()))] if is_in_place else [*_conditions(tree), *_measures(tree)]
        )
        found = [[one for one in nodes if self._key(one) == self._key(part)] for part in parts]
        # Two tables may each have a column of that name.
        if not all(found) or any(len({frozenset(self._owners(one)) for one in own}) > 1 for own in found):
            return None
        for node in found[0]:
            if after:
                node.replace(_bracketed(_qualified(after, _prefix(node)), node.parent))
        for node in itertools.chain(*found[bool(after) :]):
            _remove(node)
        return self._write(tree)

    def narrowed(self, query: str, table: str, condition: str, at: int) -> str | None:
        tree, test = self._catalog.parse(query), self._catalog.parse(condition)
        if not tree or not test or _has_outer_join(tree):
            return None
        # Read twice, a table may need the condition in one place or in both.
        reads = [one for one in tree.find_all(exp.Table) if self._catalog.table(one.name, one.db) == table]
        if len(reads) != 1 or not (select := reads[0].parent_select):
            return None
        own = select.args.get("where")
        if own and _names(own) & _names(test):
            return None
        prefix = reads[0].alias_or_name if reads[0].alias or select.args.get("joins") else ""
        tests = _conjuncts(own.this) if own else []
        tests.insert(at, _qualified(test, prefix))
        select.set(
            "where", exp.Where(this=exp.and_(*(_bracketed(one, exp.And()) for one in tests), wrap=False))
        )
        return self._write(tree)

    def nested(self, query: str, condition: str, inner: str) -> str | None:
        """Only where `inner` returns things of the kind that the condition names."""
        tree, test, subquery = map(self._catalog.parse, (query, condition, inner))
        if not tree or not isinstance(test, exp.EQ) or not isinstance(subquery, exp.Select):
            return None
        nodes = [one for one in _conditions(tree) if one.args.get("expression") == test.expression]
        if not nodes or len(subquery.selects) != 1 or not test.expression.is_string:
            return None
        for node in nodes:
            if not isinstance(node, exp.EQ) or not self._hold_the_same(
                node.this, subquery.selects[0].unalias()
            ):
                return None
            node.replace(exp.In(this=node.this.copy(), query=subquery.subquery()))
        return self._write(tree)

    def _hold_the_same(self, column: exp.Expr, other: exp.Expr) -> bool:
        """By all their values: a city may be called as a state is, but most are not."""
        found = (isinstance(one, exp.Column) and self._catalog.place(one) for one in (column, other))
        own, others = (self._catalog.values(place).keys() if place else set() for place in found)
        return 2 * len(own & others) > min(len(own), len(others))

    def _hides_subquery(self, test: exp.Expr, question: str) -> bool:
        """ "Lapsed members" says nothing of loans, so it means the whole test, and no condition inside it."""
        inner = [one for select in test.find_all(exp.Select) for one in _conditions(select)]
        if not any((piece := self._condition(one, question)) and piece.is_secret for one in inner):
            return False
        outer = {table for scope in self._catalog.scopes(test) for table in scope}
        return not any(
            one in outer or Wording(question).named_by(one) for one in self._catalog.tables_of(test)
        )

    def _owners(self, node: exp.Expr) -> set[str | None]:
        return {place and place.table for place in map(self._catalog.place, node.find_all(exp.Column))}

    def _condition(self, test: exp.Expr, question: str) -> Piece | None:
        """None for one that joins tables, or that compares with a subquery."""
        owners, literals = self._owners(test), list(test.find_all(exp.Literal))
        if test.find(exp.Select) or (len(owners) > 1 and not literals):
            return None
        table = (owners.pop() or "") if len(owners) == 1 and not test.find(exp.AggFunc) else ""
        # After an outer join, a test may be about the rows that found no partner.
        subject = "" if _has_outer_join(test.root()) else table
        piece = Piece(text=self._text(test), noun="condition")
        if table and _is_simple(test) and (said := _copied(test.expression, question)):
            # "Orders over 20" would lose the words that say of what.
            subject = subject if isinstance(test, exp.EQ) else ""
            return replace(piece, said=said, subject=subject, kind=f"{table}\n{test.this.name}\n{test.key}")
        wording = Wording(question)
        if literals and all(_is_given(one, wording) for one in literals):
            return piece
        return replace(piece, subject=subject, is_secret=True)

    def _measure(self, node: exp.Expr, question: str) -> Piece | None:
        found = [self._catalog.place(one) for one in node.find_all(exp.Column)]
        if not found or not (place := found[0]):
            return None
        if not isinstance(node, exp.Column):
            is_given = all(one and Wording(question).names_whole(one.column) for one in found)
            is_of_one_table = all(one and one.table == place.table for one in found)
            kind = f"{place.table}\nnumber" if is_of_one_table and not node.find(exp.AggFunc) else ""
            return Piece(text=self._text(node), noun="formula", is_secret=not is_given, kind=kind)
        named = list(places(" ".join(parts_of(place.column)), question))
        said, tree = [text_at(one, question) for one in named], node.root()
        tested = set().union(*map(_names, tree.find_all(exp.Where, exp.Having, exp.Join)))
        ranked = set().union(*map(_names, tree.find_all(exp.Max, exp.Min, exp.Order)))
        # In "the age of the oldest member", another word stands for the column too.
        is_implied = fold(place.column) in ranked and not _is_ranked_by_name(named, question)
        kind = "" if is_implied or fold(place.column) in tested else self._kind(place)
        return Piece(text=self._text(node), noun="column", said=said[0] if len(said) == 1 else "", kind=kind)

    def _kind(self, place: Place) -> str:
        """A key or a name stands for the row itself, and so no other column can take its place."""
        names = {"id", "name", *(word for table in self._catalog.database.tables for word in stems(table))}
        is_own = place in self._catalog.keys or names & set(stems(" ".join(parts_of(place.column))))
        kind = self._catalog.kind(place)
        # Nobody adds up years or codes.
        is_code = kind == "number" and place not in self._measures(place.table)
        return "" if is_own or is_code else f"{place.table}\n{kind}"

    def _read_measures(self, table: str) -> set[Place]:
        return {one.place for one in subject(self._catalog, table).fields if "measure" in one.roles}

    def _write(self, tree: exp.Expr) -> str:
        return written(tree, self._catalog.database.grammar)

    def _text(self, node: exp.Expr) -> str:
        return self._write(unqualified(node))

    def _key(self, node: exp.Expr) -> str:
        return fold(self._text(node.unnest()))


def written(tree: exp.Expr, grammar: str) -> str:
    """With `x IS NOT NULL`, as people write it, for sqlglot's `NOT x IS NULL`."""

    def turned(node: exp.Expr) -> exp.Expr:
        if isinstance(node, exp.Not) and isinstance(node.this, exp.Is):
            return exp.Is(this=node.this.this, expression=exp.Not(this=node.this.expression))
        return node

    return tree.transform(turned).sql(grammar)


def unqualified(node: exp.Expr) -> exp.Expr:
    return node.transform(lambda one: exp.Column(this=one.this) if isinstance(one, exp.Column) else one)


def _qualified(node: exp.Expr, prefix: str) -> exp.Expr:
    node = node.copy()
    for column in node.find_all(exp.Column) if prefix else ():
        if not column.parent_select:
            column.set("table", exp.to_identifier(prefix))
    return node


def _bracketed(node: exp.Expr, parent: exp.Expr | None) -> exp.Expr:
    """Where it would otherwise take in its neighbours, or be split by them."""
    is_loose = (
        (isinstance(node, exp.Or) and isinstance(parent, exp.And))
        or (isinstance(node, exp.Connector) and isinstance(parent, (exp.Not, exp.Predicate, *_ARITHMETIC)))
        or (isinstance(node, _ARITHMETIC) and isinstance(parent, _ARITHMETIC))
    )
    return exp.paren(node) if is_loose else node


def _has_outer_join(tree: exp.Expr) -> bool:
    return any(one.side for one in tree.find_all(exp.Join))


def _is_simple(test: exp.Expr) -> bool:
    is_comparison = isinstance(test, _COMPARISONS)
    return is_comparison and isinstance(test.this, exp.Column) and isinstance(test.expression, exp.Literal)


def _is_given(literal: exp.Literal, wording: Wording) -> bool:
    is_telling = len(literal.name) >= _SHORTEST_IN_ANY_CASE or not literal.is_string
    return is_telling and wording.mentions(literal.name.strip("%"))


def _is_ranked_by_name(named: list[range], question: str) -> bool:
    """Whether each word such as "highest" comes just before the column's name."""
    cues = Wording(question).cues("ranking")
    return all(any(0 < place.start - cue <= _RANKING_REACH for place in named) for cue in cues)


def _prefix(node: exp.Expr) -> str:
    return next((one.table for one in node.find_all(exp.Column)), "")


def _names(node: exp.Expr) -> set[str]:
    return {fold(one.name) for one in node.find_all(exp.Column)}


def _conjuncts(test: exp.Expr) -> list[exp.Expr]:
    inner = test.unnest()
    if not isinstance(inner, exp.And):
        return [test]
    return [*_conjuncts(inner.this), *_conjuncts(inner.expression)]


def _conditions(tree: exp.Expr) -> list[exp.Expr]:
    return [one for clause in tree.find_all(exp.Where, exp.Having) for one in _conjuncts(clause.this)]


def _measures(tree: exp.Expr) -> Iterator[exp.Expr]:
    """The columns and whole formulas that are returned, grouped or sorted by."""
    for node in tree.find_all(exp.Column, *_ARITHMETIC):
        clause = node.find_ancestor(exp.Select, exp.Where, exp.Having, exp.Join, *_ARITHMETIC)
        if isinstance(clause, exp.Select) and not node.is_star:
            yield node


def _remove(test: exp.Expr) -> None:
    while isinstance(test.parent, exp.Paren):
        test = test.parent
    if isinstance(parent := test.parent, exp.And):
        parent.replace(parent.expression if parent.this is test else parent.this)
    elif parent:
        parent.pop()


def _copied(literal: exp.Literal, question: str) -> str:
    """The question's words for a value that it has once, and that the query only compares with."""
    uses = Counter(
        isinstance(one.parent, _COMPARISONS) for one in literal.root().find_all(exp.Literal) if one == literal
    )
    flags = re.I if len(literal.name) >= _SHORTEST_IN_ANY_CASE else 0
    found = re.findall(rf"(?<![\w.]){re.escape(literal.name)}(?![\w]|\.\d)", question, flags)
    is_sole = not uses[False] and (literal.is_string or uses[True] == 1)
    return found[0] if len(found) == 1 and is_sole else ""
