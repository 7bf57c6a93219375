"""Answers from a checkpoint as they would be served, with or without the memory, and their confidence."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from rft.core.disk.files import RecordStream
from rft.core.identity import derive_seed
from rft.core.results import Accuracy
from rft.core.types import Attempt, Example
from rft.loop.context import RunContext
from rft.method.answering.familiarity import Neighbourhood
from rft.method.answering.objections import Objector
from rft.method.sampling import Draw, Tick
from rft.runs.results.confidence import calibration_of
from rft.runs.results.evaluation import measure, was_right_at_first
from rft.runs.store.evidence import Evidence, Familiarity, Signals, Trial
from rft.runs.store.folder import RunFolder
from rft.tasks.presentation import Presentation


def answer_all(
    context: RunContext,
    output: RecordStream[Attempt],
    examples: list[Example],
    checkpoint: Path | None,
    shown: Presentation | None,
    title: str,
) -> Accuracy:
    """`shown` is how the memory is shown; None answers without it."""
    sample_all(context, output, examples, checkpoint, shown, title)
    return measure(examples, output, context.problems.task)


def sample_all(
    context: RunContext,
    output: RecordStream[Attempt],
    examples: list[Example],
    checkpoint: Path | None,
    shown: Presentation | None,
    title: str,
    n: int | None = None,
) -> None:
    """`n` samples of each problem, or without it the greedy answer."""
    prompt_builder = context.problems.prompt_builder
    seed = derive_seed(context.config.seed, "pass@k") if n else None

    def answer(batch: list[Example], tick: Tick) -> list[Attempt]:
        if shown is None:
            draws = [Draw.bare(prompt_builder, example) for example in batch]
        else:
            found = zip(batch, context.retriever.cases(batch, shown), strict=True)
            draws = [Draw.with_cases(prompt_builder, example, cases, shown) for example, cases in found]
        return context.sampler(checkpoint, seed).run([replace(draw, n=n or 1) for draw in draws], tick)

    context.run_stage("evaluate", output, lambda: examples, answer, title)


def calibrate(context: RunContext, validated: Mapping[str, Iterable[Attempt]]) -> Evidence:
    """From each arm's answers to the validation problems, and the memory as it is delivered."""
    splits, around = context.problems.splits, Neighbourhood(context.memory, context.problems.task)
    familiar, arms = around.familiarity(splits.validation), {}
    for arm, answers in validated.items():
        # An earlier release measured without the check.
        if all(one.check for one in answers):
            signals = _signals(context, splits.validation, answers, familiar)
            arms[arm] = [
                Trial(**vars(own), correct=one.grade.correct, first_correct=was_right_at_first(one))
                for one, own in zip(answers, signals, strict=True)
            ]
    strangers = [around.off_topic()]
    if context.problems.kind.has_labels:
        strangers.insert(0, around.without_own_answer(splits.validation, [*splits.earlier, *splits.train]))
    made_up = any(one.made_up for one in splits.validation)
    return Evidence(arms=arms, strangers=strangers, made_up=made_up)


def add_confidence(
    context: RunContext, evidence: Evidence, examples: Sequence[Example], folder: RunFolder
) -> None:
    """To the answers to `examples` in `folder`."""
    familiar = Neighbourhood(context.memory, context.problems.task).familiarity(examples)
    for arm in evidence.arms:
        answers, calibration = list(folder.arm(arm)), calibration_of(evidence, arm)
        if calibration and answers and all(one.check for one in answers):
            folder.arm(arm).write(
                replace(one, confidence=calibration.confidence(own))
                for one, own in zip(answers, _signals(context, examples, answers, familiar), strict=True)
            )


def _signals(
    context: RunContext,
    examples: Sequence[Example],
    answers: Iterable[Attempt],
    familiar: Sequence[Familiarity | None],
) -> Iterator[Signals]:
    objector = Objector(context.memory, context.problems.parts)
    for example, answer, familiarity in zip(examples, answers, familiar, strict=True):
        assert answer.check is not None
        revised = answer.first_correct is not None
        signals = Signals(log_likelihood=answer.log_likelihood, check=answer.check, revised=revised)
        objected = answer.check != "failed" and bool(objector.objections(example, answer.response))
        yield signals.knowing(familiarity, answer.response, objected)
