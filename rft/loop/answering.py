"""Greedy answers from a checkpoint, with or without the memory."""

from dataclasses import replace
from pathlib import Path

from rft.core.disk.files import RecordStream
from rft.core.identity import derive_seed
from rft.core.results import Accuracy
from rft.core.types import Attempt, Example
from rft.loop.context import RunContext
from rft.method.sampling import Draw, Tick
from rft.runs.results.evaluation import measure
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
