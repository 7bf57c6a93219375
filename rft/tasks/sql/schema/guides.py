"""A guide for the task's database, or one for each in its folder; and what a run keeps of them."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from rft.core.errors import InputError, nearest
from rft.core.types import Definition, Example, database_of
from rft.tasks.prompted import brief
from rft.tasks.sql.catalog import Catalog
from rft.tasks.sql.location import SECONDS_TO_DESCRIBE, databases_in, open_database
from rft.tasks.sql.schema.descriptions import described
from rft.tasks.sql.schema.guide import Guide
from rft.tasks.sql.schema.outline import Outline
from rft.tasks.sql.schema.usage import Usage
from rft.tasks.sql.text import is_query


@dataclass(frozen=True)
class _Kept:
    outlines: dict[str, Outline]
    usages: dict[str, Usage] | None = None


_KEPT = TypeAdapter(_Kept)


class Guides:
    """A lone database has the name ""."""

    def __init__(self, location: str | None) -> None:
        self._locations = databases_in(location) or ({"": location} if location else {})
        self._guides: dict[str, Guide] = {}
        self._is_restored = False

    @property
    def names(self) -> list[str]:
        return sorted({*self._locations, *self._guides})

    @property
    def are_several(self) -> bool:
        return any(self.names)

    def name_for(self, example: Example) -> str:
        if not self.are_several:
            return ""
        name, names = database_of(example.context), self.names
        if name in names:
            return name
        if name:
            raise InputError(f"There is no database {brief(name)!r}. Did you mean {nearest(name, names)!r}?")
        raise InputError(
            "task.database holds several databases. Name one in the column or argument db_id, or in a system "
            f"message such as 'Database: {names[0]}'."
        )

    def __getitem__(self, name: str) -> Guide:
        """Raises InputError as `open_database` does."""
        if name not in self._guides:
            location = self._locations[name]
            with contextlib.closing(open_database(location, SECONDS_TO_DESCRIBE)) as database:
                if not database.tables:
                    raise InputError("it has no tables that you may read")
                database.tables = described(database.tables, location)
                self._guides[name] = Guide(Outline.of(Catalog(database)), location)
        return self._guides[name]

    def learn(self, solved: Sequence[Example], definitions: Sequence[Definition]) -> None:
        """In place of what was learned before. A run keeps to what it began with."""
        for name, guide in self._guides.items():
            if not self._is_restored and not guide.is_small:
                own = (one for one in solved if not name or database_of(one.context) == name)
                pairs = ((one.question, one.response or one.answer) for one in own)
                guide.learn([pair for pair in pairs if is_query(pair[1])], definitions)

    def close(self) -> None:
        for guide in self._guides.values():
            guide.close()

    def kept(self) -> dict[str, Any]:
        guides = self._guides.items()
        kept = _Kept({name: one.outline for name, one in guides}, {name: one.usage for name, one in guides})
        return _KEPT.dump_python(kept, mode="json", exclude_defaults=True)

    def restore(self, stored: dict[str, Any]) -> None:
        """A database that has been opened is shown as it is now."""
        kept, self._is_restored = _KEPT.validate_python(stored), True
        if (self._guides or self.are_several) and self.are_several != any(kept.outlines):
            return
        self._locations = self._locations if self.are_several == any(kept.outlines) else {}
        for name, outline in kept.outlines.items():
            self._guides.setdefault(name, Guide(outline, self._locations.get(name)))
            self._guides[name].usage = (kept.usages or {}).get(name, Usage())
