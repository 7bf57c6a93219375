"""A run's charts: validation accuracy by round, problems solved by samples, and the trainer's log by step."""

import math
from collections.abc import Mapping, Sequence

from rft.core.arms import ARMS
from rft.core.results import RoundResult, TrainingResult
from rft.core.types import Attempt
from rft.report.charts import Chart, Point, Series, thinned

_POINTS_PER_CURVE = 300
_MOST_MARKS = 5
_PRECISION_POINTS = 20
_STYLES = (3, 1, 2, 4, 0)
_CURVES = {
    "Loss": "loss",
    "Reward margin, chosen minus rejected": "rewards/margins",
    "Log-probability of the chosen answer": "logps/chosen",
    "Log-probability of the rejected answer": "logps/rejected",
}


def validation_chart(rounds: Sequence[RoundResult]) -> Chart:
    def line(arm: str) -> list[Point]:
        return [
            Point(one.round, score.accuracy, score.ci95, f"round {one.round}: {score.correct}/{score.total}")
            for one in rounds
            if (score := one.validation.get(arm))
        ]

    return Chart([Series(arm, style, [line(arm)]) for style, arm in enumerate(ARMS)], rounds=True)


def solved_curve(rounds: Sequence[RoundResult]) -> list[Point]:
    """Training problems solved, after each step of sampling. A reflector's try counts as a sample."""
    points, spent = list[Point](), 0
    for result in rounds:
        if found := result.exploration:
            solved = found.known
            points += [] if points else [Point(0, solved)]
            for step in (*found.first_samples, *found.waves):
                spent, solved = spent + step.samples, solved + step.solved
                note = f"round {result.round}: {solved:,} solved after {spent:,} samples"
                points.append(Point(spent, solved, note=note))
    return points


def solved_chart(curves: Mapping[str, list[Point]]) -> Chart:
    drawn = [(name, points) for name, points in curves.items() if points]
    series = [Series(name, style, [points]) for (name, points), style in zip(drawn, _STYLES, strict=False)]
    return Chart(series, rounds=False, named=True)


def unaided_curve(rounds: Sequence[RoundResult]) -> list[Point]:
    """The first round as if it had no cases, scaled up from the problems that its control tried."""
    found = rounds[0].exploration if rounds else None
    if not found or not found.control:
        return []
    curve = solved_curve(rounds[:1])
    start = curve[len(found.first_samples)]
    more = round((rounds[0].problems - start.y) * found.control.solved / found.control.problems)
    note = f"estimated: {found.control.solved} of {found.control.problems} tried were solved"
    return [start, Point(curve[-1].x, start.y + more, note=note)]


def precision_curve(answers: Sequence[Attempt]) -> list[Point]:
    """In percent: how many of the surest answers are right, at each twentieth of the problems."""
    served = [one for one in answers if one.confidence is not None and one.check != "failed"]
    confidences = sorted((one.confidence or 0 for one in served), reverse=True)
    step, points = math.ceil(len(answers) / _PRECISION_POINTS), []
    for least in dict.fromkeys([*confidences[step - 1 :: step], *confidences[-1:]]):
        right = [one.grade.correct for one in served if (one.confidence or 0) >= least]
        note = f"from confidence {least:.2f}: {sum(right)}/{len(right)}"
        points.append(Point(100 * len(right) / len(answers), 100 * sum(right) / len(right), note=note))
    return points


def precision_chart(answers: Mapping[str, Sequence[Attempt]]) -> Chart:
    curves = ((arm, style, answers.get(arm)) for style, arm in enumerate(ARMS))
    series = [Series(arm, style, [precision_curve(own)]) for arm, style, own in curves if own]
    return Chart(series, rounds=False, named=True)


def training_charts(logs: Mapping[int, TrainingResult]) -> dict[str, Chart]:
    """Rounds follow each other on one axis of steps. A supervised round has only a loss."""
    starts, done = {}, 0
    for number, log in logs.items():
        starts[number], done = done, done + len(log.steps)

    def line(number: int, key: str) -> list[Point]:
        steps = enumerate(logs[number].steps, starts[number] + 1)
        points = [Point(x, step[key]) for x, step in steps if math.isfinite(step.get(key, math.nan))]
        return thinned(points, max(20, _POINTS_PER_CURVE // len(logs)))

    charts = {}
    for title, key in _CURVES.items():
        lines = {number: points for number in logs if (points := line(number, key))}
        marks = [(starts[number], f"round {number}") for number in lines]
        marks = marks[:: math.ceil(len(marks) / _MOST_MARKS)] if len(logs) > 1 and marks else []
        if lines:
            charts[title] = Chart([Series(key, 3, list(lines.values()))], rounds=False, marks=marks)
    return charts


def diverged_steps(logs: Mapping[int, TrainingResult]) -> int:
    return sum(not math.isfinite(step.get("loss", 0)) for log in logs.values() for step in log.steps)
