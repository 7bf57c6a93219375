"""Replies to figures. Every rate is out of all the answers asked about, with unreadable replies beside it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

import numpy as np
from scipy.stats import fisher_exact

from rft.core.config.schema import CORRECTIONS
from rft.diagnosis.reading import UNREADABLE
from rft.runs.diagnoses.records import (
    ERROR_TYPES,
    UNLABELLED,
    Answer,
    Change,
    Correction,
    CurvePoint,
    Detection,
    Figures,
    Localisation,
    Rate,
    Reply,
    Slips,
    Verdicts,
)
from rft.runs.results.evaluation import mcnemar, wilson
from rft.tasks.maths.arithmetic import slips
from rft.tasks.reading.extraction import without_thinking

_GRADED = ("correct", "wrong")
_CONTROLS = {"feedback": "filtered", "resample": ""}


def rate(outcomes: Iterable[bool]) -> Rate:
    counts = Counter(outcomes)
    count, total = counts[True], counts.total()
    if not total:
        return Rate(count=0, total=0, rate=None, ci95=None)
    return Rate(count=count, total=total, rate=count / total, ci95=wilson(count, total))


class Readings:
    """What every reply was read as."""

    def __init__(self, replies: Iterable[Reply], conditions: Sequence[str], rounds: int) -> None:
        self._read = {(reply.answer_id, reply.condition, reply.round): reply.reading for reply in replies}
        self._conditions = conditions
        self._rounds = rounds

    def figures(self, answers: Sequence[Answer]) -> Figures:
        wrong, right = ([one for one in answers if one.right == side] for side in (False, True))
        asked = self._conditions
        return Figures(
            wrong=len(wrong),
            right=len(right),
            detection=self._detection(wrong, right) if "detect" in asked else None,
            localisation=self._localisation(answers) if self._of(answers, "locate") else None,
            correction={
                condition: Correction(
                    wrong=self._change(wrong, condition, to="correct"),
                    right=self._change(right, condition, to="wrong"),
                    not_asked=len(answers) - len(self._of(answers, condition)),
                )
                for condition in CORRECTIONS
                if condition in asked
            },
            curve=self._curve(answers) if "check_again" in asked else [],
        )

    def by_error_type(self, wrong: Sequence[Answer]) -> dict[str, Figures]:
        labels = self._of(wrong, "judge")
        groups: dict[str, list[Answer]] = {kind: [] for kind in (*ERROR_TYPES, UNLABELLED)}
        for answer in wrong:
            groups.get(labels.get(answer, UNLABELLED), groups[UNLABELLED]).append(answer)
        return {kind: self.figures(group) for kind, group in groups.items() if group}

    def _of(self, answers: Iterable[Answer], condition: str, round: int = 1) -> dict[Answer, str]:
        """For those of `answers` that were asked about."""
        found = {answer: self._read.get((answer.id, condition, round)) for answer in answers}
        return {answer: reading for answer, reading in found.items() if reading is not None}

    def _detection(self, wrong: Sequence[Answer], right: Sequence[Answer]) -> Detection:
        def verdicts(answers: Iterable[Answer]) -> Verdicts:
            said = self._of(answers, "detect").values()
            return Verdicts(
                **{kind: rate(one == kind for one in said) for kind in ("flagged", "passed", UNREADABLE)}
            )

        sides = verdicts(wrong), verdicts(right)
        table = [[side.flagged.count, side.passed.count] for side in sides]
        return Detection(
            wrong=sides[0],
            right=sides[1],
            right_with_wrong_step=verdicts(answer for answer in right if answer.mistake_step),
            p_value=float(fisher_exact(table).pvalue) if all(map(sum, table)) else None,
        )

    def _localisation(self, answers: Sequence[Answer]) -> Localisation:
        said = self._of(answers, "locate")
        marked = [answer for answer in said if answer.mistake_step]
        exact = rate(said[answer] == str(answer.mistake_step) for answer in marked)
        odds = [1 / len(answer.steps) for answer in marked]
        by_hits = np.ones(1)
        for chance in odds:
            by_hits = np.convolve(by_hits, [1 - chance, chance])
        commonest = dict(Counter(answer.mistake_step for answer in marked).most_common(1))
        blamed = Counter(reading for reading in said.values() if reading != UNREADABLE)
        return Localisation(
            blamed=dict(sorted(blamed.items(), key=lambda item: (len(item[0]), item[0]))),
            unreadable=rate(reading == UNREADABLE for reading in said.values()),
            exact=exact,
            chance=fmean(odds) if odds else None,
            commonest=rate(answer.mistake_step in commonest for answer in marked),
            p_value=min(1.0, float(by_hits[exact.count :].sum())) if odds else None,
        )

    def _change(self, answers: Sequence[Answer], condition: str, to: str) -> Change:
        said = self._of(answers, condition)
        control = self._of(said, _CONTROLS.get(condition, "resample"))
        paired = [(control[answer] == "correct", said[answer] == "correct") for answer in control]
        return Change(
            changed=rate(reading == to for reading in said.values()),
            unreadable=rate(reading not in _GRADED for reading in said.values()),
            against_control=mcnemar(paired) if paired else None,
        )

    def _curve(self, answers: Sequence[Answer]) -> list[CurvePoint]:
        is_right = {answer: answer.right for answer in answers}
        points = []
        for number in range(self._rounds + 1):
            said = self._of(answers, "check_again", number)
            is_right |= {
                answer: reading == "correct" for answer, reading in said.items() if reading in _GRADED
            }
            points.append(
                CurvePoint(
                    round=number,
                    correct=rate(is_right.values()),
                    fixed=rate(now for answer, now in is_right.items() if not answer.right),
                    broken=rate(not now for answer, now in is_right.items() if answer.right),
                    unreadable=rate(reading not in _GRADED for reading in said.values()),
                )
            )
        return points


def first_slip(answer: Answer) -> int | None:
    """The first step, from 1, with an equation that does not hold."""
    steps = answer.steps or (without_thinking(answer.response),)
    return next((number for number, step in enumerate(steps, 1) if slips(step)), None)


def count_slips(first_slips: Mapping[Answer, int | None]) -> Slips:
    found = first_slips.items()
    return Slips(
        in_wrong=rate(bool(step) for answer, step in found if not answer.right),
        in_right=rate(bool(step) for answer, step in found if answer.right),
        at_marked_step=rate(step == answer.mistake_step for answer, step in found if answer.mistake_step),
    )
