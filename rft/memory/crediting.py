"""Counting what lessons did, and retiring those that harm."""

from collections.abc import Iterable
from dataclasses import replace

from rft.core.errors import InputError
from rft.core.identity import digest
from rft.core.types import Credit, Lesson
from rft.memory.ledger import Ledger
from rft.memory.ranking import clearly_harmful
from rft.memory.records import Event


def apply_credits(ledger: Ledger, credits: Iterable[Credit]) -> None:
    latest: dict[str, Credit] = {}
    for credit in credits:
        event_id = digest("credited", credit.run, credit.round, credit.example_id, credit.lesson_id)
        if event_id in ledger.applied or credit.lesson_id in ledger.purged:
            continue
        lesson = ledger.index.get(credit.lesson_id)
        if lesson is None:
            raise InputError(f"{ledger.store.path} has no lesson {credit.lesson_id!r} to credit.")
        if credit.effect not in (-1, 0, 1):
            raise InputError(f"A credit's effect is -1, 0 or 1, not {credit.effect!r}.")
        ledger.record(Event(id=event_id, kind="credited", **vars(credit)), counted(lesson, credit.effect))
        latest[lesson.id] = credit
    for lesson_id, credit in latest.items():
        _review(ledger, ledger.index.lessons[ledger.index.positions[lesson_id]], credit)


def counted(lesson: Lesson, effect: int, times: int = 1) -> Lesson:
    """`lesson` after `times` more uses with this effect."""
    return replace(
        lesson,
        uses=lesson.uses + times,
        helpful=lesson.helpful + times * int(effect > 0),
        harmful=lesson.harmful + times * int(effect < 0),
    )


def deserves_retirement(ledger: Ledger, lesson: Lesson) -> bool:
    """Only what happened since a user last restored the lesson counts against it."""
    helpful, harmful = ledger.pardons.get(lesson.id, (0, 0))
    return not lesson.pinned and clearly_harmful(lesson.helpful - helpful, lesson.harmful - harmful)


def _review(ledger: Ledger, lesson: Lesson, credit: Credit) -> None:
    """The status follows the sums both ways, so it does not depend on how a round's credit is batched."""
    retire = deserves_retirement(ledger, lesson)
    if lesson.status == ("active" if retire else "retired"):
        event = ledger.event(
            "retired" if retire else "reinstated",
            lesson,
            run=credit.run,
            round=credit.round,
            details={"helpful": lesson.helpful, "harmful": lesson.harmful},
        )
        ledger.record(event, replace(lesson, status="retired" if retire else "active"))
