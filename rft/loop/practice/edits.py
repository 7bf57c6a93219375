"""`from_run`: what the user did to the earlier run's lessons holds in the new one."""

from collections.abc import Iterator, Set
from dataclasses import replace

from rft.core.meanings import Meaning, meaning_of
from rft.core.terminal import counted
from rft.core.types import Example, Lesson
from rft.data.splits import SPLITS, Splits
from rft.memory.memory import Memory
from rft.memory.records import Entry
from rft.runs.planning.problems import Problems
from rft.runs.store.folder import RunFolder
from rft.tasks.parts import Parts


def with_edits(problems: Problems, earlier: RunFolder) -> Splits:
    """A corrected lesson is the user's latest word, so the answers that follow its old meaning change too."""
    splits, parts = problems.splits, problems.parts

    def follow(one: Example, old: Meaning, new: Meaning) -> Example:
        answer, response = (
            _redefined(one.question, text, old, new, parts) for text in (one.answer, one.response)
        )
        return replace(one, answer=answer or one.answer, response=response or one.response)

    for _, old, new in _edits(Memory.open(earlier.memory)):
        rows: dict = {name: [follow(one, old, new) for one in getattr(splits, name)] for name in SPLITS}
        changed = sum(one not in getattr(splits, name) for name in SPLITS for one in rows[name])
        note = f"The answers of {counted(changed, 'row')} now follow your lesson: {new}"
        splits = replace(splits, **rows, notes=[*[note] * bool(changed), *splits.notes])
    return splits


def carry_over(
    problems: Problems, earlier: RunFolder, run: RunFolder, memory: Memory, held_out: Set[str]
) -> None:
    """After the memory was copied, which leaves out what is deleted and the cases of changed answers."""
    source = Memory.open(earlier.memory)
    kept: dict[str, Lesson] = {
        one.id: one for one in source.lessons(status="deleted") if meaning_of(one.lesson)
    }
    for edited, old, new in _edits(source):
        lesson = kept.get(edited.id, edited)
        response = _redefined(lesson.question, lesson.response, old, new, problems.parts)
        kept[lesson.id] = replace(lesson, response=response or lesson.response)
    memory.adopt(
        replace(source.get(id), lesson=one) for id, one in kept.items() if held_out.isdisjoint(one.sources)
    )
    with memory.indexed() as index:
        stands = {one.id for one in index.lessons if one.status == "active"}
    if practice := [one for one in earlier.all_practice() if one.entry_id in stands]:
        run.earlier_practice.write(practice)


def _edits(memory: Memory) -> Iterator[tuple[Lesson, Meaning, Meaning]]:
    """Each lesson in force, with every meaning that it had before and the one that it has."""
    for lesson in memory.lessons(status="active"):
        if new := meaning_of(lesson.lesson):
            for old in filter(None, map(meaning_of, _earlier_texts(memory.get(lesson.id)))):
                if old.piece != new.piece:
                    yield lesson, old, new


def _earlier_texts(entry: Entry) -> list[str]:
    return [event.details.get("lesson", "") for event in entry.history if event.kind == "edited"]


def _redefined(question: str, response: str | None, old: Meaning, new: Meaning, parts: Parts) -> str | None:
    if not response or not new.is_in(question) or not parts.has(response, old.piece):
        return None
    # A new meaning may hold the old one, and must not be put in twice.
    is_done = parts.has(response, new.piece) and parts.has(new.piece, old.piece)
    return None if is_done else parts.redefined(response, old.piece, new.piece)
