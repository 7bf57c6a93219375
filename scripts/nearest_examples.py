"""The controls for a run's `memory` arm, on the same held-out problems.

One copies the nearest training row's answer. The other shows the base model the nearest rows of the whole
training set as earlier turns, with no sampling, reflection, credit or choice on validation data.
"""

import argparse

import numpy as np

from rft.cli.process import prepare_process
from rft.evaluation import compare, measure
from rft.manifest import stored_splits, stored_values
from rft.memory.embedding import SentenceEmbedder
from rft.plan import Plan, Problems
from rft.presentation import Presentation
from rft.run import RunFolder
from rft.sampling import Draw, Sampler
from rft.types import Attempt, Case, Example
from rft.validation import to_config


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("-k", type=int, default=4)
    options = parser.parse_args()
    prepare_process()
    from rft.generation.local import TransformersPolicy

    run = RunFolder(options.run)
    config = to_config(stored_values(run))
    problems = Problems.of(config, stored_splits(run))
    plan, task, train, held_out = (
        Plan(config, problems),
        problems.task,
        problems.splits.train,
        problems.splits.eval,
    )
    assert plan.chat is not None

    def case(row: Example) -> Case:
        return Case(
            lesson_id=row.id, question=task.ask(row), answer=row.answer, response=task.gold(row), lesson=""
        )

    embedder = SentenceEmbedder(config.memory.embedder)
    asked, known = (embedder.embed([task.ask(one) for one in side]) for side in (held_out, train))
    order = np.argsort(-asked @ known.T, axis=1)[:, : options.k]
    nearest = [(one, [case(train[index]) for index in row]) for one, row in zip(held_out, order, strict=True)]

    policy = TransformersPolicy(config.model, config.backend, plan.chat, print)
    draws = [Draw.with_cases(problems.asker, one, cases, Presentation()) for one, cases in nearest]
    controls = {
        "copy the nearest answer": [
            Attempt(example_id=one.id, response=cases[0].response, grade=task.grade(one, cases[0].response))
            for one, cases in nearest
        ],
        f"{options.k} nearest examples": Sampler(policy=policy, task=task, max_tokens=plan.answer_tokens).run(
            draws, lambda: None
        ),
    }
    for name, answers in controls.items():
        score = measure(held_out, answers, task)
        print(
            f"{name}: {score.correct}/{score.total} {score.ci95}; "
            f"memory against it: {compare(answers, run.arm('memory'))}"
        )


if __name__ == "__main__":
    main()
