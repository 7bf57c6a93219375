"""Counts, intervals and choices from graded answers."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from scipy.stats import binomtest

from rft.results import Accuracy, Comparison
from rft.tasks.protocol import Measured, Task
from rft.types import Attempt, Example

ARMS = ("base", "memory", "dpo", "dpo+memory")

_MIN_AGREEING = 3
_AGREEING_SHARE = 0.75


def measure(examples: Sequence[Example], answers: Iterable[Attempt], task: Task) -> Accuracy:
    """`answers` holds one attempt per example, in order."""
    grades = [answer.grade for answer in answers]
    verdicts, total = Counter(grade.verdict for grade in grades), len(grades)
    interval = binomtest(verdicts["correct"], total).proportion_ci(method="wilson")
    return Accuracy(
        correct=verdicts["correct"],
        total=total,
        accuracy=verdicts["correct"] / total,
        ci95=(round(float(interval.low), 4), round(float(interval.high), 4)),
        unreadable=(verdicts["unreadable"] + verdicts["truncated"]) / total,
        truncated=verdicts["truncated"],
        unknown=verdicts["unknown"],
        score=sum(grade.score for grade in grades) / total,
        metrics=task.metrics(examples, grades) if isinstance(task, Measured) else {},
    )


def compare(before: Iterable[Attempt], after: Iterable[Attempt]) -> Comparison:
    changes = Counter(new.grade.correct - old.grade.correct for old, new in zip(before, after, strict=True))
    fixed, broken = changes[1], changes[-1]
    p_value = float(binomtest(fixed, fixed + broken).pvalue) if fixed + broken else 1.0
    return Comparison(fixed=fixed, broken=broken, p_value=p_value)


def recommend(validation: Mapping[str, Accuracy]) -> str | None:
    """The best arm on validation data. A tie goes to the one that is simplest to serve."""
    simplest_first = [arm for arm in ("base", "dpo", "memory", "dpo+memory") if arm in validation]
    return max(simplest_first, key=lambda arm: validation[arm].correct, default=None)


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
