"""For `rft check`: what planning finds the data's answers to be, and whether the grader works on them."""

import textwrap
from collections.abc import Iterator

from rft.core.errors import InputError
from rft.core.terminal import first_notes
from rft.core.types import Example, Grade
from rft.runs.planning.problems import Problems

MOST_LISTED = 50
_MAX_GRADER_FAILURES = 5
_NONSENSE = "I do not know."


def try_grader(problems: Problems) -> Iterator[str]:
    if not problems.checker_only:
        yield "Kind of task: with answers. The data's answers are responses, and can be taught."
        yield from _trial_of_answers(problems)
        return
    yield (
        "Kind of task: a checker alone. The data has no responses to imitate, so only what the model finds "
        "and the grader accepts is taught."
    )
    yield from _trial_of_nonsense(problems)
    tried = (
        (one, problems.task.grade(one, problems.task.gold(one))) for one in problems.everything if one.answer
    )
    if not problems.kind.needs.verbatim and (refused := next((t for t in tried if not t[1].correct), None)):
        yield f"If its answers were meant as responses, mend them or the grader:\n{_refusal(*refused)}"


def _trial_of_answers(problems: Problems) -> Iterator[str]:
    task, refused, failed = problems.task, [], 0
    answered = [example for example in problems.everything if example.answer or example.solution]
    answered = answered[: MOST_LISTED if problems.kind.needs_judge else None]
    for number, example in enumerate(answered, 1):
        grade = task.grade(example, task.gold(example))
        if not grade.correct:
            refused.append(_refusal(example, grade))
            failed += grade.verdict == "unknown"
            if failed >= _MAX_GRADER_FAILURES and failed > number / 2:
                raise InputError(f"The grader fails on the data's own answers. Fix it.\n{refused[-1]}")
    total = len(answered)
    yield f"Grader: accepts {total - len(refused):,} of the {total:,} correct answers as its own."
    yield from first_notes(refused, "mend these first", MOST_LISTED)


def _refusal(example: Example, grade: Grade) -> str:
    return (
        f"  {example.origin}: {textwrap.shorten(example.answer, 80)!r} is {grade.verdict}. {grade.feedback}"
    )


def _trial_of_nonsense(problems: Problems) -> Iterator[str]:
    """With no correct response to try, a wrong one still shows whether the grader runs, and refuses."""
    examples = problems.splits.train[:_MAX_GRADER_FAILURES]
    grades = [problems.task.grade(example, _NONSENSE) for example in examples]
    if all(grade.verdict == "unknown" for grade in grades):
        raise InputError(f"The grader fails on {examples[0].origin}. Fix it.\n  {grades[0].feedback}")
    if accepted := next((one for one, grade in zip(examples, grades, strict=True) if grade.correct), None):
        yield f"The grader accepts {_NONSENSE!r} for {accepted.origin}. The loop teaches whatever it accepts."
