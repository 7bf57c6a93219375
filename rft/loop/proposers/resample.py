"""The waves' control: as many unaided samples. Teaching its successes would add to the method's budget."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

from rft.core.identity import unit_hash
from rft.core.types import Attempt
from rft.loop.proposers.base import Proposer
from rft.method.exploration import CONTROL_PROBLEMS
from rft.method.sampling import Draw
from rft.runs.store.folder import StepFolder


class Resample(Proposer):
    name = "resample"

    @cached_property
    def files(self) -> StepFolder:
        return replace(super().files, attempts=self.round.files.resamples)

    def is_due(self) -> bool:
        has_gained = any(step.solved for step in self.round.unsolved.steps)
        return self.config.traits.retries_with_memory and has_gained and super().is_due()

    def propose(self) -> Iterable[Attempt]:
        round, unsolved, seed = self.round, self.round.unsolved, self.round.seed("resample")
        some = sorted(unsolved.at_first, key=lambda example: unit_hash(seed, example.id))[:CONTROL_PROBLEMS]
        n = math.ceil(sum(step.samples for step in unsolved.steps) / len(unsolved.at_first))
        draws = [Draw.bare(round.prompt_builder, example, n) for example in some]
        return self.in_parts(
            "retry",
            lambda: draws,
            lambda batch, tick: round.sampler("resample").run(batch, tick),
            "control without cases",
        )

    def for_the_record(self) -> Iterable[Attempt]:
        return ()
