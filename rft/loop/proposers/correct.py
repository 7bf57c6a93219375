"""Where the policy is stuck, another model writes a response, and the grader checks it.

It is asked as the policy is, with the same cases. It is not shown the reference, which it could copy, nor the
policy's attempt, which misleads a small reflector.
"""

import math
from collections.abc import Iterable
from dataclasses import replace

from rft.core.identity import unit_hash
from rft.core.results import Wave
from rft.core.types import Attempt, Retrieval
from rft.loop.proposers.wave import WaveStep
from rft.loop.state import Round
from rft.method.sampling import Draw, Sampler, Tick

_PROBLEMS_AT_ONCE = 16
# vLLM takes minutes to start, and a batch hours. Either answers many problems almost as quickly as a few.
_AT_ONCE_IN_SLOW_TURNS = (128, math.inf)
_FRUITLESS_BATCHES = 3


class Correct(WaveStep):
    name = "correct"

    def is_due(self) -> bool:
        unsolved = self.round.unsolved
        return corrections_wanted(self.round) > 0 and (
            unsolved.has_stalled or unsolved.corrections_pay_better
        )

    def propose(self) -> Iterable[Attempt]:
        draws = [replace(draw, aid="correction") for draw in self.draws(1)]
        attempts = self.in_parts("reflect", lambda: draws, self._ask, "correct")
        self.round.warn_of_silence([not one.response.strip() for one in attempts])
        return attempts

    def pick(self) -> list[Retrieval]:
        """At random, which favours the kinds of problem that are most common."""
        seed = self.round.seed("correct")
        untried = [problem for problem in self.round.unsolved.open.values() if not problem.corrected]
        untried.sort(key=lambda problem: unit_hash(seed, problem.example.id))
        return self.retrieve(untried[: corrections_wanted(self.round)])

    @property
    def tally(self) -> Wave:
        return replace(super().tally, by_reflector=True)

    def _ask(self, draws: list[Draw], tick: Tick) -> list[Attempt]:
        reflector = self.round.reflector(self.files.replies)
        sampler = Sampler(
            policy=reflector.model,
            task=self.round.task,
            max_tokens=self.context.limits.correction_tokens,
            temperature=reflector.temperature,
            seed=self.round.seed(f"correct {self.number}"),
        )
        return sampler.run(draws, tick)


def corrections_wanted(round: Round) -> int:
    """How many problems the reflector would take now. A model gains nothing by correcting itself."""
    settings, unsolved = round.config.reflector, round.unsolved
    is_another = round.context.reflector is not None and settings.kind != "self"
    if not is_another or unsolved.fruitless_corrections >= _FRUITLESS_BATCHES:
        return 0
    at_once: float = _PROBLEMS_AT_ONCE
    if round.context.swaps_slowly:
        turns = round.steps.count(Correct.name)
        if turns >= len(_AT_ONCE_IN_SLOW_TURNS) or unsolved.fruitless_corrections:
            return 0
        at_once = _AT_ONCE_IN_SLOW_TURNS[turns]
    untried = sum(not problem.corrected for problem in unsolved.open.values())
    # The rest are for lessons and practice.
    share = math.inf if settings.most_calls is None else settings.most_calls // 2 - unsolved.calls
    return int(min(at_once, untried, share, round.calls_left))
