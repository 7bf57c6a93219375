"""Rows that ask the same question: repeated, in conflict, or on both sides of a split."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace

from rft.core.identity import fold
from rft.core.row_needs import RowNeeds
from rft.core.types import Example
from rft.data.files.rows import left_out
from rft.data.parsing.cells import cell_text, structured

IMAGE_GROUP, PASSAGE_GROUP, CONVERSATION_GROUP = "image:", "passage:", "conversation:"
_RELATIONS = {
    IMAGE_GROUP: "shows the image",
    PASSAGE_GROUP: "has the passage",
    CONVERSATION_GROUP: "is in the conversation",
}


def is_grouped_unasked(example: Example) -> bool:
    return (example.group or "").startswith((IMAGE_GROUP, PASSAGE_GROUP))


def settle_conflicts(examples: list[Example], needs: RowNeeds, notes: list[str]) -> list[Example]:
    """Where one question has different answers, keep the rows with the commonest; on a tie, none."""
    winners: dict[str, str | None] = {}
    for rows in _repeated(examples):
        ranked = _answers(rows, needs).most_common(2)
        if len(ranked) > 1:
            winner = winners[rows[0].id] = ranked[0][0] if ranked[0][1] > ranked[1][1] else None
            outcome = "All are left out" if winner is None else "Those with the commonest answer are kept"
            notes.append(f"{_conflict(rows)} {outcome}.")
    return [e for e in examples if e.id not in winners or winners[e.id] == _answer_key(e, needs)]


def merge_repeats(examples: list[Example], notes: list[str]) -> list[Example]:
    """One example for each question, with the logged outputs and aliases of all its rows."""
    merged = []
    for rows in _by_problem(examples):
        if len(rows) > 1:
            # A log has a row for each output, so there a repeat is no fault.
            if len({row.attempts for row in rows}) == 1:
                notes.append(f"{_places(rows)} ask the same question, which is used once.")
            rows[0] = replace(
                next((row for row in rows if row.answer), rows[0]),
                solution=next((row.solution for row in rows if row.solution), None),
                aliases=tuple(dict.fromkeys(alias for row in rows for alias in row.aliases)),
                attempts=tuple(attempt for row in rows for attempt in row.attempts),
            )
        merged.append(rows[0])
    return merged


def report_repeats(examples: list[Example], needs: RowNeeds, notes: list[str]) -> None:
    """For a test set, which stays whole so that its score compares with other people's."""
    for rows in _repeated(examples):
        agree = len(_answers(rows, needs)) < 2
        finding = f"{_places(rows)} ask the same question." if agree else _conflict(rows)
        notes.append(f"{finding} All are kept, as the held-out set is used whole.")


def drop_overlap(examples: list[Example], held_out: Iterable[Example], notes: list[str]) -> list[Example]:
    """`examples` without those that share a question or a group with a held-out one."""
    origins = {key: example.origin for example in held_out for key in example.source_keys}
    kept = []
    for example in examples:
        shared = next((key for key in example.source_keys if key in origins), None)
        if shared is None:
            kept.append(example)
        else:
            relation = _RELATIONS.get(f"{str(example.group).partition(':')[0]}:", "is in the group")
            relation = "repeats the question" if shared == example.id else relation
            notes.append(left_out(example.origin, f"it {relation} of held-out {origins[shared]}"))
    return kept


def _by_problem(examples: list[Example]) -> list[list[Example]]:
    rows = defaultdict(list)
    for example in examples:
        rows[example.id].append(example)
    return list(rows.values())


def _repeated(examples: list[Example]) -> list[list[Example]]:
    return [rows for rows in _by_problem(examples) if len(rows) > 1]


def _answers(rows: list[Example], needs: RowNeeds) -> Counter[str]:
    """A row without an answer contradicts none."""
    return Counter(_answer_key(row, needs) for row in rows if row.answer)


def _answer_key(example: Example, needs: RowNeeds) -> str:
    """Equal for answers that differ in case, spacing or the order of an object's keys."""
    if needs.verbatim:
        return example.answer
    answer = structured(example.answer)
    if isinstance(answer, dict):
        return fold(cell_text(sorted(answer.items(), key=lambda item: str(item[0]))))
    return fold(example.answer.replace("_", " "))


def _places(rows: list[Example]) -> str:
    return f"{', '.join(row.origin for row in rows[:-1])} and {rows[-1].origin}"


def _conflict(rows: list[Example]) -> str:
    answers = ", ".join(f"{row.origin} says {row.answer[:60]!r}" for row in rows)
    return f"One question has conflicting answers: {answers}."
