"""`from_run`: what a fallback answered joins the training problems, below all that the user has said.

It never replaces a row or a correction, never goes against a lesson, and is never measured.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from rft.core.errors import InputError
from rft.core.terminal import counted, tallied
from rft.core.types import Example
from rft.data.parsing.problem_ids import identified
from rft.data.splits import Splits
from rft.memory.memory import Memory
from rft.method.answering.objections import Objector
from rft.runs.planning.problems import Problems
from rft.runs.store.feedback import FROM_FALLBACK, Feedback
from rft.runs.store.folder import RunFolder
from rft.runs.store.manifest import stored_plan
from rft.tasks.reading.extraction import final_answer
from rft.tasks.references import known_response


def is_from_fallback(example: Example) -> bool:
    return example.origin.startswith(FROM_FALLBACK)


def with_fallbacks_answers(problems: Problems, earlier: RunFolder, answers: Iterable[Feedback]) -> Splits:
    """`answers` are those that nobody has objected to, the latest last."""
    splits, plan = problems.splits, stored_plan(earlier)
    latest = {identified(one.example).id: one for one in answers}
    if not latest:
        return splits
    lessons = Objector(Memory.open(earlier.memory), problems.parts)
    users = {one.id for one in (*splits.earlier, *splits.train) if not is_from_fallback(one)}
    measured = {key for one in (*splits.validation, *splits.eval) for key in one.source_keys}

    def problem(feedback: Feedback) -> Example | str:
        """Or why it is left out."""
        text = feedback.response
        example = replace(
            identified(feedback.example),
            answer=text if problems.kind.own_format else final_answer(text).text,
            response=text if plan.checker_only else None,
            attempts=(feedback.attempt,) if feedback.attempt else (),
            origin=f"{FROM_FALLBACK}{feedback.id}.jsonl",
        )
        # As a row of data, the question may have come with the run's system turn or without.
        turns = tuple(turn for turn in example.context if turn["role"] != "system")
        ids = {example.id, identified(replace(example, context=turns)).id}
        if feedback.caller:
            return "private to a caller"
        if ids & (users | measured):
            return "held out" if ids & measured else "answered by you"
        if lessons.unmet(example.question, text):
            return "against a lesson"
        return example if _is_usable(example, problems) else "unusable"

    made = list(map(problem, latest.values()))
    new = {one.id: one for one in made if isinstance(one, Example)}
    names = ", ".join(dict.fromkeys(one.answered_by for one in latest.values()))
    left = Counter(one for one in made if isinstance(one, str))
    note = f"Learning from {counted(len(new), 'answer')} of the fallback {names} (model-labelled)."
    note += f" Left out: {tallied(left.items())}." * bool(left)
    train = {one.id: one for one in splits.train} | new
    return replace(splits, train=list(train.values()), notes=[note, *splits.notes])


def _is_usable(example: Example, problems: Problems) -> bool:
    """The grader must take it, and a query must find something."""
    try:
        problems.kind.check_answers([example])
        response = known_response(problems.task, example)
    except InputError:
        return False
    if not response or problems.parts.flaw(response):
        return False
    return problems.task.grade(example, response).correct
