"""A judge decides what is taught only once it has agreed with verdicts that the user has given."""

from collections.abc import Iterator

from rft.core.errors import InputError
from rft.core.types import Example
from rft.data.files.tables import read_rows
from rft.data.parsing.cells import cell_text
from rft.data.parsing.columns import first_column, match_column
from rft.runs.results.evaluation import wilson
from rft.tasks.judge import JudgeTask
from rft.tasks.protocol import Task, grade_all

_COLUMNS = {
    "question": ("question", "prompt"),
    "response": ("response",),
    "verdict": ("verdict", "correct", "label"),
}
_VERDICTS = dict.fromkeys(("pass", "correct", "true", "yes", "1"), True)
_VERDICTS |= dict.fromkeys(("fail", "wrong", "incorrect", "false", "no", "0"), False)
_MOST_LISTED = 10
_FEWEST_OF_EACH = 5
# By the user's verdict. A wrong response that passes is taught, so that is the worse error.
_LEAST_AGREEMENT = {False: 0.9, True: 0.8}
_WANTED = (
    f"rows of question, response and verdict, with at least {_FEWEST_OF_EACH} responses that you pass and "
    f"{_FEWEST_OF_EACH} that you fail"
)


def agreement(source: str | None, task: Task) -> Iterator[str]:
    """The findings, and then an InputError unless they clear the judge. Nothing for a task without one."""
    if not isinstance(task, JudgeTask):
        return
    if not source:
        raise InputError(
            "task=judge teaches whatever the judge passes, so the judge must first be shown to agree with "
            f"you. Give task.verdicts=FILE: {_WANTED}."
        )
    # A repeated row is no further evidence.
    rows = list({(row[0].question, *row[1:]): row for row in _judged_rows(source)}.values())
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
    for verdict, least in _LEAST_AGREEMENT.items():
        total = sum(is_right == verdict for *_, is_right in rows)
        same = total - sum(is_right == verdict for _, is_right, _ in differing)
        word = "pass" if verdict else "fail"
        if total < _FEWEST_OF_EACH:
            raise InputError(
                f"task.verdicts={source} is too few to try the judge on: you {word} {total}. Give {_WANTED}."
            )
        if same / total < least:
            raise InputError(
                f"The judge agrees on {same:,} of the {total:,} responses that you {word}, and must on "
                f"{least:.0%} to decide what is taught. Make task.rubric clearer, or name a stronger judge "
                "with reflector=model or reflector=server, and reflector.name."
            )


def _judged_rows(source: str) -> Iterator[tuple[Example, str, bool]]:
    table = read_rows(source, expected=tuple(_COLUMNS))
    found = [first_column(table, names) for names in _COLUMNS.values()]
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
