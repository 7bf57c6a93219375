"""Between the loop and the memory: mistakes become lessons, and lessons become cases for a prompt."""

import functools
import itertools
import random
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from typing import TypeVar

from rft.core.identity import derive_seed
from rft.core.meanings import meaning_of, meanings_in
from rft.core.shape import same_shape
from rft.core.trace_format import parts_of
from rft.core.types import Attempt, Case, Example, Lesson, Reflection
from rft.memory.memory import Memory
from rft.memory.practice import is_on_phrase
from rft.memory.records import Hit, Query
from rft.method.voting import by_vote
from rft.tasks.presentation import Presentation, as_case, in_full
from rft.tasks.protocol import HasTools, Task
from rft.tasks.references import is_teachable, known_response

# So many hits are ranked again.
_SHORTLIST = 48
_BACKGROUND_POOL = 500
_TURN_TOKENS = 12
_Worked = TypeVar("_Worked", Case, Lesson)
_SAME_RESPONSE = 0.8


def to_lesson(
    example: Example, reflection: Reflection, attempts: Iterable[Attempt], task: Task, run: str, round: int
) -> Lesson:
    """Without a response that the grader accepts, it is advice alone."""
    known = known_response(task, example)
    # Without a written solution, the model's own working is a better case than a bare answer.
    needs_own = not known or (task.reasoning and not example.solution and not example.response)
    own = best_success(attempts) if needs_own else None
    case = to_case(example, own.response if own else known or "", reflection, task, run, round)
    return replace(case, answer=example.answer) if known else case


def to_case(
    example: Example, response: str, reflection: Reflection, task: Task, run: str, round: int
) -> Lesson:
    """The reference stays out of it, since a case's answer is shown where its response is missing.

    A lesson on a phrase stays out too: it has an entry of its own, which can be retired without the case.
    """
    return Lesson(
        lesson="" if meanings_in(reflection.lesson) else reflection.lesson,
        question=in_full(task, example),
        images=example.images,
        response=_without_working_notes(response),
        wrong_answer=reflection.wrong_answer,
        reflection=reflection.text,
        error_type=reflection.error_type,
        run=run,
        round=round,
        sources=example.source_keys,
    )


def best_success(attempts: Iterable[Attempt]) -> Attempt | None:
    """The shortest has the least in it that happens not to matter here."""
    return min(filter(is_teachable, attempts), key=lambda one: len(one.response), default=None)


def _without_working_notes(response: str) -> str:
    trace = parts_of(response)
    return trace.output if trace else response.rpartition("</think>")[2].strip()


@dataclass(frozen=True, kw_only=True)
class Retriever:
    memory: Memory
    task: Task
    count_tokens: Callable[[str], int]
    max_tokens: int
    min_similarity: float
    count_image_tokens: Callable[[str], int] = lambda _: 0
    max_images: int = 0
    """In one prompt, the problem's own included."""
    random_seed: int | None = None
    """For the control that draws lessons at random."""
    fixed: bool = False
    """For the control that shows background cases alone."""

    def cases(
        self, examples: Sequence[Example], shown: Presentation, seen: Sequence[Set[str]] | None = None
    ) -> list[tuple[Case, ...]]:
        """Each problem's cases, best first. None comes from the problem itself, or from its group.

        With `seen`, the lessons that have not helped each problem, they are others, and unlike one another.
        """
        if not shown.k and not self.fixed:
            return [() for _ in examples]
        queries = [Query(in_full(self.task, one), one.source_keys, one.images) for one in examples]
        with self.memory.indexed() as index:
            pinned = {index.lessons[position].id for position in index.pinned}
        found = self._candidates(queries, shown, len(pinned)) if shown.k else [[] for _ in queries]
        if seen is not None:
            found = [_varied(cases, ids, 2 * shown.k) for cases, ids in zip(found, seen, strict=True)]
        background = self._background(shown.background)
        count = functools.cache(self.count_tokens)
        return [
            self._select(query, self._suited(one, cases), pinned, self._suited(one, background), shown, count)
            for one, query, cases in zip(examples, queries, found, strict=True)
        ]

    def _suited(self, example: Example, cases: list[_Worked]) -> list[_Worked]:
        if not isinstance(self.task, HasTools):
            return cases
        return [case for case in cases if self.task.suits(example, case.response)]

    def _candidates(self, queries: list[Query], shown: Presentation, pins: int) -> list[list[Case]]:
        count = max(_SHORTLIST, shown.k) + pins
        if self.random_seed is None:
            found = self.memory.retrieve(queries, k=count, min_similarity=self.min_similarity)
            ranked = (
                self._voted(hits) if shown.by_vote else by_word_order(query.text, hits)
                for query, hits in zip(queries, found, strict=True)
            )
            return [
                [as_case(hit.lesson, hit.similarity) for hit in _by_lesson(query.text, hits, shown)]
                for query, hits in zip(queries, ranked, strict=True)
            ]
        lessons = self._oldest(None)

        def drawn(query: Query) -> list[Case]:
            rng = random.Random(derive_seed(self.random_seed, query.withhold))
            some = rng.sample(lessons, min(count, len(lessons)))
            return [as_case(lesson) for lesson in some if not is_own(lesson, query)]

        return list(map(drawn, queries))

    def _voted(self, hits: list[Hit]) -> list[Hit]:
        with self.memory.indexed() as index:
            # Another process may have purged one since the search.
            hits = [hit for hit in hits if hit.lesson.id in index.positions]
            return by_vote(hits, index.vectors[[index.positions[hit.lesson.id] for hit in hits]])

    def _select(
        self,
        query: Query,
        candidates: list[Case],
        pinned: Set[str],
        background: list[Lesson],
        shown: Presentation,
        count: Callable[[str], int],
    ) -> tuple[Case, ...]:
        room, image_room = self.max_tokens, self.max_images - len(query.images)

        def fits(case: Case) -> bool:
            nonlocal room, image_room
            advice, images = shown.advice(case), case.images if case.response else ()
            if (images and len(images) > image_room) or not (case.response or advice):
                return False
            cost = count(f"{case.question} {case.response} {advice}") + _TURN_TOKENS
            cost += sum(map(self.count_image_tokens, images))
            if cost > room:
                return False
            room, image_room = room - cost, image_room - len(images)
            return True

        def picked() -> Iterator[Case]:
            answers: Counter[str] = Counter()
            for case in candidates:
                is_wanted = not case.answer or answers[case.answer] < shown.per_answer
                if is_wanted and case.lesson_id not in pinned and fits(case):
                    answers[case.answer] += 1
                    yield case

        # Pinned lessons come beside the k cases, and get their room only once the nearest has its own.
        near = itertools.islice(picked(), shown.k)
        first = list(itertools.islice(near, 1))
        nearest = [*(case for case in candidates if case.lesson_id in pinned and fits(case)), *first, *near]
        allowed = (as_case(lesson) for lesson in background if not is_own(lesson, query))
        return (*nearest, *reversed([case for case in allowed if fits(case)]))

    def _background(self, count: int) -> list[Lesson]:
        """The oldest cases with different answers and no bad record."""
        by_answer: dict[str, Lesson] = {}
        for lesson in self._oldest(_BACKGROUND_POOL) if count else ():
            if (answer := lesson.answer or lesson.response) and lesson.helpful >= lesson.harmful:
                by_answer.setdefault(answer, lesson)
        return list(by_answer.values())[:count]

    def _oldest(self, most: int | None) -> list[Lesson]:
        with self.memory.indexed() as index:
            return list(itertools.islice(itertools.filterfalse(is_on_phrase, index.in_force()), most))


def _by_lesson(question: str, hits: list[Hit], shown: Presentation) -> list[Hit]:
    """Lessons on a phrase lead where their words are shown and apply, and are left out elsewhere."""
    meanings = {hit.lesson.id: meaning_of(hit.lesson.lesson) for hit in hits if is_on_phrase(hit.lesson)}
    applying = [
        hit for hit in hits if shown.written and (own := meanings.get(hit.lesson.id)) and own.is_in(question)
    ]
    repeated = {hit.lesson.question for hit in applying}
    rest = (hit for hit in hits if not meanings.get(hit.lesson.id) and hit.lesson.question not in repeated)
    return [*applying, *rest]


def _varied(cases: Sequence[Case], seen: Set[str], count: int) -> list[Case]:
    picked: list[Case] = []
    for case in cases:
        if case.lesson_id not in seen and all(
            same_shape(case.response, other.response) < _SAME_RESPONSE for other in picked
        ):
            picked.append(case)
        if len(picked) == count:
            break
    return picked


def is_own(lesson: Lesson, query: Query) -> bool:
    """The leak guard for background and random cases, which do not pass through the memory's search."""
    return not set(lesson.sources).isdisjoint(query.withhold)


def by_word_order(question: str, hits: Sequence[Hit]) -> list[Hit]:
    """An embedding hardly sees the order of words, but a model copies the structure of its cases."""
    return sorted(
        hits, key=lambda hit: (not hit.lesson.pinned, -hit.score - same_shape(question, hit.lesson.question))
    )
