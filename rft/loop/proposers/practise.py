"""Made-up problems that use the lessons. The policy tries them, and so makes fresh mistakes to train on."""

import functools
import itertools
import math
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import ClassVar

from rft.core.generation import Completion
from rft.core.identity import derive_seed
from rft.core.meanings import Meaning
from rft.core.results import PracticeMade, Wave
from rft.core.types import FAILURES, Attempt, Lesson, Message, Practice, PracticeSource
from rft.loop.feedback import is_from_use
from rft.loop.practice.knowledge import Knowledge
from rft.loop.proposers.base import Proposer
from rft.memory.practice import practice_sources
from rft.method.practice.aiming import Target, aimed
from rft.method.practice.recombining import Recombiner
from rft.method.practice.vetting import Draft, Vetter
from rft.method.practice.writing import PROBLEMS_PER_CALL, Writer
from rft.method.reflection import replies
from rft.method.sampling import Draw, Tick, failures

PRACTICE_SAMPLES = 2
# Hotter samples fail by slips that the policy would never make in use, and unlearning those does harm.
_TEMPERATURE = 0.5
_DRAFTS_PER_PROBLEM, _FRUITLESS_DRAFTS = 12, 200
# A lesson that the policy always fails gets this many times the practice of one that it has learned.
_MOST_WEIGHT = 4


def writing_calls(problems: int, recombines: bool) -> int:
    """Where recombination can fill up the rest, half of the problems are written."""
    return math.ceil(problems / (2 if recombines else 1) / PROBLEMS_PER_CALL)


class Practise(Proposer):
    source: ClassVar[PracticeSource]

    @abstractmethod
    def drafts(self, vetter: Vetter) -> list[Draft]:
        """Those that `vetter` has accepted."""

    @cached_property
    def knowledge(self) -> Knowledge:
        return Knowledge(self.round)

    @cached_property
    def spent(self) -> Counter[str]:
        return Counter()

    @property
    def room(self) -> int:
        return self.round.plan.practice - len(self.round.practice)

    def is_due(self) -> bool:
        return self.room > 0 and super().is_due() and bool(self.knowledge.sources.solved)

    def propose(self) -> Iterable[Attempt]:
        round = self.round
        if not self.files.practice.exists():
            self._make()
        examples = [one.example(round.task.reasoning) for one in self.files.practice]
        round.by_id |= {one.id: one for one in examples}
        if not round.trains_on_pairs and not round.revises:
            return []
        samples = self.config.sampling.n if round.revises else PRACTICE_SAMPLES
        draws = [Draw.bare(round.prompt_builder, one, samples) for one in examples]
        return self.in_parts("practice", lambda: draws, self._sample)

    def record(self) -> None:
        self.round.steps.append(self.name)
        self.round.practice += self.files.practice

    def for_the_record(self) -> Iterable[Attempt]:
        return ()

    @property
    def tally(self) -> Wave:
        """It solves none of the user's problems."""
        return Wave(by_reflector=False, problems=0, samples=0, solved=0)

    def cases(self) -> Iterable[Lesson]:
        round = self.round
        with self.context.memory.indexed() as index:
            owners = {id: index.get(id) for one in self.files.practice for id in one.lesson_ids}
        return [
            Lesson(
                id=one.entry_id,
                lesson="",
                question=round.task.ask(one.example()),
                answer="" if round.plan.checker_only else one.answer,
                response=one.response,
                error_type="",
                run=self.context.run_id,
                round=round.label,
                sources=(*practice_sources(filter(None, map(owners.get, one.lesson_ids))), *one.made_from),
            )
            for one in self.files.practice
        ]

    def weights(self) -> dict[Meaning, float]:
        """By how often the policy fails where a lesson is used: in this round, and on the last practice."""
        round = self.round
        last = round.context.run.round(max(0, round.number - 1))
        asked = {one.id: one.question for one in (*round.examples, *last.practice)}
        unaided = (one for own in round.record.values() for one in own if one.aid == "none")
        used = functools.cache(lambda id: self.knowledge.glossary.within(asked[id]))
        tries, failed = Counter[Meaning](), Counter[Meaning]()
        for attempt in itertools.chain(unaided, last.practice_attempts):
            tries.update(used(attempt.example_id))
            if attempt.grade.verdict in FAILURES:
                failed.update(used(attempt.example_id))
        rates = {one: failed[one] / tries[one] if tries[one] else 1 for one in self.knowledge.meanings}
        return {one: 1 + (_MOST_WEIGHT - 1) * rate for one, rate in rates.items()}

    def _sample(self, draws: list[Draw], tick: Tick) -> list[Attempt]:
        sampler = self.round.sampler(self.name)
        if not self.round.revises:  # to learn to act on feedback, any slip will do
            sampler = replace(sampler, temperature=min(sampler.temperature, _TEMPERATURE))
        return sampler.run(draws, tick)

    def _make(self) -> None:
        vetter = self.knowledge.vetter(is_answered_twice=self.source == "written")
        made = [
            Practice(
                id=draft.example.id,
                question=draft.question,
                response=draft.response,
                answer=draft.example.answer,
                context=draft.example.context,
                lesson_ids=tuple(one.id for one in self.knowledge.owners(draft)),
                made_from=tuple(key for one in draft.sources for key in one.source_keys),
                source=self.source,
            )
            for draft in self.drafts(vetter)
        ]
        kept: dict[str, int] = {self.source: len(made)}
        self.files.made.write(PracticeMade(kept=kept, dropped=dict(+vetter.dropped), **self.spent))
        self.files.practice.write(made)
        self.files.replies.unlink(missing_ok=True)


class Recombine(Practise):
    name, source = "recombine", "recombined"

    def is_due(self) -> bool:
        return self.round.plan.recombines and super().is_due()

    def drafts(self, vetter: Vetter) -> list[Draft]:
        made, seed = list[Draft](), self.round.seed(self.name)
        with self.context.timed("practice"), self.context.progress.stage("recombine", self.room) as tick:
            known = self.knowledge
            from_use = {one.id for one in self.round.examples if is_from_use(one)}
            drafts = Recombiner(
                known.sources,
                self.weights(),
                seed,
                known.written(),
                known.drills(),
                known.defined(),
                from_use,
            ).drafts()
            for count, draft in enumerate(drafts):
                if len(made) == self.room or count > _FRUITLESS_DRAFTS + _DRAFTS_PER_PROBLEM * len(made):
                    break
                if vetter.accepts(draft):
                    made.append(draft)
                    tick()
        return made


class Write(Practise):
    name, source = "write", "written"

    @property
    def calls(self) -> int:
        """For writing. As many again are for the second answers."""
        return int(min(writing_calls(self.room, self.round.plan.recombines), self.round.calls_left / 2))

    @property
    def needs_answers(self) -> bool:
        return self.round.task.reasoning or self.context.problems.kind.needs.whole_rows

    def is_due(self) -> bool:
        return self.round.plan.writes_practice and self.calls > 0 and super().is_due()

    def record(self) -> None:
        super().record()
        self.round.practice_calls += self.files.made.read().calls

    def drafts(self, vetter: Vetter) -> list[Draft]:
        round, knowledge = self.round, self.knowledge
        writer = Writer(
            reflector=round.reflector(self.files.replies),
            evidence=knowledge.sources,
            glossary=knowledge.glossary,
            notes=knowledge.in_words,
            needs_answers=self.needs_answers,
            ask=self._ask,
            seed=round.seed(self.name),
        )
        drafts = list(filter(vetter.accepts, writer.drafts(self._targets())))
        confirmed = writer.confirmed(drafts[: self.room])
        vetter.dropped["second_answer_differs"] = len(drafts[: self.room]) - len(confirmed)
        return confirmed

    def _targets(self) -> list[Target]:
        round = self.round
        wrong = {id: own[0].response for id, tried in round.record.items() if (own := failures(tried))}
        advice = {id: one.lesson for id, one in round.reflections.items()}
        known = self.knowledge
        return aimed(
            known.sources,
            self.weights(),
            wrong,
            advice,
            self.calls,
            round.seed("aim"),
            known.in_words,
            known.missed(),
        )

    @cached_property
    def _longest_problem(self) -> int:
        """In the reflector's tokens."""
        assert self.context.reflector is not None
        count, needs = self.context.reflector.count_tokens, self.needs_answers
        solved = self.knowledge.sources.solved.values()
        return max(count(f"{one.question} {one.response} {one.example.answer * needs}") for one in solved)

    def _ask(self, prompts: list[list[Message]]) -> list[Completion]:
        reflector, context = self.round.reflector(self.files.replies), self.context
        room = min(
            context.limits.practice_tokens, reflector.max_tokens + PROBLEMS_PER_CALL * self._longest_problem
        )
        seeds = [derive_seed(reflector.seed, self.spent["calls"] + at) for at in range(len(prompts))]
        found = {}
        with context.timed("reflect"), context.progress.stage("write practice", len(prompts)) as tick:
            for index, reply in replies(reflector.model, prompts, seeds, room, reflector.temperature):
                found[index] = reply
                self.spent.update(calls=1, tokens=reply.tokens, prompt_tokens=reply.prompt_tokens)
                tick()
        return [found[index] for index in range(len(prompts))]
