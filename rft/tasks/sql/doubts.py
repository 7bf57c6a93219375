"""Signs that a query returns the right rows for the wrong reason."""

import functools
import re

from rft.core.identity import fold
from rft.tasks.sql.database import Database, QueryError
from rft.tasks.sql.rows import Row, values_of
from rft.tasks.sql.syntax import Syntax

# Shorter values, such as codes, turn up in a question by chance.
_SHORTEST_NAME = 3


class Doubts:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._values = functools.lru_cache(maxsize=64)(self._read_values)

    def of(self, query: Syntax, rows: list[Row], reference: Syntax | None, question: str) -> str:
        if query == reference:
            return ""
        words = re.sub(r"(?<=\d),(?=\d{3})", "", fold(question))
        vouched = reference.constants if reference else set()
        unasked = {value for value in query.constants - vouched if not _mentions(words, value)}
        if spelled := unasked & {fold(value) for value in values_of(rows) if value}:
            return (
                f"The query spells out {min(spelled)[:80]!r}, an expected value that is not in the question."
            )
        if query.selects_constants and not (reference and reference.selects_constants):
            return "The query selects constants, and no column."
        if values_of(rows) <= {None, "0"}:
            return "The expected result is empty, NULL or 0, as that of any query which finds nothing is."
        # As when a neighbour's query is copied whole, and Ohio's answer happens to be Utah's too.
        for text, listing in query.filters if unasked else ():
            others = self._values(listing) - query.constants if text in unasked else set()
            if named := {value for value in others if _mentions(words, value, whole=True)}:
                return f"The query looks up {text[:80]!r}, where the question names {min(named)[:80]!r}."
        return ""

    def _read_values(self, listing: str) -> set[str]:
        try:
            values = values_of(self._database.run(listing).rows)
        except QueryError:  # the column is another table's
            return set()
        return {fold(value) for value in values if value and len(value) >= _SHORTEST_NAME}


def _mentions(words: str, value: str, *, whole: bool = False) -> bool:
    """Unless `whole`, a plural counts."""
    end = r"(?!\w)" if whole else r"(?!\d)"
    return value in words and bool(re.search(rf"(?<!\w){re.escape(value)}{end}", words))
