"""`data.worked`: responses that the user wrote. Each joins its training problem, if the grader accepts it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from rft.core.config.data import DataSettings
from rft.core.errors import InputError
from rft.core.identity import fold, problem_id
from rft.core.row_needs import USUAL_NEEDS, RowNeeds
from rft.core.types import Example, Message
from rft.data.files.rows import left_out
from rft.data.files.tables import read_rows
from rft.data.parsing.cells import cell_text
from rft.data.parsing.columns import match_column
from rft.data.parsing.examples import as_json
from rft.data.saved_queries import read_saved, script_files
from rft.data.splits import Splits, giving_way, load_splits
from rft.tasks.protocol import Task

_REJECTIONS_SHOWN = 5
_YES = ("yes", "y", "x", "ok", "true", "1")


@dataclass(frozen=True, kw_only=True)
class WorkedRow:
    origin: str
    id: str
    """As `rft review` wrote it. It tells apart problems whose questions are the same."""
    question: str
    response: str
    answer: str
    """Only for a problem that the data does not have."""
    columns: dict
    context: tuple[Message, ...]
    """Before a saved follow-up."""


def read_worked(settings: DataSettings, needs: RowNeeds = USUAL_NEEDS) -> tuple[list[WorkedRow], list[str]]:
    """The rows that have a response, and notes."""
    source = str(settings.worked)
    if script_files(source):
        saved = read_saved(source, settings.encoding, needs)
        unasked = [left_out(one.origin, "it has no question") for one in saved.unasked]
        return list(map(_from_saved, saved.examples)), [*saved.notes, *saved.problems, *unasked]
    table = read_rows(source, expected=("question", "response"), encoding=settings.encoding)
    columns = {name: match_column(table, name) for name in ("id", "question", "response", "answer")}
    if not columns["question"] or not columns["response"]:
        raise InputError(
            f"data.worked={source} needs the columns question and response. "
            f"It has {', '.join(table.columns)}."
        )
    rows = [
        WorkedRow(
            origin=row.origin,
            columns=as_json(row.values),
            context=(),
            **{name: cell_text(row.values.get(column or "")) for name, column in columns.items()},
        )
        for row in table.rows
    ]
    attempt, confirmed = (match_column(table, name) or "" for name in ("attempt", "confirmed"))
    rows = [
        replace(row, response=cell_text(read.values.get(attempt)))
        if not row.response and fold(cell_text(read.values.get(confirmed))) in _YES
        else row
        for row, read in zip(rows, table.rows, strict=True)
    ]
    if not (filled := [row for row in rows if row.response]):
        raise InputError(f"data.worked={source} has no responses. Fill in the column response, and save it.")
    return filled, [*table.notes, *table.problems]


def _from_saved(one: Example) -> WorkedRow:
    return WorkedRow(
        origin=one.origin,
        id=one.id,
        question=one.question,
        response=one.answer,
        answer="",
        columns={},
        context=one.context,
    )


def with_worked(splits: Splits, settings: DataSettings, needs: RowNeeds) -> tuple[Splits, dict[str, str]]:
    """The splits with the responses, which are not yet checked; and where each problem's came from."""
    rows, notes = read_worked(settings, needs)
    splits = giving_way(splits, (row.question for row in rows))
    held_out, train = _Index([*splits.validation, *splits.eval]), {one.id: one for one in splits.train}
    known = _Index([*splits.earlier, *splits.train])
    if settings.train and settings.train_limit and not all(known.find(row) for row in rows):
        # A row beyond the limit still has its reference to be checked by.
        known = _Index([*load_splits(replace(settings, train_limit=None), needs).train, *known.examples])
    origins: dict[str, str] = {}
    for row in rows:
        found = known.find(row)
        if not found and (measured := held_out.find(row)):
            notes.append(f"{row.origin} is left out: it repeats held-out {measured[0].origin}.")
        elif len(found) > 1:
            notes.append(
                f"{row.origin} is left out: {len(found)} problems have its question. Start from "
                "`rft review`, whose column id tells them apart."
            )
        elif not found and not row.question:
            notes.append(f"{row.origin} is left out: it has no question.")
        else:
            example = found[0] if found else _new_problem(row, needs)
            if example.made_up or example.model_written:
                # It is the user's from now on, and their response is its reference.
                example = replace(
                    example, answer=row.response, origin=row.origin, made_up=False, model_written=False
                )
            if held_out.shares_group(example):
                notes.append(f"{row.origin} is left out: its group is held out.")
            elif example.id in origins:
                notes.append(f"{row.origin} is left out: {origins[example.id]} has the same question.")
            else:
                train[example.id], origins[example.id] = replace(example, response=row.response), row.origin
    return replace(splits, train=list(train.values()), notes=[*notes, *splits.notes]), origins


def only_accepted(splits: Splits, origins: dict[str, str], task: Task, source: str) -> Splits:
    train, rejections = [], []
    for example in splits.train:
        origin = origins.get(example.id)
        grade = task.grade(example, example.response) if origin and example.response else None
        if grade is None or grade.correct:
            train.append(example)
            continue
        rejections.append(
            f"{origin} is not taught: its response is {grade.verdict}. {grade.feedback}".strip()
        )
        # A problem that only this row brought has nothing else to go by.
        if example.origin != origin or any(one.id == example.id for one in splits.earlier):
            train.append(replace(example, response=None))
    if len(rejections) == len(origins):
        reasons = (rejections or splits.notes)[:_REJECTIONS_SHOWN]
        raise InputError("\n  ".join([f"{source} has no usable row. Mend these:", *reasons]))
    taken = f"{source}: the grader accepts {len(origins) - len(rejections):,} of {len(origins):,} responses."
    return replace(splits, train=train, notes=[taken, *rejections, *splits.notes])


class _Index:
    def __init__(self, examples: Iterable[Example]) -> None:
        self._by_id = {example.id: example for example in examples}
        self.examples = list(self._by_id.values())
        self._groups = {example.group for example in self.examples if example.group}
        self._by_question: dict[str, list[Example]] = {}
        for example in self.examples:
            self._by_question.setdefault(fold(example.question), []).append(example)

    def find(self, row: WorkedRow) -> Sequence[Example]:
        if row.id in self._by_id:
            return [self._by_id[row.id]]
        return () if row.context else self._by_question.get(fold(row.question), ())

    def shares_group(self, example: Example) -> bool:
        return example.group in self._groups


def _new_problem(row: WorkedRow, needs: RowNeeds) -> Example:
    """Without an answer, the response is the reference, as a label or a query can be."""
    return Example(
        id=row.id if row.context else problem_id(row.question),
        context=row.context,
        question=row.question,
        answer=row.answer or ("" if needs.answer_optional else row.response),
        origin=row.origin,
        columns=row.columns if needs.whole_rows else {},
    )
