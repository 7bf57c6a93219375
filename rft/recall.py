"""Between the loop and the memory: mistakes become lessons, and lessons become cases for a prompt."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from rft.memory.memory import Memory, Query
from rft.presentation import Presentation
from rft.tasks.protocol import Task
from rft.types import Attempt, Case, Example, Lesson, Reflection

# More are fetched than shown, since some repeat an answer or outgrow the budget.
_OVERFETCH = 3
_TURN_TOKENS = 16


def to_lesson(
    example: Example, reflection: Reflection, attempts: Iterable[Attempt], task: Task, run: str, round: int
) -> Lesson:
    # Without a written solution, the model's own working is a better case than a bare answer.
    own = (
        [one.response for one in attempts if one.grade.correct]
        if task.reasoning and not example.solution
        else []
    )
    return Lesson(
        lesson=reflection.lesson,
        question=task.ask(example),
        answer=example.answer,
        response=(min(own, key=len).rpartition("</think>")[2].strip() if own else task.gold(example)),
        wrong_answer=reflection.wrong_answer,
        reflection=reflection.text,
        error_type=reflection.error_type,
        run=run,
        round=round,
        sources=example.source_keys,
    )


@dataclass(frozen=True, kw_only=True)
class Recall:
    memory: Memory
    task: Task
    count_tokens: Callable[[str], int]
    max_tokens: int
    min_similarity: float

    def cases(self, examples: Sequence[Example], shown: Presentation) -> list[tuple[Case, ...]]:
        """Each problem's cases, best first. None comes from the problem itself, or from its group."""
        queries = [Query(self.task.ask(example), withhold=example.source_keys) for example in examples]
        found = self.memory.retrieve(queries, k=shown.k * _OVERFETCH, min_similarity=self.min_similarity)
        return [self._select((_case(hit.lesson, hit.similarity) for hit in hits), shown) for hits in found]

    def _select(self, candidates: Iterable[Case], shown: Presentation) -> tuple[Case, ...]:
        chosen: list[Case] = []
        answers: Counter[str] = Counter()
        room = self.max_tokens
        for case in candidates:
            if len(chosen) == shown.k:
                break
            advice = case.lesson if shown.written or not case.response else ""
            cost = self.count_tokens(f"{case.question} {case.response} {advice}") + _TURN_TOKENS
            repeats = bool(case.answer) and answers[case.answer] >= shown.per_answer
            if (case.response or advice) and cost <= room and not repeats:
                chosen.append(case)
                answers[case.answer] += 1
                room -= cost
        return tuple(chosen)


def _case(lesson: Lesson, similarity: float) -> Case:
    return Case(
        lesson_id=lesson.id,
        question=lesson.question,
        answer=lesson.answer,
        response=lesson.response or lesson.answer,
        wrong_answer=lesson.wrong_answer,
        lesson=lesson.lesson,
        similarity=round(similarity, 4),
    )
