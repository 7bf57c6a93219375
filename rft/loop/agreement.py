"""How far the judge agrees with verdicts that the user has given."""

from collections.abc import Iterator

from rft.core.errors import InputError
from rft.core.types import Example
from rft.data.files.tables import read_rows
from rft.data.parsing.cells import cell_text
from rft.data.parsing.columns import match_column
from rft.runs.results.evaluation import wilson
from rft.tasks.protocol import Task, grade_all

_COLUMNS = {
    "question": ("question", "prompt"),
    "response": ("response",),
    "verdict": ("verdict", "correct", "label"),
}
_VERDICTS = dict.fromkeys(("pass", "correct", "true", "yes", "1"), True)
_VERDICTS |= dict.fromkeys(("fail", "wrong", "incorrect", "false", "no", "0"), False)
_MOST_LISTED = 10


def agreement(source: str, task: Task) -> Iterator[str]:
    rows = list(_judged_rows(source))
    grades = list(grade_all(task, [(example, response) for example, response, _ in rows]))
    differing = [
        (example, is_right, grade)
        for (example, _, is_right), grade in zip(rows, grades, strict=True)
        if grade.verdict == "unknown" or grade.correct != is_right
    ]
    agreed, passed = len(rows) - len(differing), sum(grade.correct for _, _, grade in differing)
    low, high = wilson(agreed, len(rows))
    yield (
        f"Judge: agrees with {agreed:,} of your {len(rows):,} verdicts ({low:.3f}-{high:.3f}). "
        f"It passes {passed:,} of the {sum(not is_right for *_, is_right in rows):,} that you fail; "
        "such responses would be taught."
    )
    for example, is_right, grade in differing[:_MOST_LISTED]:
        yield f"  {example.origin}: you say {'pass' if is_right else 'fail'}. The judge: {grade.feedback}"


def _judged_rows(source: str) -> Iterator[tuple[Example, str, bool]]:
    table = read_rows(source, expected=tuple(_COLUMNS))
    found = [next(filter(None, (match_column(table, n) for n in names)), None) for names in _COLUMNS.values()]
    if None in found:
        raise InputError(
            f"task.verdicts={source} needs the columns {', '.join(_COLUMNS)}. "
            f"It has {', '.join(table.columns)}."
        )
    for row in table.rows:
        question, response, verdict = (cell_text(row.values.get(str(column))) for column in found)
        if verdict.lower() not in _VERDICTS:
            raise InputError(f"{row.origin} has the verdict {verdict!r}. Write pass or fail.")
        reference = cell_text(row.values.get(match_column(table, "answer") or ""))
        yield (
            Example(id="", question=question, answer=reference, origin=row.origin),
            response,
            _VERDICTS[verdict.lower()],
        )
