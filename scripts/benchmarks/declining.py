"""What checking adds and costs, and what a precision gives, on a finished run's held-out problems.

python scripts/benchmarks/declining.py RUN [--others FILE] [--timed 40] [--calibrate-on 48 135]

FILE has a question on each line, none of which should be answered. `--calibrate-on` tells a validation set
that is unlike the held-out one from a fault of the method: some held-out problems take its place.
"""

import argparse
import random
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean, median

import numpy as np
from sklearn.metrics import roc_auc_score

import rft
from rft.core.config.model import BackendSettings
from rft.runs.results.confidence import Calibration
from rft.runs.results.evaluation import mcnemar, was_right_at_first, wilson
from rft.runs.store.evidence import Signals, Trial
from rft.serving.opening import ModelFolder

DRAWS = 100


def rate(flags: Sequence[bool]) -> str:
    return "{}/{} ({:.3f}-{:.3f})".format(sum(flags), len(flags), *wilson(sum(flags), len(flags)))


def accuracies(answers: Sequence[rft.Attempt]) -> None:
    outcomes = [(was_right_at_first(one), one.grade.correct) for one in answers]
    first, right = zip(*outcomes, strict=True)
    confidences = [one.confidence or 0 for one in answers]
    print(f"Right at first: {rate(first)}; after the check: {rate(right)}; {mcnemar(outcomes)}")
    print(f"Mean confidence {fmean(confidences):.3f}; AUROC {roc_auc_score(right, confidences):.3f}")


def declining(path: str, arm: str, answers: Sequence[rft.Attempt], others: Sequence[rft.Answer]) -> None:
    for precision in (0.8, 0.9, 0.95):
        try:
            folder = ModelFolder(path, BackendSettings(name="transformers"), precision=precision)
            least = folder.assessor(arm).threshold or 0
        except rft.InputError as error:
            print(error)
            continue
        given = [one.check != "failed" and (one.confidence or 0) >= least for one in answers]
        right = [one.grade.correct for one, is_given in zip(answers, given, strict=True) if is_given]
        line = (
            f"precision={precision}, from {least:.3f}: answered {rate(given)}, right {right and rate(right)}"
        )
        declined = [one.declined or (one.confidence or 0) < least for one in others]
        print(line + (f", others declined {rate(declined)}" if others else ""))


def recalibrated(folder: ModelFolder, arm: str, sizes: Sequence[int], precision: float = 0.9) -> None:
    assessor, examples, trials = folder.assessor(arm), list(folder.files.split("eval")), []
    for example, one, known in zip(
        examples, folder.files.arm(arm), assessor.familiarity(examples), strict=True
    ):
        assert one.check and assessor.objector
        revised, objections = (
            one.first_correct is not None,
            assessor.objector.objections(example, one.response),
        )
        signals = Signals(log_likelihood=one.log_likelihood, check=one.check, revised=revised)
        fields = vars(signals.knowing(known, one.response, bool(objections)))
        trials.append(Trial(**fields, correct=one.grade.correct, first_correct=was_right_at_first(one)))
    strangers = folder.files.calibration.read().strangers
    for size in sizes:
        outcomes = []
        for seed in range(DRAWS):
            drawn = random.Random(seed).sample(trials, len(trials))
            calibration, rest = Calibration(drawn[:size], strangers), drawn[size:]
            with suppress(rft.InputError):
                least = calibration.threshold(precision)
                right = [one.correct for one in rest if (calibration.confidence(one) or 0) >= least]
                outcomes.append((fmean(right or [1]), len(right) / len(rest)))
        precisions, shares = np.percentile(outcomes, [10, 50, 90], axis=0).T.round(3)
        print(
            f"Calibrated on {size}: {len(outcomes)} of {DRAWS} draws support {precision}. "
            f"10th, 50th and 90th percentile of the precision {precisions}, of the share answered {shares}"
        )


def seconds(path: str, arm: str, examples: Sequence[rft.Example]) -> None:
    """Each side has a model of its own, so that neither finds the other's prompt in a cache."""
    folder = ModelFolder(path, BackendSettings(name="transformers"))
    limits, recipe = folder.limits(arm), folder.recipe
    policy, prompter = folder.policy(arm, limits), folder.prompter(arm, limits)

    def unchecked(example: rft.Example) -> None:
        (prompt,) = prompter.prompts([prompter.question(example)])
        list(
            policy.generate([recipe.decoding.request(prompt.messages, recipe.max_tokens, prompt.constraint)])
        )

    with rft.load(path, arm=arm) as model:
        sides: dict[str, Callable[[rft.Example], object]] = {
            "unchecked": unchecked,
            "checked": lambda one: model.answer_all([one]),
        }
        times: dict[str, list[float]] = {}
        for example in examples:
            for name, answer in sides.items():
                start = time.perf_counter()
                answer(example)
                times.setdefault(name, []).append(time.perf_counter() - start)
    # The first loads the weights.
    for name, (_, *own) in times.items():
        print(f"{name}: median {median(own):.2f} s, mean {fmean(own):.2f} s, of {len(own)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--arm", default="dpo")
    parser.add_argument("--others", type=Path)
    parser.add_argument("--timed", type=int, default=0)
    parser.add_argument("--calibrate-on", type=int, nargs="+")
    given = parser.parse_args()
    folder = ModelFolder(given.run, BackendSettings(name="transformers"))
    run = folder.files
    answers, others = list(run.arm(given.arm)), []
    accuracies(answers)
    if given.others:
        with rft.load(given.run, arm=given.arm) as model:
            others = model.answer_all(given.others.read_text().splitlines())
        print(f"Others' median confidence: {median(one.confidence or 0 for one in others):.3f}")
    declining(given.run, given.arm, answers, others)
    if given.calibrate_on:
        recalibrated(folder, given.arm, given.calibrate_on)
    if given.timed:
        seconds(given.run, given.arm, list(run.split("eval"))[: given.timed + 1])


if __name__ == "__main__":
    main()
