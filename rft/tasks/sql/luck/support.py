"""How much of a question a query accounts for, and what it leaves out."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterator

from sqlglot import exp

from rft.tasks.sql.catalog import Catalog, Place
from rft.tasks.sql.luck.wording import FRAMING, Wording, is_about, parts_of, words_of
from rft.tasks.sql.syntax import conditions, operands, sorts, text_of

_OPERATIONS: dict[str, tuple[type[exp.Expr], ...]] = {
    "ranking": (exp.Max, exp.Min, exp.Order, exp.All),
    "extreme": (exp.Max, exp.Min, exp.Order, exp.All),
    "sort": (exp.Order,),
    "distinct": (exp.Distinct, exp.Group, exp.SetOperation),
    "average": (exp.Avg, exp.Div),
    "sum": (exp.Sum, exp.Count, exp.Add),
    "count": (exp.Count, exp.Sum),
    "negation": (exp.Not, exp.NEQ, exp.Except, exp.Is),
}
# Beyond this, values are looked for only in the query's own tables.
_MOST_COLUMNS_READ = 300
# Shorter values, such as codes, turn up in a question by chance.
_SHORTEST_VALUE = 3
_MOST_CATEGORIES = 60
_FEWEST_TABLES_OF_A_COMMON_WORD = 3


class Support:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._phrases = functools.cache(self._read_phrases)

    def of(self, query: exp.Expr, question: Wording) -> tuple[int, int, bool]:
        """Greater is better: the words accounted for, the names that are there whole, the selection."""
        words = {question.words[place] for place in _named(query, question) | _done(query, question)}
        selects = query.selects if isinstance(query, exp.Query) else []
        is_asked_for = any(_by_names(one, question) for one in selects)
        return len(words), sum(map(question.names_whole, _names(query))), is_asked_for

    def omission(self, query: exp.Expr, question: Wording) -> str:
        """What the question names or asks for, and the query lacks."""
        named = _named(query, question)
        for place, value in self.unused_values(query, question):
            return f"The question names {value!r}, a value of {place.column}, and the query does not use it."
        written = [
            number for one in query.find_all(exp.Literal) for number in re.findall(r"[\d.]*\d", one.name)
        ]
        for number in question.numbers:
            is_named = any(number in name for name in _names(query))
            pairs = itertools.product(
                (own for own in written if own.count(".") < 2), question.in_any_unit(number)
            )
            if not is_named and not any(is_about(own, form, True) for own, form in pairs):
                return f"The question names {number}, and the query does not use it."
        extremes = sorted(question.cues("extreme") - named)[: 1 if question.cues("sort") else None]
        if len(extremes) > len(set(query.find_all(*_OPERATIONS["extreme"]))):
            return f"The question asks for the {question.words[extremes[-1]]}, and the query does not."
        if question.cues("average") - named and not query.find(*_OPERATIONS["average"]):
            return "The question asks for an average, and the query takes none."
        if name := self._unused_name(query, question, named):
            return f"The question names {name}, and the query does not use it."
        return ""

    def unused_values(self, query: exp.Expr, question: Wording) -> Iterator[tuple[Place, str]]:
        """The stored values that the question names, with their places; first in the query's tables."""
        constants = set().union(*(question.named_by(text_of(one)) for one in query.find_all(exp.Literal)))
        framing = {place for place, word in enumerate(question.words) if word in FRAMING}
        accounted = _named(query, question) | _done(query, question) | framing
        spans = (one for one in question.phrases() if constants.isdisjoint(one) and not accounted >= {*one})
        is_marked = {question.text(one): not question.capitalised.isdisjoint(one) for one in spans}
        own = self._catalog.tables_of(query)
        others = self._catalog.database.tables if self._catalog.width <= _MOST_COLUMNS_READ else ()
        for table in dict.fromkeys((*own, *others)):
            for place in self._catalog.places(table):
                stored = self._phrases(place)
                is_category = table in own and len(stored) <= _MOST_CATEGORIES
                # Among thousands of titles, some "Money" or "Last Year" is an ordinary word of the question.
                for phrase in filter(stored.__contains__, is_marked):
                    if is_marked[phrase] or is_category or stored[phrase].islower():
                        yield place, stored[phrase]

    def _unused_name(self, query: exp.Expr, question: Wording, named: set[int]) -> str:
        used = filter(None, map(self._catalog.place, query.find_all(exp.Column)))
        # "Orders of the customer 7" needs no more than the key.
        parents = set().union(
            *(question.named_by(one.table) for one in map(self._catalog.parent, used) if one)
        )
        # A word beside one that is accounted for may only qualify it, as in "population density".
        accounted = {place + step for place in _by_names(query, question) for step in (-1, 0, 1)}
        accounted |= named | parents | _done(query, question)
        words = {question.words[place] for place in accounted if 0 <= place < len(question.words)} | FRAMING
        return next(
            (
                name
                for name in self._every_name
                if {question.words[one] for one in question.spells(name)} - words
            ),
            "",
        )

    @functools.cached_property
    def _every_name(self) -> list[str]:
        """But those that turn up in most tables, and so tell nothing."""
        tables = self._catalog.database.tables
        names = {name: [name, *(one.name for one in table.columns)] for name, table in tables.items()}
        counts = Counter(
            part for own in names.values() for part in {p for name in own for p in parts_of(name)}
        )
        common = {
            part for part, n in counts.items() if n >= max(_FEWEST_TABLES_OF_A_COMMON_WORD, len(tables) / 2)
        }
        every = (
            (name for own in names.values() for name in own)
            if self._catalog.width <= _MOST_COLUMNS_READ
            else names
        )
        return [name for name in dict.fromkeys(every) if not common.issuperset(parts_of(name))]

    def _read_phrases(self, place: Place) -> dict[str, str]:
        """A value that every row has selects nothing, so naming it asks for nothing."""
        values = self._catalog.values(place).values()
        if len(values) < 2 or self._catalog.kind(place) != "text":
            return {}
        return {" ".join(words_of(value)): value for value in values if len(value) >= _SHORTEST_VALUE}


def ignored_words(query: exp.Expr, question: Wording) -> list[str]:
    """None if it compares with a value that the question does not give, which may be what a word means."""
    compared = (one for test in conditions(query) for one in operands(test, exp.Literal))
    if not all(question.mentions(text_of(one)) for one in compared):
        return []
    accounted = _named(query, question) | _done(query, question)
    return [
        word for place, word in enumerate(question.words) if place not in accounted and word not in FRAMING
    ]


def asks_for_distinct_in_vain(query: exp.Expr, question: Wording) -> bool:
    counts_rows = any(one.find(exp.Star) for one in query.find_all(exp.Count))
    asked = question.cues("distinct") - _named(query, question)
    return bool(asked) and not counts_rows and not query.find(*_OPERATIONS["distinct"])


def asks_for_order_in_vain(query: exp.Expr, question: Wording) -> bool:
    return bool(question.cues("sort")) and not sorts(query)


def _names(query: exp.Expr) -> set[str]:
    aliases = {one.alias for one in query.find_all(exp.Alias)}
    columns = {
        one.name
        for one in query.find_all(exp.Column)
        if one.name not in aliases or one.find_ancestor(exp.Alias)
    }
    return {
        "_".join(parts_of(name)) for name in columns | {one.name for one in query.find_all(exp.Table)}
    } - {""}


def _by_names(query: exp.Expr, question: Wording) -> set[int]:
    return set().union(*map(question.named_by, _names(query)))


def _named(query: exp.Expr, question: Wording) -> set[int]:
    values = (text_of(one) for one in query.find_all(exp.Literal))
    return _by_names(query, question).union(*map(question.named_by, values))


def _done(query: exp.Expr, question: Wording) -> set[int]:
    directions = {bool(one.args.get("desc")) for one in query.find_all(exp.Ordered)}
    cues = [
        cue for cue, kinds in _OPERATIONS.items() if query.find(*kinds) and cue not in ("ranking", "extreme")
    ]
    cues += ["high"] * bool(query.find(exp.Max) or True in directions)
    cues += ["low"] * bool(query.find(exp.Min) or False in directions)
    done = set().union(*map(question.cues, cues))
    if query.find(*_OPERATIONS["ranking"]):
        done |= question.cues("ranking") - question.cues("high") - question.cues("low")
    return done
