"""Counts, intervals and choices from graded answers."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import fmean

from scipy.stats import binomtest

from rft.core.arms import ARMS, DPO
from rft.core.results import Accuracy, Comparison, Revision, RoundResult, Slice
from rft.core.trace_format import parts_of
from rft.core.types import Attempt, Example
from rft.tasks.protocol import Measured, Task

# About half of two arms' errors are on the same problems.
_SHARED_ERRORS = 2
_MAX_SLICES = 200
_MIN_AGREEING = 3
_AGREEING_SHARE = 0.75


def measure(examples: Sequence[Example], answers: Iterable[Attempt], task: Task) -> Accuracy:
    """`answers` holds one attempt per example, in order."""
    answers = list(answers)
    grades = [answer.grade for answer in answers]
    verdicts, total = Counter(grade.verdict for grade in grades), len(grades)
    is_revised = any(answer.first_correct is not None for answer in answers)
    return Accuracy(
        correct=verdicts["correct"],
        total=total,
        accuracy=verdicts["correct"] / total,
        ci95=wilson(verdicts["correct"], total),
        unreadable=(verdicts["unreadable"] + verdicts["truncated"]) / total,
        truncated=verdicts["truncated"],
        unknown=verdicts["unknown"],
        score=sum(grade.score for grade in grades) / total,
        metrics=task.metrics(examples, grades) if isinstance(task, Measured) else {},
        revision=_revision(examples, answers, task),
        made_up=sum(one.made_up for one in examples),
        unchecked=sum(map(was_right_at_first, answers)) if is_revised else None,
        withheld=sum(answer.check == "failed" for answer in answers),
    )


def was_right_at_first(answer: Attempt) -> bool:
    return answer.grade.correct if answer.first_correct is None else answer.first_correct


def wilson(count: int, total: int) -> tuple[float, float]:
    interval = binomtest(count, total).proportion_ci(method="wilson")
    return round(float(interval.low), 4), round(float(interval.high), 4)


def _revision(examples: Sequence[Example], answers: Sequence[Attempt], task: Task) -> Revision | None:
    outcomes = Counter(
        (task.grade(example, trace.thinking).correct, answer.grade.correct)
        for example, answer in zip(examples, answers, strict=True)
        if answer.grade.verdict != "truncated" and (trace := parts_of(answer.response))
    )
    if any(answer.aid == "reflection" for answer in answers):
        outcomes = Counter((was_right_at_first(answer), answer.grade.correct) for answer in answers)
    if not outcomes:
        return None
    return Revision(
        in_format=outcomes.total(),
        first_correct=outcomes[True, True] + outcomes[True, False],
        fixed=outcomes[False, True],
        broken=outcomes[True, False],
    )


def pass_at(samples: Iterable[Attempt], n: int) -> dict[int, float]:
    """The unbiased estimate, from `n` samples of each problem, for k = 1, 2, 4 and so on up to `n`."""
    outcomes = [sample.grade.correct for sample in samples]
    wrong = [n - sum(outcomes[start : start + n]) for start in range(0, len(outcomes), n)]
    sizes = sorted({n, *(2**power for power in range(n.bit_length()))})
    return {k: round(fmean(1 - math.comb(count, k) / math.comb(n, k) for count in wrong), 4) for k in sizes}


def slices(names: Sequence[str | None], arms: Mapping[str, Iterable[Attempt]]) -> dict[str, Slice]:
    """The largest sets of problems with one name. None where most names are a single problem's."""
    totals = Counter(name for name in names if name is not None)
    if not 1 < len(totals) <= totals.total() / 2:
        return {}
    correct = {
        arm: Counter(name for name, answer in zip(names, answers, strict=True) if answer.grade.correct)
        for arm, answers in arms.items()
    }
    return {
        name: Slice(
            total=total,
            correct={arm: counts[name] for arm, counts in correct.items()},
            ci95={arm: wilson(counts[name], total) for arm, counts in correct.items()},
        )
        for name, total in totals.most_common(_MAX_SLICES)
    }


def compare(before: Iterable[Attempt], after: Iterable[Attempt]) -> Comparison:
    return mcnemar((old.grade.correct, new.grade.correct) for old, new in zip(before, after, strict=True))


def mcnemar(outcomes: Iterable[tuple[bool, bool]]) -> Comparison:
    """From whether each problem was right before, and is after."""
    changes = Counter(outcomes)
    fixed, broken = changes[False, True], changes[True, False]
    p_value = float(binomtest(fixed, fixed + broken).pvalue) if fixed + broken else 1.0
    return Comparison(fixed=fixed, broken=broken, p_value=p_value)


def best_round(trained: Sequence[RoundResult]) -> RoundResult | None:
    """By validation data. A later round has been taught more, so it wins a tie.

    If it has solved more problems, or that data is made up, it also wins when it is no more than a standard
    error behind.
    """
    if not (best := max(reversed(trained), key=trained_score, default=None)):
        return None
    total, made_up = best.validation[DPO.name].total, best.validation[DPO.name].made_up
    solved = best.exploration.solved if best.exploration else math.inf
    further = (
        one for one in reversed(trained) if made_up or (one.exploration and one.exploration.solved > solved)
    )
    return next((one for one in further if _is_close(trained_score(one), trained_score(best), total)), best)


def _is_close(own: float, top: float, total: int) -> bool:
    # Two arms can differ on no more problems than they get wrong, or right, between them.
    differing = min(own + top, 2 * total - own - top)
    return top - own <= max(1, math.sqrt(differing / _SHARED_ERRORS))


def trained_score(result: RoundResult) -> float:
    """On validation data. One checkpoint is delivered for both arms, so both count."""
    counts = [score.correct for arm, score in result.validation.items() if ARMS[arm].is_trained]
    return fmean(counts) if counts else -math.inf


def gained_nothing(results: Sequence[RoundResult]) -> bool:
    """Made-up problems are too plain to show a gain."""
    is_level = trained_score(results[-1]) <= max(map(trained_score, results[:-1]), default=-math.inf)
    return is_level and not any(one.made_up for one in results[-1].validation.values())


def possibly_mislabelled(
    examples: Iterable[Example], answers: Mapping[str, Counter[str | None]]
) -> Iterator[dict]:
    """Rows where the model keeps giving one other answer. `answers` counts correct answers as None."""
    for example in examples:
        counts = answers.get(example.id)
        if counts:
            answer, times = counts.most_common(1)[0]
            if answer is not None and times >= max(_MIN_AGREEING, _AGREEING_SHARE * counts.total()):
                yield {
                    "origin": example.origin,
                    "question": example.question,
                    "answer": example.answer,
                    "model_answer": answer,
                    "times": times,
                    "attempts": counts.total(),
                }
