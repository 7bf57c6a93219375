"""A round's solved problems and the memory's lessons, as they stand before a step."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property

from rft.core.identity import digest
from rft.core.meanings import Glossary, Meaning, meaning_of, meanings_in, stems
from rft.core.types import DEFINITION, Example, Lesson, Practice, Reflection, can_be_varied
from rft.loop.state import Round
from rft.memory.practice import is_practice
from rft.method.practice.aiming import Target
from rft.method.practice.drills import drills
from rft.method.practice.evidence import Evidence, Solved
from rft.method.practice.recombining import ENOUGH_SOURCES
from rft.method.practice.vetting import Draft, Vetter
from rft.method.retrieval import best_success, to_case
from rft.tasks.parts import Stated


class Knowledge:
    def __init__(self, round: Round) -> None:
        self._round, self._parts = round, round.context.problems.parts
        with round.context.memory.indexed() as index:
            stored = [one for one in index.lessons if not is_practice(one)]
        self._written = {meaning: one for one in stored if (meaning := meaning_of(one.lesson))}
        plain = (one for one in reversed(stored) if not meaning_of(one.lesson))
        self.in_words = [
            one.lesson
            for one in stored
            if one.error_type == DEFINITION and one.status == "active" and not meaning_of(one.lesson)
        ]
        """The user's definitions and remarks that call for no known piece."""
        self._cases = {source: one for one in plain for source in one.sources}

    @cached_property
    def evidence(self) -> Evidence:
        round = self._round

        def solved() -> Iterator[Solved]:
            for id, example in round.users_problems.items():
                found = best_success([*round.earlier.get(id, ()), *round.record.get(id, ())])
                response = round.known_response(example) or (found and found.response)
                if response and (id not in self._cases or self._cases[id].status == "active"):
                    yield Solved(example, response)

        return Evidence(solved(), self._parts)

    @cached_property
    def sources(self) -> Evidence:
        """The solved problems that practice may be made from."""
        usable = (
            one
            for one in self.evidence.solved.values()
            if can_be_varied(one.example) and not self.retired.within(one.question)
        )
        return Evidence(usable, self._parts)

    @cached_property
    def meanings(self) -> dict[Meaning, Lesson]:
        """Those in force. The user's problems outweigh any that they contradict."""
        active = ((meaning, one) for meaning, one in self._written.items() if one.status == "active")
        return {meaning: one for meaning, one in active if self.evidence.support(meaning) is not None}

    @cached_property
    def glossary(self) -> Glossary:
        return Glossary(self.meanings)

    @cached_property
    def retired(self) -> Glossary:
        in_force = {stems(one.phrase) for one in self.meanings}
        gone = (meaning for meaning, one in self._written.items() if one.status != "active")
        return Glossary(one for one in gone if stems(one.phrase) not in in_force)

    def new_lessons(self, reflections: Iterable[Reflection]) -> Iterator[Lesson]:
        """One for each phrase. A phrase that has had a lesson keeps it, be it edited or retired."""
        round, known = self._round, {stems(one.phrase) for one in self._written}
        for reflection in reflections:
            for meaning in meanings_in(reflection.lesson):
                problem = self.evidence.solved.get(reflection.example_id)
                if problem and stems(meaning.phrase) not in known and not self._rewords_retired(meaning):
                    known.add(stems(meaning.phrase))
                    case = to_case(*problem, reflection, round.task, round.context.run_id, round.label)
                    id = digest("meaning", stems(meaning.phrase))
                    yield replace(case, id=id, lesson=str(meaning))

    def written(self) -> list[Solved]:
        """The reflector's practice so far, each standing for the user's problem that it was written from."""
        return list(self._as_solved(one for one in self._practice if one.source == "written").values())

    def missed(self) -> list[Target]:
        """The last round's practice that the policy failed, and that still agrees with the lessons."""
        last = self._round.context.run.round(max(0, self._round.number - 1))
        wrong = {
            one.example_id: one.response for one in last.practice_attempts if one.grade.verdict == "wrong"
        }
        failed = self._as_solved(one for one in last.practice if one.id in wrong)
        return [
            Target(one, wrong=wrong[id])
            for id, one in failed.items()
            if not self.retired.within(one.question)
            and all(self._parts.has(one.response, own.piece) for own in self.glossary.asked_by(one.question))
        ]

    def _as_solved(self, practice: Iterable[Practice]) -> dict[str, Solved]:
        return {
            one.id: Solved(replace(source.example, question=one.question, answer=one.answer), one.response)
            for one in practice
            if (source := self.sources.solved.get(one.made_from[0]))
        }

    def defined(self) -> dict[Meaning, Stated]:
        """The lessons that the user stated, and so need no solved problem."""
        own = {meaning: one for meaning, one in self.meanings.items() if not one.response}
        found = {one: self._parts.stated(one.piece, one.phrase, own[one].question, True) for one in own}
        return {meaning: one for meaning, one in found.items() if one}

    def drills(self) -> list[Solved]:
        """New ones in each round. They know the schema alone, so none has a lesson's words."""
        round, like = self._round, self.sources.solved.values()
        count = round.plan.practice * (sum(not one.example.made_up for one in like) < ENOUGH_SOURCES)
        examples = [replace(one.example, response=one.response) for one in like]
        made = drills(self._parts, examples, count, round.seed("drills"))
        secret = Glossary(filter(self.evidence.tells_secret, self.meanings))
        return [one for one in made if not secret.within(one.question)]

    def vetter(self, is_answered_twice: bool) -> Vetter:
        round, problems = self._round, self._round.context.problems
        taken: list[Example | Practice] = [*problems.everything, *problems.splits.earlier, *self._practice]
        taken += [one for name in round.config.evaluation.sets for one in round.context.run.other_set(name)]
        return Vetter(
            round.task,
            self.evidence,
            self.glossary,
            self.retired,
            taken=(one.question for one in taken),
            check_answers=problems.kind.check_answers,
            needs_precedent=not (
                is_answered_twice and (self.in_words or any(one.made_up for one in round.examples))
            ),
        )

    def owners(self, draft: Draft) -> list[Lesson]:
        """The lessons that it uses, and the cases that it was made from."""
        used = [self.meanings[one] for one in self.glossary.within(draft.question)]
        return [*used, *(self._cases[one.id] for one in draft.sources if one.id in self._cases)]

    @cached_property
    def _practice(self) -> list[Practice]:
        round = self._round
        return [*round.context.run.all_practice(before=round.number), *round.practice]

    def _rewords_retired(self, meaning: Meaning) -> bool:
        return any(
            one.overlaps(meaning) and self._parts.has(meaning.piece, one.piece) for one in self.retired
        )
