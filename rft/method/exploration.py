"""Waves: a success goes into the memory at once, and the problems nearest to it are tried again with it.

This module keeps the score and decides what comes next. It is rebuilt from a round's files, so a run that is
resumed decides the same.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from rft.core.config.schema import SamplingSettings
from rft.core.results import Wave
from rft.core.shape import same_shape
from rft.core.types import Attempt, Case, Example
from rft.tasks.references import is_teachable

DEFAULT_WAVES = 8
DEFAULT_CASES = 3
SAMPLES_PER_TRY = 2
CONTROL_PROBLEMS = 32

_RETRIES_PER_SAMPLE = 2
_SMALLEST_WAVE = 32
_POOR_YIELD = 0.04
_POOR_WAVES = 2
# A reflector that has not been tried is taken to have solved one problem of five.
_TRUST_SOLVED, _TRUST_TRIED = 1, 5
_COMMON_SHARE, _COMMON_COUNT = 0.05, 4


def retries_per_problem(sampling: SamplingSettings) -> int:
    """The waves' budget, for each problem that the first samples leave unsolved."""
    return sampling.retries or _RETRIES_PER_SAMPLE * sampling.n


@dataclass
class OpenProblem:
    example: Example
    best_score: float = 0.0
    tries: int = 0
    corrected: bool = False
    """Whether the reflector has tried it."""
    seen: set[str] = field(default_factory=set)
    """The cases that it has been shown."""

    def promise(self, question: str, cases: Sequence[Case]) -> float | None:
        """How near its nearest new case is; None if a retry would only repeat the last."""
        new = (case for case in cases if case.lesson_id not in self.seen)
        return max(
            ((case.similarity or 0) + same_shape(question, case.question) for case in new), default=None
        )


@dataclass
class Unsolved:
    """The problems that have no trusted response yet, and what has been spent on them."""

    open: dict[str, OpenProblem]
    budget: int
    """The policy's samples."""
    most_waves: int
    steps: list[Wave] = field(default_factory=list)

    def record(self, attempts: Sequence[Attempt], by_reflector: bool) -> None:
        tried = {attempt.example_id for attempt in attempts}
        for attempt in attempts:
            problem = self.open[attempt.example_id]
            problem.corrected |= by_reflector
            if not by_reflector:
                problem.tries += 1
                problem.best_score = max(problem.best_score, attempt.grade.score)
                problem.seen.update(attempt.lesson_ids)
        solved = {attempt.example_id for attempt in attempts if is_teachable(attempt)}
        for example_id in solved:
            del self.open[example_id]
        self.steps.append(
            Wave(by_reflector=by_reflector, problems=len(tried), samples=len(attempts), solved=len(solved))
        )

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


def common_results(attempts: Iterable[Attempt]) -> set[str]:
    """What many problems' wrong responses come to, such as 0. Being right by one proves little."""
    problems, wrong = set(), set()
    for attempt in attempts:
        problems.add(attempt.example_id)
        if attempt.grade.verdict == "wrong" and attempt.grade.extracted is not None:
            wrong.add((attempt.example_id, attempt.grade.extracted))
    counts = Counter(result for _, result in wrong)
    return {
        result for result in counts if counts[result] >= max(_COMMON_COUNT, _COMMON_SHARE * len(problems))
    }


def with_doubt(attempt: Attempt, common: set[str]) -> Attempt:
    if not is_teachable(attempt) or attempt.grade.extracted not in common:
        return attempt
    doubt = "Wrong responses to many other problems have the same result, so it may be luck."
    return replace(attempt, grade=replace(attempt.grade, doubt=doubt))


def best_first(attempts: Iterable[Attempt]) -> list[Attempt]:
    """By the grader's score, so that a pair's rejected side is the nearest miss; then the shortest."""
    return sorted(attempts, key=lambda one: (-one.grade.score, len(one.response)))
