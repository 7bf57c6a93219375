"""Removing a lesson's text and images from the disk. Hashes stay, so that a replay cannot bring it back."""

from dataclasses import replace

from rft.core.identity import digest, fold, problem_id
from rft.core.types import Lesson
from rft.memory.merging import CONTENT, case_id, own_problem
from rft.memory.records import Event
from rft.memory.store import Store


def purge_lessons(store: Store, ids: set[str]) -> None:
    """Rewrite both tables: LanceDB's own delete only marks a row, and leaves its bytes where they are.

    A lesson's own history is blanked last, so that a purge that is killed can still be finished from it.
    """
    rows, events, head = store.rows(), store.events(), store.head()
    kept = [row for row in rows if row.lesson.id not in ids]
    kept_ids = {row.lesson.id for row in kept}
    cases = [(own_problem(row.lesson), row.lesson) for row in rows if row.lesson.id in ids]
    cases += [_offered(event) for _, event in events if event.lesson_id in ids and "sources" in event.details]

    # The problems merged into a lesson are barred with it, or each would return under an id of its own.
    barred = sorted((ids | {case_id(*case) for case in cases}) - kept_ids)
    marks = [Event(id=digest("purged", id, head), lesson_id=id, kind="purged") for id in barred]
    # A question that is asked of other pictures too is not this lesson's alone.
    shared = {fold(row.lesson.question) for row in kept if row.lesson.images}
    questions = {fold(lesson.question) for _, lesson in cases} - shared
    events = [(sequence, _unquoted(event, questions)) for sequence, event in events]
    events += enumerate(marks, head + 1)

    store.replace_events(events)
    store.replace_lessons(kept, replace(store.header, rewritten=head + len(marks)))
    store.replace_events([(sequence, _blank_if_orphan(event, kept_ids)) for sequence, event in events])
    store.erase_old_versions()
    store.erase_images(but=(path for row in kept for path in row.lesson.images))


def _offered(event: Event) -> tuple[str, Lesson]:
    lesson = Lesson(question=event.question, **{name: event.details.get(name, "") for name in CONTENT})
    return event.example_id or problem_id(event.question), lesson


def _unquoted(event: Event, questions: set[str]) -> Event:
    """Other lessons' histories quote the questions that they were used on."""
    quotes = event.kind == "credited" and fold(event.question) in questions
    return replace(event, question="") if quotes else event


def _blank_if_orphan(event: Event, lesson_ids: set[str]) -> Event:
    return event if event.lesson_id in lesson_ids else replace(event, question="", details={})
