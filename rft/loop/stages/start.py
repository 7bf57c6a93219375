"""Where the data's answers are whole responses, the run starts from them: in the memory, and in the weights.

Some rows are trained on with their nearest cases in the prompt, so that one adapter serves with and without
the memory. The cases' responses are scored too, since they have been paid for.
"""

from collections.abc import Iterator
from dataclasses import replace

from rft.core.identity import unit_hash
from rft.core.types import Demonstration, Example, images_of
from rft.loop.stages import lessons
from rft.loop.state import Round
from rft.method.retrieval import to_lesson
from rft.tasks.references import known_response


def remember_answers(round: Round) -> None:
    if round.is_start and round.config.remembers and not round.files.lessons.exists():
        # The run has then begun, so that one with other data cannot inherit these cases.
        round.files.path.mkdir(parents=True, exist_ok=True)
        run_id = round.context.run_id
        cases = (
            to_lesson(one, round.reflection(one.id), (), round.task, run_id, 1) for one in round.examples
        )
        lessons.store(round, round.files.lessons, [case for case in cases if case.response])


def with_cases(round: Round) -> Iterator[Demonstration]:
    """So many that they hold as many responses as all epochs of the bare rows."""
    # Background cases are the same in every prompt, so they would cost much and teach little.
    shown, seed = replace(round.presentation, background=0), round.seed("with cases")
    count = round.plan.answer_epochs * len(round.examples) // (shown.k + 1) if shown.k else 0
    rows = [*round.examples, *(one.example() for one in round.files.practice)]
    some: list[Example] = sorted(rows, key=lambda one: unit_hash(seed, one.id))[
        : min(count, len(round.examples))
    ]
    for example, cases in zip(some, round.context.retriever.cases(some, shown), strict=True):
        prompt = round.prompt_builder.with_cases(example, cases, shown)
        response = known_response(round.task, example)
        # Each image costs as much as many rows.
        if cases and response and not images_of(prompt):
            picked = {case.question for case in cases}
            yield Demonstration.of(
                prompt,
                response,
                example_id=example.id,
                kind="with_cases",
                taught_turns=tuple(
                    place + 1
                    for place, turn in enumerate(prompt[:-1])
                    if turn["role"] == "user" and turn["content"] in picked
                ),
            )
