"""`from_run`: what the user did to the earlier run's lessons holds in the new one."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from typing import TypeVar

from rft.core.meanings import Meaning, meaning_of
from rft.core.terminal import counted
from rft.core.types import DEFINITION, Example, Lesson
from rft.data.splits import SPLITS, Splits
from rft.memory.memory import Memory
from rft.memory.records import Entry
from rft.runs.planning.problems import Problems
from rft.runs.store.folder import RunFolder
from rft.tasks.parts import Parts
from rft.tasks.references import known_response

Case = TypeVar("Case", Example, Lesson)


@dataclass(frozen=True)
class Edit:
    """A lesson in force whose meaning the user has changed."""

    new: Meaning
    old: Sequence[str]
    """The pieces that it called for before, the longest first, since one may hold another."""
    parts: Parts

    @classmethod
    def of(cls, entry: Entry, parts: Parts) -> "Edit | None":
        if entry.lesson.status != "active" or not (new := meaning_of(entry.lesson.lesson)):
            return None
        texts = (event.details.get("lesson", "") for event in entry.history if event.kind == "edited")
        old = [one.piece for one in map(meaning_of, texts) if one and one.piece != new.piece]
        return cls(new, sorted(old, key=len, reverse=True), parts) if old else None

    def applied(self, case: Case) -> Case:
        """Its answer and its response change together, or neither does."""
        if not self.new.is_in(case.question):
            return case
        answer, response = self._redefined(case.answer), self._redefined(case.response or "")
        if not (answer if case.answer else response):
            return case
        return replace(case, answer=answer, response=response or case.response)

    def is_followed_by(self, row: Example) -> bool:
        return not self.new.is_in(row.question) or (
            self.parts.has(text := row.answer or row.response or "", self.new.piece)
            and not self._old_in(text)
        )

    def _old_in(self, text: str) -> str:
        has, new = self.parts.has, self.new.piece
        # A new meaning may hold an old one, and must not be put in twice.
        return next(
            (old for old in self.old if has(text, old) and not (has(text, new) and has(new, old))), ""
        )

    def _redefined(self, text: str) -> str:
        old = self._old_in(text)
        return (old and self.parts.redefined(text, old, self.new.piece)) or ""


def with_edits(problems: Problems, earlier: RunFolder) -> Splits:
    """A corrected lesson is the user's latest word, so the answers that follow its old meaning change too."""
    splits = problems.splits
    for edit in _edits(Memory.open(earlier.memory).entries(), problems.parts).values():
        splits = _following(edit, splits, problems)
    return splits


def carry_over(
    problems: Problems, earlier: RunFolder, run: RunFolder, memory: Memory, held_out: Set[str]
) -> None:
    """After the memory was copied, which leaves out what is deleted and the cases of changed answers."""
    entries = Memory.open(earlier.memory).entries()
    edits, kept = _edits(entries, problems.parts), []
    for entry in entries:
        lesson = entry.lesson
        is_gone = lesson.status != "active" and (meaning_of(lesson.lesson) or lesson.error_type == DEFINITION)
        if (is_gone or lesson.id in edits) and held_out.isdisjoint(lesson.sources):
            for edit in edits.values():
                lesson = edit.applied(lesson)
            kept.append(replace(entry, lesson=lesson, vector=None))
    memory.adopt(kept)
    with memory.indexed() as index:
        stands = {one.id for one in index.lessons if one.status == "active"}
    if practice := [one for one in earlier.all_practice() if one.entry_id in stands]:
        run.earlier_practice.write(practice)


def _edits(entries: Sequence[Entry], parts: Parts) -> dict[str, Edit]:
    return {one.lesson.id: edit for one in entries if (edit := Edit.of(one, parts))}


def _following(edit: Edit, splits: Splits, problems: Problems) -> Splits:
    changed, standing = list[Example](), list[Example]()

    def follow(row: Example) -> Example:
        new = edit.applied(row)
        if new is not row and known_response(problems.task, new := replace(new, solution=None)):
            changed.append(new)
            return new
        if not edit.is_followed_by(row):
            standing.append(row)
        return row

    rows: dict = {name: list(map(follow, getattr(splits, name))) for name in SPLITS}
    # What only earlier runs had is trained on again, or its cases and pairs would keep the old meaning.
    current = {one.id for name in SPLITS for one in rows[name]}
    past = {one.id: one for one in splits.earlier if one.id not in current}
    rows["train"] += [new for one in past.values() if (new := follow(one)) is not one]
    notes = [f"The answers of {counted(len(changed), 'row')} now follow your lesson: {edit.new}"] * bool(
        changed
    )
    if standing:
        notes.append(
            f"The answers of {counted(len(standing), 'row')}, such as {standing[0].origin}, cannot be made "
            f"to follow your lesson, and stay as they are: {edit.new}. Correct them in the data, or the "
            "lesson with `rft memory edit`."
        )
    return replace(splits, **rows, notes=[*notes, *splits.notes])
