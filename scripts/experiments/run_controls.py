"""Controls for a finished run that need its model, on its held-out problems.

`nearest` shows the base model the nearest rows of the whole training set as earlier turns, with no sampling,
reflection, credit or choice on validation data; it stands beside the `memory` arm. `shuffled` gives the
trained model another problem's images; what `dpo` still gets right then does not come from the picture.
"""

import argparse
import random
from dataclasses import replace

from rft.core.process import prepare_process
from rft.core.types import Case, Example
from rft.method.controls import nearest_rows
from rft.method.sampling import Draw, Sampler
from rft.runs.config.checks import to_config
from rft.runs.planning.limits import TokenLimits
from rft.runs.planning.problems import Problems
from rft.runs.results.display import verdict
from rft.runs.results.evaluation import compare, measure
from rft.runs.store.answer_settings import finished_summary
from rft.runs.store.folder import RunFolder
from rft.runs.store.manifest import stored_splits, stored_values
from rft.tasks.presentation import Presentation


def nearest(limits: TokenLimits, k: int) -> list[Draw]:
    from rft.memory.embedders.text import make_embedder

    problems, task = limits.problems, limits.problems.task

    def case(row: Example) -> Case:
        worked = {"question": task.ask(row), "answer": row.answer, "response": task.gold(row)}
        return Case(lesson_id=row.id, images=row.images, lesson="", similarity=None, **worked)

    found = nearest_rows(problems.splits, task, make_embedder(limits.config.memory), k)
    return [
        Draw.with_cases(problems.prompt_builder, one, list(map(case, rows)), Presentation())
        for one, rows in zip(problems.splits.eval, found, strict=True)
    ]


def shuffled(limits: TokenLimits) -> list[Draw]:
    held_out = limits.problems.splits.eval
    # Each takes the images of the next in a random circle, so that none keeps its own.
    circle = random.Random(0).sample(range(len(held_out)), len(held_out))
    donors = dict(zip(circle, circle[1:] + circle[:1], strict=True))
    swapped = [replace(one, images=held_out[donors[index]].images) for index, one in enumerate(held_out)]
    return [Draw(example=one, messages=limits.problems.prompt_builder.bare(one)) for one in swapped]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("control", choices=["nearest", "shuffled"])
    parser.add_argument("run")
    parser.add_argument("-k", type=int, default=4, help="how many nearest rows")
    options = parser.parse_args()
    prepare_process()
    from rft.models.generation.local.policy import TransformersPolicy

    run = RunFolder(options.run)
    config = to_config(stored_values(run))
    limits = TokenLimits(config, Problems.of(config, stored_splits(run)))
    assert limits.chat is not None
    is_shuffled = options.control == "shuffled"
    draws = shuffled(limits) if is_shuffled else nearest(limits, options.k)
    policy = TransformersPolicy(config.model, config.backend, limits.chat, print)
    policy.use(run.adapter if is_shuffled else None)
    task = limits.problems.task
    answers = Sampler(
        policy=policy,
        task=task,
        max_tokens=limits.answer_tokens,
        form=limits.plan.form,
        decoding=limits.plan.decoding,
    ).run(draws, lambda: None)
    score = measure(limits.problems.splits.eval, answers, task)
    print(f"{options.control}: {score.correct}/{score.total} {score.ci95}")
    for arm in finished_summary(run).eval:
        change = compare(answers, run.arm(arm))
        print(f"Against it, {arm} is {verdict(change)}, p = {change.p_value:.2g}.")


if __name__ == "__main__":
    main()
