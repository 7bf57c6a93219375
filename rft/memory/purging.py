"""Removing a lesson's text from the disk. Hashes stay, so that a replayed run cannot bring it back."""

from dataclasses import replace

from rft.identity import digest, fold
from rft.memory.merging import CONTENT, case_id
from rft.memory.records import Event
from rft.memory.store import Store
from rft.types import Lesson


def purge_lessons(store: Store, ids: set[str]) -> None:
    """Rewrite both tables: LanceDB's own delete only marks a row, and leaves its bytes where they are."""
    rows, events, head = store.rows(), store.events(), store.head()
    cases = [row.lesson for row in rows if row.lesson.id in ids]
    cases += [_offered(event) for _, event in events if event.lesson_id in ids and "sources" in event.details]
    questions = {fold(case.question) for case in cases}

    def scrubbed(event: Event) -> Event:
        if event.lesson_id in ids:
            return replace(event, question="", details={})
        # Other lessons' histories quote the questions that they were used on.
        quoted = event.kind == "credited" and fold(event.question) in questions
        return replace(event, question="") if quoted else event

    # The problems merged into a lesson are barred with it, or each would return under an id of its own.
    kept = [row for row in rows if row.lesson.id not in ids]
    barred = sorted((ids | set(map(case_id, cases))) - {row.lesson.id for row in kept})
    marks = [Event(id=digest("purged", id), lesson_id=id, kind="purged") for id in barred]
    store.replace_events(
        [(sequence, scrubbed(event)) for sequence, event in events] + list(enumerate(marks, head + 1))
    )
    store.replace_lessons(kept, replace(store.header, rewritten=head + len(marks)))
    store.erase_old_versions()


def _offered(event: Event) -> Lesson:
    return Lesson(question=event.question, **{name: event.details.get(name, "") for name in CONTENT})
