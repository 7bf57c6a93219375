"""Giving a saved query's parameters values, and running it. This runs in a worker."""

import functools
import re
from collections import Counter
from collections.abc import Mapping

from sqlglot import exp

from rft.tasks.sql.catalog import Catalog, kind_of
from rft.tasks.sql.database import QueryError
from rft.tasks.sql.location import open_database
from rft.tasks.sql.saved.parameters import Value, given_value, names, naming, substituted, without_templating
from rft.tasks.sql.syntax import BOUNDS, LOOKUPS
from rft.tasks.sql.text import is_query

_SCANNED_ROWS, _LONGEST_VALUE, _USUAL_LIMIT = 20_000, 100, "5"
_MARK = "rft_parameter_{}_"
# Around a parameter, they leave it the kind of value that the column has.
_WRAPPERS = (exp.Paren, exp.Cast, exp.Lower, exp.Upper, exp.Trim, exp.Date, exp.DPipe, exp.Concat)
_NUMBER_OR_DATE = re.compile(r"(?<![\w.:@$-])\d+(?:\.\d+|-\d\d(?:-\d\d)?)?(?![\w-])")


class Trials:
    """One database is open at a time."""

    def __init__(self, seconds: float, memory_mb: int) -> None:
        self._on = functools.lru_cache(maxsize=1)(lambda database: Trial(database, seconds, memory_mb))

    def __call__(self, database: str, **arguments: str) -> dict[str, str]:
        return self._on(database)(**arguments)


class Trial:
    def __init__(self, database: str, seconds: float, memory_mb: int) -> None:
        self._catalog = Catalog(open_database(database, seconds, memory_mb))

    def __call__(self, query: str, question: str, given: str) -> dict[str, str]:
        """The query and question as they are taught, or the fault."""
        query, values = without_templating(query), dict[str, Value | None]()
        substituted(query, lambda name: values.setdefault(name, given_value(name, given)) or Value(""))
        known = {name: value for name, value in values.items() if value}
        for name in values:
            if not (value := known.get(name) or self._chosen(name, query, known, question, given)):
                shown = f"${name}" if name.isdigit() else f":{name}"
                return {"fault": f"its parameter {shown} has no value. Give one above it: -- {shown} = 5"}
            known[name] = value
        query = substituted(query, known.__getitem__)
        if not is_query(query) and isinstance(tree := self._catalog.parse(query), exp.Query) and tree.selects:
            query = self._catalog.write(tree)  # DuckDB's may begin with FROM
        try:
            result = self._catalog.database.run(query)
        except QueryError as error:
            return {"fault": f"it does not run: {' '.join(str(error).split())[:300].rstrip('.')}"}
        if not is_query(query) or not result.reads_table:
            return {"fault": "it selects from no table"}
        return {"query": query, "question": naming(question, {name: known[name] for name in values})}

    def _chosen(
        self, name: str, query: str, known: Mapping[str, Value], question: str, given: str
    ) -> Value | None:
        """One that the question or a comment names, or else one with which the query finds something."""
        marked = substituted(query, lambda one: known.get(one) or Value(_MARK.format(one)))
        if not (tree := self._catalog.parse(marked)):
            return None
        spare = [one for one in _NUMBER_OR_DATE.findall(question) if not names(marked, one)]
        for place in (one for one in tree.find_all(exp.Literal) if _MARK.format(name) in one.name):
            side: exp.Expr = place
            while isinstance(side.parent, _WRAPPERS):
                side = side.parent
            test = side.parent
            if isinstance(test, exp.Offset):
                return Value("0", False, "skip")
            if isinstance(test, exp.Limit | exp.Fetch):
                counts = (one for one in spare if one.isdigit() and len(one) < 4)
                return Value(next(counts, _USUAL_LIMIT), False, "how many")
            is_joined = side.find(exp.DPipe, exp.Concat) and not isinstance(test, exp.Like | exp.ILike)
            if not isinstance(test, LOOKUPS + BOUNDS) or is_joined:
                continue
            other = test.expression if side is test.this else test.this
            if other and other.find(exp.Column, exp.AggFunc) and (stored := self._values(other, test)):
                said = "\n".join([question, *re.findall(rf"(?i)\b{re.escape(name)}\b.*", given)])
                label = " ".join(one.name for one in other.find_all(exp.Column)).replace("_", " ")
                taken = {one.text for one in known.values()}
                return _picked(stored, side, test, said, spare, taken, label or "count")
        return None

    def _values(self, compared: exp.Expr, test: exp.Expr) -> list[Value]:
        """Of the rows that meet the query's other conditions, or else of the whole column."""
        probes = [_probe(compared, test)]
        if isinstance(compared, exp.Column) and (place := self._catalog.place(compared)):
            database = self._catalog.database
            whole = f"SELECT {database.spelled(place.column)} FROM {database.tables[place.table].spelled}"
            probes.append(self._catalog.parse(f"{whole} LIMIT {_SCANNED_ROWS}"))
        for probe in filter(None, probes):
            try:
                rows = self._catalog.database.run(self._catalog.write(probe)).values
            except QueryError:
                continue
            cells = (row[-1] for row in rows if row[-1] is not None and not isinstance(row[-1], bytes))
            found = (Value(str(one), isinstance(one, str) or kind_of(str(one)) != "number") for one in cells)
            if values := [one for one in found if 0 < len(one.text.strip()) <= _LONGEST_VALUE]:
                return values
        return []


def _probe(compared: exp.Expr, test: exp.Expr) -> exp.Expr | None:
    """The query that holds `test`, listing what is compared, without the conditions that lack a value."""
    if not test.parent_select:
        return None
    probe = test.parent_select.copy()
    if isinstance(test.find_ancestor(exp.Having, exp.Select), exp.Having):
        aliased = {one.alias: one.this for one in probe.selects if isinstance(one, exp.Alias)}
        probe.select(aliased.get(compared.name, compared).copy(), copy=False)
    else:
        probe.set("expressions", [compared.copy()])
        probe.set("group", None)
        probe.set("having", None)
    for part in ("order", "distinct", "offset"):
        probe.set(part, None)
    probe.limit(_SCANNED_ROWS, copy=False)
    if not probe.args.get("with_") and (shared := test.root().args.get("with_")):
        probe.set("with_", shared.copy())
    for one in list(probe.find_all(exp.Literal)):
        if _MARK[:-3] in one.name and (condition := one.find_ancestor(exp.Predicate)):
            condition.replace(exp.true())
    return probe


def _picked(
    stored: list[Value],
    side: exp.Expr,
    test: exp.Expr,
    said: str,
    spare: list[str],
    taken: set[str],
    label: str,
) -> Value:
    counts = Counter(stored)
    free = [one for one in counts if one.text not in taken] or list(counts)
    if isinstance(test, LOOKUPS):
        named = max(
            (one for one in free if names(said, one.text)), key=lambda one: len(one.text), default=None
        )
        return (named or max(sorted(free), key=counts.__getitem__))._replace(label=label)
    is_greater = isinstance(test, exp.GT | exp.GTE)
    is_low = side.arg_key == "low" if isinstance(test, exp.Between) else is_greater != (side is test.this)
    label += " from" if is_low else " to"
    kind = kind_of(free[0].text)
    if asked := next((one for one in spare if kind_of(one) == kind), None):
        return Value(asked, free[0].is_text, label)
    ordered = sorted(free, key=lambda one: (0 if one.is_text else float(one.text), one.text))
    return ordered[len(ordered) * (1 if is_low else 2) // 3]._replace(label=label)
