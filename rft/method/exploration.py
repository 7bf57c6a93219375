"""Waves: a success goes into the memory at once, and the problems nearest to it are tried again with it.

This module keeps the score and decides what comes next. It is rebuilt from a round's files, so a run that is
resumed decides the same.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rft.core.config.schema import SamplingSettings
from rft.core.results import Wave
from rft.core.shape import same_shape
from rft.core.types import Attempt, Case, Example

DEFAULT_WAVES = 8
SAMPLES_PER_TRY = 2
CONTROL_PROBLEMS = 32

_RETRIES_PER_SAMPLE = 2
_SMALLEST_WAVE = 32
_POOR_YIELD = 0.04
_POOR_WAVES = 2
# A reflector that has not been tried is taken to have solved one problem of five.
_TRUST_SOLVED, _TRUST_TRIED = 1, 5


def retries_per_problem(sampling: SamplingSettings) -> int:
    """The waves' budget, for each problem that the first samples leave unsolved."""
    return sampling.retries or _RETRIES_PER_SAMPLE * sampling.n


@dataclass(frozen=True)
class OpenProblem:
    example: Example
    record: list[Attempt]
    """Its attempts in this round, to which each step adds."""

    @property
    def best_score(self) -> float:
        return max(one.grade.score for one in self.record if one.aid != "correction")

    @property
    def tries(self) -> int:
        """The policy's, after its first samples."""
        return sum(bool(one.wave) for one in self.record if one.aid != "correction")

    @property
    def corrected(self) -> bool:
        """Whether the reflector has tried it."""
        return any(one.aid == "correction" for one in self.record)

    @property
    def seen(self) -> set[str]:
        """The cases that the policy has been shown."""
        return {id for one in self.record if one.aid != "correction" for id in one.lesson_ids}

    def promise(self, question: str, cases: Sequence[Case]) -> float | None:
        """How near its nearest new case is; None if a retry would only repeat the last."""
        seen = self.seen
        new = (case for case in cases if case.lesson_id not in seen)
        return max(
            ((case.similarity or 0) + same_shape(question, case.question) for case in new), default=None
        )


class Unsolved:
    """The problems that have no trusted response yet, and what has been spent on them."""

    def __init__(self, problems: dict[str, OpenProblem], sampling: SamplingSettings) -> None:
        self.open = problems
        self.at_first = [problem.example for problem in problems.values()]
        self.budget = retries_per_problem(sampling) * len(problems)
        """The policy's samples."""
        self.most_waves = DEFAULT_WAVES if sampling.waves is None else sampling.waves
        self.steps: list[Wave] = []
        """Those that drew samples."""

    @property
    def waves(self) -> list[Wave]:
        return [step for step in self.steps if not step.by_reflector]

    @property
    def waves_run(self) -> int:
        return sum(bool(wave.samples) for wave in self.waves)

    @property
    def calls(self) -> int:
        return sum(step.samples for step in self.steps if step.by_reflector)

    @property
    def wave_size(self) -> int:
        """Problems for the next wave. The budget is spread out, so that late successes are passed on too."""
        waves_left = self.most_waves - self.waves_run
        tries_left = (self.budget - sum(wave.samples for wave in self.waves)) // SAMPLES_PER_TRY
        if waves_left <= 0 or not self.open:
            return 0
        return min(tries_left, max(_SMALLEST_WAVE, tries_left // waves_left))

    @property
    def has_stalled(self) -> bool:
        """No problem had a new case, or the last waves solved little. A correction starts them again."""
        poor = 0
        for step in reversed(self.steps):
            if step.by_reflector and not step.solved:
                continue
            if step.by_reflector or step.solved > _POOR_YIELD * step.problems:
                break
            poor += 1 if step.problems else _POOR_WAVES
        return poor >= _POOR_WAVES

    @property
    def stalled_early(self) -> bool:
        """Nothing is solved, and the policy has not had the waves that it would get without a reflector."""
        is_exhausted = bool(self.steps) and not self.steps[-1].by_reflector and not self.steps[-1].problems
        return (
            not is_exhausted and self.waves_run < _POOR_WAVES and not any(step.solved for step in self.steps)
        )

    @property
    def corrections_pay_better(self) -> bool:
        """The last step was a wave, and solved a smaller share of its problems than the reflector does.

        After the last wave, a reflector that has had no turn gets one whatever that wave solved.
        """
        if not self.steps or (last := self.steps[-1]).by_reflector:
            return False
        if not (own := [step for step in self.steps if step.by_reflector]) and not self.wave_size:
            return True
        solved, tried = sum(step.solved for step in own), sum(step.problems for step in own)
        return last.solved * (tried + _TRUST_TRIED) < (solved + _TRUST_SOLVED) * last.problems

    @property
    def fruitless_corrections(self) -> int:
        """How many batches in a row the reflector has solved nothing in."""
        solved = [step.solved for step in reversed(self.steps) if step.by_reflector]
        return next((count for count, any_solved in enumerate(solved) if any_solved), len(solved))


def best_first(attempts: Iterable[Attempt]) -> list[Attempt]:
    """By the grader's score, so that a pair's rejected side is the nearest miss; then the shortest."""
    return sorted(attempts, key=lambda one: (-one.grade.score, len(one.response)))
