"""What stands before a question: the stored values that it names.

The instruction has what all questions share, so that it is encoded once.
"""

import contextlib
import functools
import re
from collections.abc import Iterator

from rft.core.errors import InputError
from rft.core.types import Example
from rft.tasks.sql.database import Database
from rft.tasks.sql.location import SECONDS_TO_DESCRIBE, open_database
from rft.tasks.sql.schema.facts import TableFacts, literal, table_facts
from rft.tasks.sql.schema.outline import Outline
from rft.tasks.sql.schema.values import Stored, StoredValues

_MOST_MENTIONS, _MOST_PLACES = 5, 3


class Guide:
    def __init__(self, outline: Outline, location: str | None) -> None:
        """Without a database at `location`, no values are matched."""
        self.outline, self._location = outline, location
        self.facts = functools.cache(self._facts)

    def preface(self, example: Example) -> str:
        question = example.question
        mentions = (one.stored for one in self._values.named_in(question))
        hints = [self._hint(stored) for stored in mentions if not _is_plain(stored, question)]
        return f"Values: {'; '.join(list(dict.fromkeys(hints))[:_MOST_MENTIONS])}" if hints else ""

    def _hint(self, stored: list[Stored]) -> str:
        tests = (f"{self.outline.spelled(one.place)} = {literal(one.value)}" for one in stored[:_MOST_PLACES])
        return " or ".join(tests)

    def _facts(self, table: str) -> TableFacts:
        with self._opened() as database:
            return table_facts(self.outline, database, table)

    @functools.cached_property
    def _values(self) -> StoredValues:
        with contextlib.suppress(InputError), self._opened() as database:
            return StoredValues(self.outline, database)
        return StoredValues(self.outline, None)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[Database]:
        if not self._location:
            raise InputError("There is no database.")
        with contextlib.closing(open_database(self._location, SECONDS_TO_DESCRIBE)) as database:
            yield database


def _is_plain(stored: list[Stored], question: str) -> bool:
    """Spelled as it is stored, and stored in one place."""
    return len(stored) == 1 and bool(re.search(rf"(?<!\w){re.escape(stored[0].value)}(?!\w)", question))
