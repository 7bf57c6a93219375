"""A wave: the unsolved problems that are nearest to a new success are tried again, with it as a case."""

from collections.abc import Iterable

from rft.core.types import Attempt, Retrieval
from rft.loop.proposers.correct import corrections_wanted
from rft.loop.proposers.wave import WaveStep
from rft.method.exploration import SAMPLES_PER_TRY
from rft.tasks.presentation import in_full


class WithCases(WaveStep):
    name = "with_cases"

    def is_due(self) -> bool:
        """A control without cases spends its whole budget, however little that solves."""
        unsolved = self.round.unsolved
        gives_up = unsolved.has_stalled and not unsolved.stalled_early
        return unsolved.wave_size > 0 and not (gives_up and self.config.traits.retries_with_memory)

    def propose(self) -> Iterable[Attempt]:
        unsolved, draws = self.round.unsolved, self.draws(SAMPLES_PER_TRY)
        return self.in_parts(
            "retry",
            lambda: draws,
            lambda batch, tick: self.round.sampler(f"wave {self.number}").run(batch, tick),
            f"wave {unsolved.waves_run + 1} ({len(unsolved.open):,} unsolved)",
        )

    def pick(self) -> list[Retrieval]:
        """Those with the nearest new cases, and then those that have had the fewest tries, with others."""
        problems, size = list(self.round.unsolved.open.values()), self.round.unsolved.wave_size
        least_tried = sorted(problems, key=lambda problem: (problem.tries, -problem.best_score))
        if corrections_wanted(self.round) and not len(self.context.memory):
            return []  # a stall: more unaided samples would only repeat those that solved nothing
        if not self.config.traits.retries_with_memory or not len(self.context.memory):
            return [
                Retrieval(example_id=one.example.id, solved=False, cases=()) for one in least_tried[:size]
            ]
        ranked = [
            (promise, problem.best_score, found)
            for problem, found in zip(problems, self.retrieve(problems), strict=True)
            if (promise := problem.promise(in_full(self.round.task, problem.example), found.cases))
            is not None
        ]
        ranked.sort(key=lambda row: row[:2], reverse=True)
        picked = {found.example_id: found for _, _, found in ranked[:size]}
        rest = [one for one in least_tried if one.example.id not in picked][: size - len(picked)]
        others = self.retrieve(rest, [problem.seen for problem in rest])
        return [*picked.values(), *(found for found in others if found.cases)]
