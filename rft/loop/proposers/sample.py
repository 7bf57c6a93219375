"""A round's first step: the policy tries the training problems unaided, or its logged outputs stand in."""

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property

from rft.core.errors import InputError
from rft.core.identity import unit_hash
from rft.core.types import Attempt, Example, Lesson
from rft.loop.feedback import is_from_use
from rft.loop.proposers.base import Proposer
from rft.method.exploration import OpenProblem, Unsolved
from rft.method.mistakes import Mistake
from rft.method.retrieval import best_success, to_lesson
from rft.method.sampling import Draw, Tick, by_problem, failures, logged_attempts, trusted
from rft.runs.store.folder import StepFolder

_ENOUGH_TO_JUDGE_LIMIT = 16
MOST_PROBED = 512


class Sample(Proposer):
    name = "sample"

    @cached_property
    def files(self) -> StepFolder:
        return replace(super().files, attempts=self.round.files.attempts)

    @property
    def is_first(self) -> bool:
        return not any(map(self.config.samples_in, range(1, self.round.number)))

    @property
    def samples(self) -> int:
        return self.config.sampling.n

    def problems(self) -> list[Example]:
        return self.round.examples

    def propose(self) -> Iterable[Attempt]:
        return self.in_parts("sample", self.problems, self._sample)

    def in_order(self) -> Iterable[Attempt]:
        return ()

    def record(self) -> None:
        super().record()
        round = self.round
        problems = {
            id: OpenProblem(round.by_id[id], own)
            for id, own in round.record.items()
            if not round.is_known(round.by_id[id])
            and not best_success(own)
            and any(one.grade.verdict != "unknown" for one in own)
        }
        round.unsolved = Unsolved(problems, self.config.sampling)

    def _sample(self, batch: list[Example], tick: Tick) -> Iterator[Attempt]:
        round, is_first = self.round, self.is_first
        logged = [example for example in batch if is_first and example.attempts]
        given = trusted([one for example in logged for one in logged_attempts(example, round.task, tick)])
        # A corrected answer may have come from the memory, and says little of what the weights know.
        served = {one.id for one in logged if is_from_use(one)}
        fresh = [one for one in batch if not is_first or not one.attempts or one.id in served]
        drawn = []
        if fresh and self.context.policy:
            draws = [Draw.bare(round.prompt_builder, example, self.samples) for example in fresh]
            drawn = round.sampler("sample").run(draws, tick)
            if is_first and batch[0] is round.examples[0]:
                self._refuse_mostly_cut_off(drawn)
        for one, other in zip(by_problem(batch, given), by_problem(batch, drawn), strict=True):
            yield from one + other

    def _refuse_mostly_cut_off(self, attempts: list[Attempt]) -> None:
        """Before anything is stored, so that the same folder takes the cure."""
        plan, cut = self.round.plan, sum(one.grade.verdict == "truncated" for one in attempts)
        is_intended = self.config.pairs.truncated != "auto" or plan.truncated
        if not is_intended and len(attempts) >= _ENOUGH_TO_JUDGE_LIMIT and 2 * cut > len(attempts):
            raise InputError(
                f"{cut:,} of the first {len(attempts):,} samples were cut off at {plan.attempt_tokens:,} "
                f"tokens, and cannot be graded. Try sampling.max_tokens={4 * plan.attempt_tokens}. To go "
                "on as it is, give pairs.truncated=true if running on is the mistake, or else "
                "pairs.truncated=false."
            )


class SampleAll(Sample):
    """The data has the right answers, so every mistake is reflected on, and is a case, at once."""

    def mistakes(self) -> Iterator[Mistake]:
        for example in self.problems():
            if failed := failures(self.round.record[example.id]):
                yield self.round.mistake(example, failed)

    def cases(self) -> Iterator[Lesson]:
        round, run_id = self.round, self.context.run_id
        for id, reflection in round.reflections.items():
            case = to_lesson(round.by_id[id], reflection, round.record[id], round.task, run_id, round.label)
            if case.response or case.lesson:
                yield case


class Probe(SampleAll):
    """Before the start, which leaves few mistakes on the user's rows: what does the base model not know?"""

    def is_due(self) -> bool:
        return self.config.reflects and bool(self.round.plan.practice) and super().is_due()

    @property
    def samples(self) -> int:
        return 1

    def problems(self) -> list[Example]:
        examples, seed = self.round.examples, self.round.seed("probe")
        some = {
            one.id for one in heapq.nsmallest(MOST_PROBED, examples, key=lambda one: unit_hash(seed, one.id))
        }
        return [one for one in examples if one.id in some]

    def _refuse_mostly_cut_off(self, attempts: list[Attempt]) -> None:
        """The start is about to teach the answers' length."""


class SampleUnsolved(Sample):
    """What is solved keeps its pairs, so later rounds' samples go to the rest."""

    def problems(self) -> list[Example]:
        round = self.round
        return [one for one in round.examples if not round.is_known(one) or one.id not in round.earlier]

    def cases(self) -> list[Lesson]:
        """With the user's own responses, from which the waves start too."""
        return self.cases_of(self.successes() | self.round.given_responses)
