"""The chance that an answer is right, and the confidence below which to decline for a wanted precision.

The chance is a logistic regression on validation data. Each signal can count in one direction only, and has
a prior, so thirty problems give a sane fit. Validation data has no question about something else, so a second
factor tells its questions from stand-ins for those, by their nearness to the memory.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.special import betaincinv, expit, log_expit

from rft.core.errors import InputError
from rft.runs.store.evidence import Evidence, Signals, Trial

LEVEL = 0.75
"""How sure the bound on a precision is, one-sided. A surer one refuses most sets of fifty problems."""

# Each weight's mean and standard deviation, in the order of `Calibration._features`.
_PRIORS = np.array([(0, 2.5), (0.7, 0.4), (2, 1), (1, 1), (0.3, 0.3), (1, 0.7), (2, 1), (3.5, 0.5)])
_LEAST_SURPRISE, _LEAST_SPREAD = 1e-3, 0.03
_DRAWS = 2000
# In standard deviations. Labels that are no topics, such as moods, cannot be told from each other so.
_LEAST_GAP = 1.5
_STRANGERS_EXPECTED, _STRANGERS_DECLINED = 0.1, 0.98


class Calibration:
    def __init__(
        self, trials: Sequence[Trial], strangers: Sequence[Sequence[float]] = (), made_up: bool = False
    ) -> None:
        self._count, self._made_up = len(trials), made_up
        self._trials = [one for one in trials if one.check != "failed"]
        self._is_scored = any(one.log_likelihood is not None for one in self._trials)
        near = np.array([one.nearness for one in trials if one.nearness is not None])
        self.uses_memory = bool(len(near))
        self._near = float(near.mean()) if len(near) else 0.0
        self._spread = max(float(near.std()), _LEAST_SPREAD) if len(near) else 1.0
        self._strangers = next(filter(self._stand_apart, map(np.array, strangers)), None)
        self._centre = np.zeros(len(_PRIORS))
        if self._trials:
            self._centre[1:] = self._features(self._trials).mean(0)[1:]

    def confidence(self, signals: Signals) -> float | None:
        """None if a signal is lacking that validation had."""
        if signals.check == "failed":
            return 0.0
        if self._is_scored and signals.log_likelihood is None:
            return None
        if self.uses_memory and signals.nearness is None:
            return None
        # Not so coarse that the surest answers tie.
        return round(float(self.confidences([signals])[0]), 6)

    def threshold(self, precision: float) -> float:
        """The least confidence at which to answer. Raises InputError if the data cannot support it."""
        if self._made_up:
            raise InputError(
                "This run was validated on made-up problems, which cannot vouch for a precision on real "
                "questions. Train with real ones as data.validation, or leave the precision out."
            )
        thresholds, bounds = self._bounds
        if not (enough := np.flatnonzero(bounds >= precision)).size:
            best = math.floor(100 * bounds.max(initial=0)) / 100
            raise InputError(
                f"The {self._count:,} validation problems cannot support a precision of {precision:g}. "
                + (f"The most that they support is {best:g}. Ask for less, or train" if best else "Train")
                + " with more data."
            )
        # An answer that is probably wrong is not given merely because the sure ones would make up for it.
        return round(
            max(float(thresholds[enough[-1]]), self._above_strangers(precision), min(precision, 0.5)), 6
        )

    @cached_property
    def _bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Each validation answer's confidence, falling, and a lower bound on the precision from there up.

        The bound is the regression's, which learns about the surest answers from the others too. Its shape
        may be wrong, so the counts alone must give even odds, and must be enough for the level if all right.
        """
        if not self._trials:
            return np.empty(0), np.empty(0)
        confidences = self.confidences(self._trials).round(6)
        order = np.argsort(-confidences, kind="stable")
        random, counts = np.random.RandomState(0), np.arange(1, len(order) + 1)
        weights, covariance = self._fit
        drawn = weights + random.standard_normal((_DRAWS, len(weights))) @ np.linalg.cholesky(covariance).T
        chances = expit(drawn @ self._features(self._trials)[order].T)
        bounds = np.quantile(chances.cumsum(1) / counts, 1 - LEVEL, axis=0)
        right = np.cumsum([self._trials[place].correct for place in order])
        even = np.where(right, betaincinv(right, counts - right + 1, 0.5), 0)
        bounds = np.minimum.reduce([bounds, even, (1 - LEVEL) ** (1 / counts)])
        is_last_of_equals = np.append(np.diff(confidences[order]) < 0, True)
        return confidences[order][is_last_of_equals], bounds[is_last_of_equals]

    def _above_strangers(self, precision: float) -> float:
        """The confidence that few of the stand-ins reach, even with answers as sure as validation's."""
        if self._strangers is None:
            return 0.0
        some = self._trials[:: math.ceil(len(self._trials) / 100)]
        nearness = np.quantile(self._strangers, np.linspace(0.005, 0.995, 100))
        strange = [replace(one, nearness=near) for one in some for near in nearness]
        # Real strangers include near twins of what was taught, so stand-ins are held to a higher share.
        return float(np.quantile(self.confidences(strange), min(_STRANGERS_DECLINED, (2 + precision) / 3)))

    def confidences(self, signals: Sequence[Signals]) -> np.ndarray:
        chances = expit(self._features(signals) @ self._fit[0]) * bool(self._trials)
        if (strangers := self._strangers) is None:
            return chances
        # Two normal distributions with one variance, and Bayes' rule.
        near, middle = np.array([one.nearness for one in signals]), (self._near + strangers.mean()) / 2
        slope = (self._near - strangers.mean()) / self._variance(strangers)
        return chances * expit(slope * (near - middle) + math.log(1 / _STRANGERS_EXPECTED - 1))

    def _stand_apart(self, strangers: np.ndarray) -> bool:
        if not self.uses_memory or not strangers.size:
            return False
        return bool(self._near - strangers.mean() >= _LEAST_GAP * math.sqrt(self._variance(strangers)))

    def _variance(self, strangers: np.ndarray) -> float:
        return float(self._spread**2 + strangers.var()) / 2

    def _features(self, signals: Sequence[Signals]) -> np.ndarray:
        """More of each is better. The likelihood counts as log-odds do near 1, and less further down."""
        rows = [
            (
                1,
                -math.log(_LEAST_SURPRISE - min(one.log_likelihood or 0, 0)) * self._is_scored,
                one.check == "passed",
                not one.revised,
                (one.nearness or 0) / self._spread * self.uses_memory,
                -math.log1p(one.new_words) * self.uses_memory,
                not one.objected,
                # Asked for a "weight" that is not stored, a second go finds some other column.
                not (one.revised and one.new_words),
            )
            for one in signals
        ]
        return np.array(rows, float).reshape(-1, len(_PRIORS)) - self._centre

    @cached_property
    def _fit(self) -> tuple[np.ndarray, np.ndarray]:
        """The likeliest weights, and their covariance by Laplace's approximation."""
        from scipy.optimize import minimize  # slow to import

        features, (means, deviations) = self._features(self._trials), _PRIORS.T
        signs = np.array([1 if one.correct else -1 for one in self._trials])

        def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
            margins, off = signs * (features @ weights), (weights - means) / deviations
            slope = off / deviations - features.T @ (signs * expit(-margins))
            return off @ off / 2 - log_expit(margins).sum(), slope

        limits = [(None, None), *[(0, None)] * (len(means) - 1)]
        weights = minimize(loss, means, jac=True, bounds=limits, tol=1e-12).x
        chances = expit(features @ weights)
        curvature = (features.T * chances * (1 - chances)) @ features + np.diag(deviations**-2)
        return weights, np.linalg.inv(curvature)


def calibration_of(
    evidence: Evidence, arm: str, *, memory: bool = True, check: bool = True
) -> Calibration | None:
    """For answers that may be given without the `memory` or the `check` that validation had."""
    trials = [one if check else one.unchecked() for one in evidence.arms.get(arm, ())]
    if not memory or any(one.nearness is None for one in trials):
        trials = [replace(one, nearness=None, new_words=0, objected=False) for one in trials]
    return Calibration(trials, evidence.strangers, evidence.made_up) if trials else None
