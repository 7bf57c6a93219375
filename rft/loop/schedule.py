"""All that differs between a task with answers and one with a checker alone: who proposes, in what order."""

import itertools
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar

from rft.core.config.schema import Config
from rft.core.results import Exploration, Wave
from rft.core.types import Attempt
from rft.loop.proposers.base import Proposer
from rft.loop.proposers.correct import Correct
from rft.loop.proposers.practise import Recombine, Write
from rft.loop.proposers.reflect import Reflect
from rft.loop.proposers.repair import Repair
from rft.loop.proposers.resample import Resample
from rft.loop.proposers.retry import Retry
from rft.loop.proposers.reuse import Reuse
from rft.loop.proposers.sample import Probe, SampleAll, SampleUnsolved
from rft.loop.proposers.with_cases import WithCases
from rft.loop.state import Round, grouped
from rft.method.exploration import CONTROL_PROBLEMS, best_first, retries_per_problem
from rft.method.retry import credits
from rft.method.sampling import solved
from rft.tasks.references import is_teachable, known_response

_CREDITS_PER_COMMIT = 4096


class Schedule(ABC):
    proposers: ClassVar[tuple[type[Proposer], ...]]
    """Each step goes to the first that is due. The round's steps are over when none is."""
    rows_to_see: ClassVar[int] = 0
    """Fewer pairs than this are trained on more than once."""
    unsolved_share: ClassVar[float]
    """Of the problems after their first samples, in a typical run."""

    def __init__(self, round: Round) -> None:
        self.round = round
        self.taken: list[Proposer] = []

    def steps(self) -> Iterator[Proposer]:
        """Each must be recorded before the next is asked for."""
        while step := self._next_step():
            self.taken.append(step)
            yield step

    def _next_step(self) -> Proposer | None:
        """A resumed run repeats its steps as they were, though the memory has later ones' cases by now."""
        offered = [proposer(self.round) for proposer in self.proposers]
        stored = (one for one in offered if one.files.path.exists())
        return next(itertools.chain(stored, (one for one in offered if one.is_due())), None)

    @property
    def gold_would_help(self) -> bool:
        """Whether `pairs.gold=true` would give pairs to problems that have none."""
        round = self.round
        return not (
            round.plan.checker_only or round.config.traits.imitates or round.config.pairs.gold is True
        )

    def counted(self, fresh: Sequence[Attempt]) -> Iterable[Attempt]:
        """The attempts that show which results are so common that being right by one proves little."""
        return ()

    @staticmethod
    @abstractmethod
    def most_retries(config: Config, sampled: int, per_round: int) -> int:
        """In a whole run, which samples so many problems."""

    @staticmethod
    def typical_retries(config: Config) -> float:
        """Of an unsolved problem."""
        return 1

    @staticmethod
    def most_reflector_calls(config: Config) -> int:
        """For a problem in a round."""
        return 1

    @abstractmethod
    def sum_up(self) -> None:
        """Write what the steps came to. That marks them as over."""

    @abstractmethod
    def pools(self) -> Iterator[tuple[list[Attempt], list[Attempt]]]:
        """For each problem, the attempts and the retries that its pairs come from."""


class OneRetry(Schedule):
    """Where the data has responses, every mistake is a case at once, and there is nothing to pass on."""

    proposers: ClassVar[tuple[type[Proposer], ...]] = (SampleAll, Repair, Reuse, Retry, Write, Recombine)
    unsolved_share = 0.5

    @staticmethod
    def most_retries(config: Config, sampled: int, per_round: int) -> int:
        return sampled * (config.sampling.retries or config.sampling.n) * (1 + config.remembers)

    def sum_up(self) -> None:
        """Each lesson is judged by the aided retries against the unaided ones."""
        round, effects = self.round, Counter[int]()
        earned = (
            credit
            for example, retrieval, retries in round.retried()
            if retrieval
            for credit in credits(example, retrieval, retries, round.task, round.context.run_id, round.number)
        )
        while batch := list(itertools.islice(earned, _CREDITS_PER_COMMIT)):
            round.context.memory.credit(batch)
            effects.update(credit.effect for credit in batch)
        round.files.credited.write({"helpful": effects[1], "neutral": effects[0], "harmful": effects[-1]})

    def pools(self) -> Iterator[tuple[list[Attempt], list[Attempt]]]:
        for (_, attempts), (_, _, retries) in zip(self.round.attempts(), self.round.retried(), strict=True):
            yield attempts, retries


class Rehearsal(OneRetry):
    """Before supervised training on the answers there is nothing to retry, but there is practice to make."""

    proposers = (Probe, Write, Recombine)


class Waves(Schedule):
    """A success goes into the memory at once, and the problems nearest to it are tried again with it."""

    proposers = (SampleUnsolved, Repair, Reuse, Correct, WithCases, Resample, Reflect, Write, Recombine)
    rows_to_see = 400
    unsolved_share = 0.7

    @staticmethod
    def most_retries(config: Config, sampled: int, per_round: int) -> int:
        controlled = config.last_round * min(CONTROL_PROBLEMS, per_round) * config.traits.retries_with_memory
        return (sampled + controlled) * retries_per_problem(config.sampling)

    @staticmethod
    def typical_retries(config: Config) -> float:
        return retries_per_problem(config.sampling) / 2

    @staticmethod
    def most_reflector_calls(config: Config) -> int:
        """A correction takes a call, and a lesson another. The policy does not correct itself."""
        return 1 + (config.reflector.kind != "self")

    def steps(self) -> Iterator[Proposer]:
        """An odd answer that is a response counts as given. Where most are, they are kept for gold."""
        round = self.round
        if round.plan.checker_only:
            found = {one.id: known_response(round.task, one) for one in round.examples}
            round.given_responses = {id: response for id, response in found.items() if response}
        return super().steps()

    def counted(self, fresh: Sequence[Attempt]) -> Iterable[Attempt]:
        """Every round's first samples."""
        if self.round.context.problems.kind.few_answers:
            return ()
        return (one for one in itertools.chain(self.round.recorded(), fresh) if not one.wave)

    def sum_up(self) -> None:
        round, (first, *later) = self.round, self.taken
        known = {example.id for example in round.examples if round.is_known(example)}
        waves = (step.tally for step in later if not isinstance(step, Resample))
        found = Exploration(
            known=len(known),
            first_samples=list(_one_at_a_time(one for one in first.attempts if one.example_id not in known)),
            waves=[wave for wave in waves if wave.samples or wave.checks],
            control=next((step.tally for step in later if isinstance(step, Resample)), None),
            doubtful=sum(solved(problem.record) for problem in round.unsolved.open.values()),
        )
        round.files.exploration.write(found)

    def pools(self) -> Iterator[tuple[list[Attempt], list[Attempt]]]:
        """A problem that the trained model now always solves has its mistakes in earlier rounds."""
        round = self.round
        # The reflector's failures are not the policy's to unlearn.
        history = grouped(o for o in round.history(round.number) if o.aid != "correction" or o.grade.correct)
        for example, attempts in round.attempts():
            yield best_first(history[example.id]) if attempts else [], []


SCHEDULES: dict[str, type[Schedule]] = {"one_retry": OneRetry, "waves": Waves}


def schedule_of(round: Round) -> Schedule:
    samples = round.config.samples_in(round.number) and not round.is_start
    return SCHEDULES[round.plan.schedule](round) if samples else Rehearsal(round)


def _one_at_a_time(attempts: Iterable[Attempt]) -> Iterator[Wave]:
    """What each problem's first, second and later sample added."""
    own = grouped(attempts).values()
    first_success = [next((i for i, one in enumerate(group) if is_teachable(one)), None) for group in own]
    for index in range(max(map(len, own), default=0)):
        count = sum(len(group) > index for group in own)
        yield Wave(by_reflector=False, problems=count, samples=count, solved=first_success.count(index))
