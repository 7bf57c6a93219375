"""Taking lessons out of a store whole, with their histories, and putting them into another."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from rft.core.identity import digest
from rft.memory.ledger import Ledger
from rft.memory.merging import addition, own_id, own_problem, stamped
from rft.memory.records import Entry, Event
from rft.memory.store import Store


def read_entries(store: Store) -> list[Entry]:
    histories: defaultdict[str, list[Event]] = defaultdict(list)
    for _, event in store.events():
        histories[event.lesson_id].append(event)
    return [Entry(row.lesson, tuple(histories[row.lesson.id]), row.vector) for row in store.rows()]


def adopt_entries(ledger: Ledger, entries: Sequence[Entry]) -> int:
    """Stage the entries that are new, as they are: nothing merges. Each must have its vector."""
    before = len(ledger.index.lessons)
    for entry in entries:
        lesson = stamped(entry.lesson)
        lesson_id, problem = lesson.id or own_id(lesson), own_problem(lesson)
        # Two files may both number their lessons from 1.
        while (holder := ledger.index.get(lesson_id)) and problem not in holder.sources:
            lesson_id = digest(lesson_id, problem)
        if holder or lesson_id in ledger.purged:
            continue
        lesson = replace(lesson, id=lesson_id)
        for event in entry.history or [addition(lesson)]:
            event_id = digest(event.id, lesson_id) if event.id in ledger.applied else event.id
            ledger.record(replace(event, id=event_id, lesson_id=lesson_id), lesson, entry.vector)
    return len(ledger.index.lessons) - before
