"""Removing a lesson's text and images from the disk. Hashes stay, so that a replay cannot bring it back."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from rft.core.identity import digest, fold, problem_id
from rft.core.meanings import Meaning, meaning_of, meanings_in
from rft.core.types import Lesson
from rft.memory.merging import CONTENT, case_id, own_problem
from rft.memory.practice import is_practice, practised_ids
from rft.memory.records import Event
from rft.memory.store import Store


class Wordings:
    """A lesson on a phrase is also in the reflections that it was cut from, in their own words."""

    def __init__(self, lessons: Iterable[Lesson]) -> None:
        written = [(meaning, one) for one in lessons if (meaning := meaning_of(one.lesson))]
        self._meanings = {meaning for meaning, _ in written}
        self._reflections = {one.reflection for _, one in written} - {""}

    def are_in(self, reflection: str) -> bool:
        return reflection in self._reflections or any(
            one.is_in(stated.phrase) for one in self._meanings for stated in _stated(reflection)
        )


def _stated(text: str) -> Iterator[Meaning]:
    """A reflection is stored on one line, however many lessons it has."""
    for one in meanings_in(text):
        yield one
        yield from _stated(one.piece)


def with_practice(ids: Iterable[str], lessons: Sequence[Lesson]) -> set[str]:
    """These, a case's lessons, which quote it, and the practice on any of them."""
    named = set(ids)
    cases = [one for one in lessons if one.id in named and not (is_practice(one) or meaning_of(one.lesson))]
    questions = {one.question for one in cases}
    named |= {one.id for one in lessons if one.run and one.question in questions and meaning_of(one.lesson)}
    problems = {source for one in cases for source in one.sources if not source.startswith("group:")}
    return named | {
        one.id
        for one in filter(is_practice, lessons)
        if named.intersection(practised_ids(one)) or problems.intersection(one.sources)
    }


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
    wordings = Wordings(lesson for _, lesson in cases)
    events = [(sequence, _unquoted(event, questions, wordings)) for sequence, event in events]
    kept = [
        replace(row, lesson=replace(row.lesson, reflection=""))
        if wordings.are_in(row.lesson.reflection)
        else row
        for row in kept
    ]
    events += enumerate(marks, head + 1)

    store.replace_events(events)
    store.replace_lessons(kept, replace(store.header, rewritten=head + len(marks)))
    store.replace_events([(sequence, _blank_if_orphan(event, kept_ids)) for sequence, event in events])
    store.erase_old_versions()
    store.erase_images(but=(path for row in kept for path in row.lesson.images))


def _offered(event: Event) -> tuple[str, Lesson]:
    lesson = Lesson(question=event.question, **{name: event.details.get(name, "") for name in CONTENT})
    return event.example_id or problem_id(event.question), lesson


def _unquoted(event: Event, questions: set[str], wordings: Wordings) -> Event:
    """Other lessons' histories quote the questions that they were used on, and their reflections."""
    if wordings.are_in(event.details.get("reflection", "")):
        return replace(event, details=event.details | {"reflection": ""})
    quotes = event.kind == "credited" and fold(event.question) in questions
    return replace(event, question="") if quotes else event


def _blank_if_orphan(event: Event, lesson_ids: set[str]) -> Event:
    return event if event.lesson_id in lesson_ids else replace(event, question="", details={})
