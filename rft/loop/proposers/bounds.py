"""For `rft check`: the most that practice adds to a run."""

from dataclasses import dataclass

from rft.core.config.schema import Config
from rft.loop.proposers.practise import PRACTICE_SAMPLES, writing_calls
from rft.loop.proposers.sample import MOST_PROBED
from rft.runs.planning.plan import Plan


@dataclass(frozen=True)
class PracticeBounds:
    config: Config
    plan: Plan
    per_round: int
    """Training problems."""

    @property
    def made(self) -> int:
        return self._batches * self.plan.practice

    @property
    def tried(self) -> int:
        """The made-up problems that the policy answers, for pairs."""
        paired = sum(not self.config.is_supervised(number) for number in self._rounds)
        return self.config.trains * paired * self.plan.practice

    @property
    def samples(self) -> int:
        return self.tried * PRACTICE_SAMPLES + self.plan.revises * self.plan.practice * self.config.sampling.n

    @property
    def probed(self) -> int:
        """The problems answered once before supervised training. Each mistake may take a reflection."""
        unsampled = self.plan.starts_from_answers + sum(not self.config.samples_in(n) for n in self._rounds)
        return (
            unsampled * min(MOST_PROBED, self.per_round) if self.config.reflects and self.plan.practice else 0
        )

    @property
    def calls(self) -> int:
        """To write practice, and as many for its second answers."""
        writing = writing_calls(self.plan.practice, self.plan.recombines)
        return self.plan.writes_practice * self._batches * 2 * writing

    @property
    def _rounds(self) -> range:
        return range(1, self.config.last_round + 1)

    @property
    def _batches(self) -> int:
        return self.config.last_round + self.plan.starts_from_answers
