"""Reflection tuning: responses that answer, check themselves, and then correct or keep the answer.

A trace is put together from graded attempts, so its check is always right. Half of them keep a right answer:
trained on corrections alone, a model learns to change its mind whatever it has said.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal, Protocol, TypeVar

from rft.core.identity import unit_hash
from rft.core.trace_format import Trace, has_trace_tags, kept, parts_of
from rft.core.types import Attempt, Demonstration, Example, Reflection
from rft.method.pairs import cites_help, gold_is_used
from rft.method.retry import mask_answer
from rft.method.sampling import by_problem
from rft.runs.planning.problems import Problems
from rft.runs.store.folder import RoundFolder
from rft.tasks.references import is_teachable, known_response


class _HasKind(Protocol):
    @property
    def kind(self) -> str: ...


Kinded = TypeVar("Kinded", bound=_HasKind)


def round_traces(
    files: RoundFolder, examples: list[Example], problems: Problems, gold: object
) -> Iterator[Demonstration | str]:
    """Each problem's traces, or why it has none. `gold` is the plan's."""
    streams = (by_problem(examples, file) for file in (files.attempts, files.retries))
    reflections, has_memory = by_problem(examples, files.reflections), files.reflections.exists()
    for example, attempts, retries, reflected in zip(examples, *streams, reflections, strict=True):
        # Beside a memory, unaided retries are only the control.
        retries = [one for one in retries if one.aid != "none" or not has_memory]
        yield from _traces(example, [*attempts, *retries], next(iter(reflected), None), problems, gold)


def balanced(traces: Sequence[Kinded], seed: int) -> list[Kinded]:
    """As many of each kind as there are of the rarer, in their order."""
    kinds = [[i for i, trace in enumerate(traces) if trace.kind == kind] for kind in ("corrected", "kept")]
    count = min(map(len, kinds))
    drawn = (sorted(places, key=lambda place: unit_hash(seed, place))[:count] for places in kinds)
    return [traces[place] for place in sorted(place for places in drawn for place in places)]


def _traces(
    example: Example, pool: list[Attempt], reflection: Reflection | None, problems: Problems, gold: object
) -> Iterator[Demonstration | str]:
    task, prompt = problems.task, problems.prompt_builder.bare(example)
    # A policy that has been tuned before already writes traces.
    pool = [replace(one, response=trace.output) if (trace := parts_of(one.response)) else one for one in pool]
    usable = [one for one in pool if one.aid == "none" or not cites_help(example, one)]
    usable = [one for one in usable if not has_trace_tags(one.response)]
    right = next((one.response for one in usable if is_teachable(one)), None)
    right = right or (known_response(task, example) if gold_is_used(gold, example) else None)
    if right is None:
        yield "no_correct_answer"
        return
    kinds: dict[Literal["kept", "corrected"], Trace] = {"kept": kept(right, problems.prompts)}
    own = (one for one in usable if one.aid != "correction")
    if wrong := next((one for one in own if one.grade.verdict == "wrong"), None):
        advice = _safe_advice(example, reflection, problems)
        check = problems.prompts.render("trace_corrected", lesson=advice)
        kinds["corrected"] = Trace(wrong.response.strip(), check, right.strip())
    for kind, made in kinds.items():
        if task.grade(example, str(made)).correct:
            yield Demonstration.of(prompt, str(made), example_id=example.id, kind=kind)
        else:
            yield "grader_refuses_trace"


def _safe_advice(example: Example, reflection: Reflection | None, problems: Problems) -> str:
    """The reflector saw the correct answer. A check that knows it would teach the model to make it up."""
    lesson = (
        reflection.lesson if reflection and problems.answers_can_be_masked and not example.options else ""
    )
    betrays = mask_answer(lesson, example) != lesson or problems.task.grade(example, lesson).correct
    return "" if betrays or has_trace_tags(lesson) else lesson
