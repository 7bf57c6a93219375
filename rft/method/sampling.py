"""Sample and grade: the step that first attempts, retries and evaluation share."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, TypeVar

from rft.core.errors import InputError
from rft.core.generation import Completion, Constraint, Decoding, Generator, Request
from rft.core.identity import derive_seed
from rft.core.types import FAILURES, Aid, Attempt, Case, Example, Grade, Message
from rft.method.answering.answerer import CUT_OFF, TOO_LONG, Answerer, Draft
from rft.method.answering.objections import Objector
from rft.tasks.presentation import Presentation, PromptBuilder
from rft.tasks.protocol import SANDBOX_LACKS, Task, grade_all
from rft.tasks.short.forms import constraint_for

Tick = Callable[[], None]
"""Called once for each problem that is finished."""

_UNFINISHED = {
    "overflow": Grade("unknown", feedback=TOO_LONG),
    "length": Grade("truncated", feedback=CUT_OFF),
}
_ENOUGH_TO_JUDGE_GRADER = 4


@dataclass(frozen=True, kw_only=True)
class Draw:
    """`n` responses to one problem under one prompt."""

    example: Example
    messages: list[Message]
    n: int = 1
    aid: Aid = "none"
    lesson_ids: tuple[str, ...] = ()

    @classmethod
    def bare(cls, prompt_builder: PromptBuilder, example: Example, n: int = 1) -> "Draw":
        return cls(example=example, messages=prompt_builder.bare(example), n=n)

    @classmethod
    def with_cases(
        cls,
        prompt_builder: PromptBuilder,
        example: Example,
        cases: Sequence[Case],
        shown: Presentation,
        n: int = 1,
    ) -> "Draw":
        messages = prompt_builder.with_cases(example, cases, shown)
        ids = tuple(case.lesson_id for case in cases)
        return cls(example=example, messages=messages, n=n, aid="lesson", lesson_ids=ids)


@dataclass(frozen=True, kw_only=True)
class Sampler:
    policy: Generator
    task: Task
    max_tokens: int
    temperature: float = 0.0
    top_p: float = 1.0
    seed: int = 0
    form: Constraint | None = None
    decoding: Decoding | None = None
    """For one checked answer to each problem, as it is served. It stands in for temperature and seed."""
    objector: Objector | None = None

    def run(self, draws: Sequence[Draw], tick: Tick) -> list[Attempt]:
        """The graded attempts, in the order of `draws`."""
        requests = [self._request(draw) for draw in draws]
        if self.decoding:
            answerer = Answerer(self.task, self.objector)
            asked = [(draw.example, request) for draw, request in zip(draws, requests, strict=True)]
            return trusted(self._graded(draws, answerer.answer_all(self.policy, asked, tick)))
        last_of_problem = set({id(draw.example): index for index, draw in enumerate(draws)}.values())
        sampled: dict[int, list[Completion]] = {}
        finished: list[tuple[int, str]] = []

        def to_grade() -> Iterator[tuple[Example, str]]:
            for index, completions in self.policy.generate(requests):
                sampled[index] = completions
                for text in dict.fromkeys(one.text for one in completions if one.finish == "stop"):
                    finished.append((index, text))
                    yield draws[index].example, text
                if index in last_of_problem:
                    tick()

        grades = list(grade_all(self.task, to_grade()))
        graded = dict(zip(finished, grades, strict=True))
        return trusted(
            [
                _attempt(draws[index], one, _UNFINISHED.get(one.finish) or graded[index, one.text])
                for index in sorted(sampled)
                for one in sampled[index]
            ]
        )

    def _graded(self, draws: Sequence[Draw], drafts: Sequence[Draft]) -> list[Attempt]:
        every = [one for draft in drafts for one in (draft, draft.first) if one]
        finished = [(one.example, one.completion.text) for one in every if one.completion.finish == "stop"]
        grades = iter(list(grade_all(self.task, finished)))
        attempts = []
        for draw, draft in zip(draws, drafts, strict=True):
            grade = _UNFINISHED.get(draft.completion.finish) or next(grades)
            if grade.correct and draft.check.verdict == "failed":  # no user would get it
                grade = Grade("wrong", feedback=draft.check.feedback)
            attempts.append(
                replace(
                    _attempt(draw, draft.completion, grade),
                    aid="reflection" if draft.was_told else draw.aid,
                    check=draft.check.verdict,
                    log_likelihood=draft.log_likelihood,
                    first_correct=next(grades).correct if draft.first else None,
                    all_tokens=draft.tokens or None,
                )
            )
        return attempts

    def _request(self, draw: Draw) -> Request:
        constraint = constraint_for(self.form, draw.example, draw.messages)
        if self.decoding:
            return self.decoding.request(draw.messages, self.max_tokens, constraint)
        return Request(
            messages=draw.messages,
            n=draw.n,
            max_tokens=self.max_tokens,
            temperature=self.temperature,
            top_p=self.top_p,
            seed=derive_seed(self.seed, draw.example.id, draw.aid),
            constraint=constraint,
        )


def _attempt(draw: Draw, completion: Completion, grade: Grade) -> Attempt:
    return Attempt(
        example_id=draw.example.id,
        response=completion.text,
        grade=grade,
        aid=draw.aid,
        lesson_ids=draw.lesson_ids,
        token_ids=completion.token_ids,
        prompt_tokens=completion.prompt_tokens,
    )


def logged_attempts(example: Example, task: Task, tick: Tick) -> list[Attempt]:
    tick()
    return [
        Attempt(example_id=example.id, response=text, grade=task.grade(example, text))
        for text in example.attempts
    ]


def trusted(attempts: list[Attempt]) -> list[Attempt]:
    """Stop before a broken grader's silence is taken for results."""
    judged = [
        one.grade for one in attempts if one.grade.verdict != "truncated" and one.grade.feedback != TOO_LONG
    ]
    failed = [
        grade
        for grade in judged
        if grade.verdict == "unknown" and not grade.feedback.startswith(SANDBOX_LACKS)
    ]
    if len(judged) >= _ENOUGH_TO_JUDGE_GRADER and len(failed) > len(judged) / 2:
        raise InputError(
            f"The grader failed on {len(failed)} of {len(judged)} responses. Fix it and run again. "
            f"Its last error: {failed[-1].feedback}"
        )
    return attempts


def failures(attempts: Iterable[Attempt]) -> list[Attempt]:
    """The distinct failed attempts, the most telling first: wrong, then unreadable, then cut off."""
    failed: dict[str, Attempt] = {}
    for attempt in attempts:
        if attempt.grade.verdict in FAILURES:
            failed.setdefault(attempt.response, attempt)
    return sorted(failed.values(), key=lambda attempt: FAILURES.index(attempt.grade.verdict))


def solved(attempts: Iterable[Attempt]) -> bool:
    return any(attempt.grade.correct for attempt in attempts)


class _AboutProblem(Protocol):
    @property
    def example_id(self) -> str: ...


Record = TypeVar("Record", bound=_AboutProblem)


def by_problem(examples: Iterable[Example], records: Iterable[Record]) -> Iterator[list[Record]]:
    """Each example's records. Every stage writes in the examples' order, so files are joined as streams."""
    stream = iter(records)
    head = next(stream, None)
    for example in examples:
        own = []
        while head is not None and head.example_id == example.id:
            own.append(head)
            head = next(stream, None)
        yield own
    if head is not None:
        raise InputError(
            f"A stage's file is out of order at problem {head.example_id}. Restore it as it was."
        )
