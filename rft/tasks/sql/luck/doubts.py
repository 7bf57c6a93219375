"""Signs in a query itself that it returns the right rows for the wrong reason."""

from sqlglot import exp

from rft.core.identity import fold
from rft.tasks.sql.catalog import Catalog, Place, kind_of
from rft.tasks.sql.luck.wording import Wording, parts_of, words_of
from rft.tasks.sql.rows import Row, values_of
from rft.tasks.sql.syntax import BOUNDS, conditions, constants, operands, selects_constants, text_of, user_of


def giveaway(query: exp.Expr, rows: list[Row], reference: exp.Expr | None, question: Wording) -> str:
    """Whether the rows could be had without answering the question."""
    vouched = constants(reference) if reference else set()
    unasked = {value for value in constants(query) - vouched if not _says(question, value)}
    if spelled := unasked & {fold(value) for value in values_of(rows) if value}:
        return f"The query spells out {min(spelled)[:80]!r}, an expected value that is not in the question."
    if selects_constants(query) and not (reference and selects_constants(reference)):
        return "The query selects constants, and no column."
    if values_of(rows) <= {None, "0"}:
        return "The expected result is empty, NULL or 0, as that of any query which finds nothing is."
    return ""


def misfit(query: exp.Expr, question: Wording, catalog: Catalog) -> str:
    """A use of a column that its values, or the question, speak against."""
    for test in conditions(query):
        is_fixed = not test.find(exp.Column, exp.Select, exp.AggFunc)
        if is_fixed or (isinstance(test, exp.Binary) and _is_same(test.left, test.right, catalog)):
            return f"The condition {catalog.write(test)[:80]} is the same for every row."
        joined = list(filter(None, map(catalog.place, operands(test, exp.Column))))
        if isinstance(test, exp.EQ) and _are_unrelated(joined, catalog):
            return f"The query joins on {catalog.write(test)[:80]}, against the database's foreign keys."
    for column in query.find_all(exp.Column):
        if (place := catalog.place(column)) and (fault := _misuse(column, place, question, catalog)):
            return fault
    return ""


def _are_unrelated(places: list[Place], catalog: Catalog) -> bool:
    """Two keys that lead to different tables, although at least one of them is declared to lead somewhere."""
    ends = {catalog.root(place) for place in places}
    return len(ends) == 2 and catalog.keys.issuperset(places) and not ends.issuperset(places)


def _misuse(column: exp.Column, place: Place, question: Wording, catalog: Catalog) -> str:
    user, kind, name = user_of(column), catalog.kind(place), place.column
    if kind == "text" and isinstance(user, exp.Sum | exp.Avg):
        return f"The query adds up {name}, which holds text."
    for literal in operands(user, exp.Literal):
        value = text_of(literal)
        # A year alone is a fair bound for a date.
        fits = kind in (None, kind_of(value)) or (
            kind == "date" and kind_of(value) == "number" and literal.is_string
        )
        if isinstance(user, BOUNDS) and not fits:
            return f"The query compares {name}, which holds {kind}s, with {value[:80]!r}."
        if (
            isinstance(user, exp.EQ)
            and kind == "number"
            and catalog.parent(place)
            and not question.mentions(value)
        ):
            return f"The query picks {name} {value[:80]} by its key, which the question does not give."
        # As when a neighbour's query is copied whole, and Ohio's answer happens to be Utah's too.
        is_unasked = isinstance(user, exp.EQ) and kind == "text" and not question.mentions(value)
        if is_unasked and (named := _named_instead(column.root(), place, question, catalog)):
            return f"The query looks up {value[:80]!r}, where the question names {named[:80]!r}."
    is_first = isinstance(user, exp.Ordered) and user.index == 0 and column.parent_select is not None
    picks = is_first and column.parent_select.args.get("limit")  # type: ignore[union-attr]
    measures = picks or isinstance(user, (exp.Max, exp.Min, exp.Sum, exp.Avg, *BOUNDS))
    is_label = (
        "id" in parts_of(name)
        or (kind == "number" and catalog.parent(place))
        or (kind == "text" and not question.cues("sort"))
    )
    if measures and is_label and not question.names_whole(name):
        return f"The query takes {name} for a quantity, and the question does not name it."
    return ""


def _named_instead(query: exp.Expr, place: Place, question: Wording, catalog: Catalog) -> str:
    stored = catalog.values(place)
    used = {text_of(one) for one in query.find_all(exp.Literal)}
    phrases = map(question.text, question.phrases())
    return next((one for one in phrases if len(one) > 2 and one in stored and one not in used), "")


def _is_same(left: exp.Expr, right: exp.Expr, catalog: Catalog) -> bool:
    if not isinstance(left, exp.Column) or not isinstance(right, exp.Column):
        return left == right
    is_other_row = left.table and right.table and fold(left.table) != fold(right.table)
    is_correlated = bool(left.table) != bool(right.table) and len(list(catalog.scopes(left))) > 1
    return not is_other_row and not is_correlated and fold(left.name) == fold(right.name)


def _says(question: Wording, value: str) -> bool:
    """A plural counts."""
    return value in question.all_numbers or f" {' '.join(words_of(value))}" in f" {question.all_text}"
