"""What the policy is shown: a problem, alone or with lessons."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rft.core.prompts import LESSONS_TEMPLATE, Prompts
from rft.core.prompts.follow_ups import earlier_questions
from rft.core.tools.calls import steps_of, tools_of
from rft.core.types import Case, Example, Lesson, Message, Tool, user_turn
from rft.tasks.protocol import HasTools, Prefaced, Task

LEVERS = ("background", "k", "per_answer", "written", "form")
"""The `memory.*` keys that set a presentation."""


@dataclass(frozen=True)
class Presentation:
    """How the memory is shown."""

    k: int = 4
    """How many cases are picked for the problem; 0 switches the memory off."""
    background: int = 0
    """How many more are shown before those. They are the same for every problem, and so encoded once."""
    form: str = "turns"
    """Cases as earlier `turns` of the chat, or as `notes` before the question."""
    written: bool = False
    """Whether a case comes with its written lesson. A lesson that has no case is always shown."""
    per_answer: int = 100
    """How many cases may have the same answer."""
    by_vote: bool = False
    """Whether cases are ranked by their answers' votes, and not by the order of their words."""

    def advice(self, case: Case) -> str:
        return case.lesson if self.written or not case.response else ""

    def __str__(self) -> str:
        extras = {
            f"{self.background} background cases": self.background,
            f"{self.per_answer} per answer": self.per_answer < self.k,
            "written lessons": self.written,
        }
        return ", ".join([f"{self.k} {self.form}", *filter(extras.get, extras)])


@dataclass(frozen=True)
class PromptBuilder:
    """Writes the policy's prompts."""

    task: Task
    prompts: Prompts

    def bare(self, example: Example) -> list[Message]:
        return self._chat(example, self._question(example))

    def with_cases(self, example: Example, cases: Sequence[Case], shown: Presentation) -> list[Message]:
        """`cases` come best first. The best is put last, since a model leans on what is nearest."""
        turns: list[Message] = []
        notes = []
        for case in reversed(cases):
            # In a note, nothing would say whose image is whose.
            as_turn = (shown.form == "turns" or bool(case.images or self.tools(example))) and bool(
                case.response
            )
            if as_turn:
                turns += [
                    *self._asking(example, case.question, case.images),
                    {"role": "assistant", "content": case.response},
                ]
            advice = shown.advice(case)
            if advice or not as_turn:
                worked = bool(case.response) and not as_turn
                notes.append({"case": case if worked else None, "advice": advice})
        question = self._question(example, cases)
        if notes:
            question = self.prompts.render(LESSONS_TEMPLATE, notes=notes, question=question)
        return self._chat(example, question, turns)

    def with_reflection(self, example: Example, masked: str) -> list[Message]:
        question = self.prompts.render(
            "retry_reflection", reflection=masked, question=self._question(example)
        )
        return self._chat(example, question)

    def _question(self, example: Example, cases: Sequence[Case] = ()) -> str:
        preface = self.task.preface(example, cases) if isinstance(self.task, Prefaced) else ""
        return f"{preface}\n\n{self.task.ask(example)}" if preface else self.task.ask(example)

    def _chat(self, example: Example, question: str, turns: Sequence[Message] = ()) -> list[Message]:
        system = [
            self.task.instruction,
            *(turn["content"] for turn in example.context if turn["role"] == "system"),
        ]
        opening = Message(role="system", content="\n\n".join(filter(None, system)))
        if tools := self.tools(example):
            opening["tools"] = tools
        return [
            *([opening] if opening["content"] or tools else []),
            *turns,
            *(turn for turn in example.context if turn["role"] != "system"),
            *self._asking(example, question, example.images),
        ]

    def tools(self, example: Example) -> list[Tool]:
        return tools_of(example.context) or (self.task.tools if isinstance(self.task, HasTools) else [])

    def _asking(self, example: Example, question: str, images: Sequence[str]) -> Iterable[Message]:
        return steps_of(question, images) if self.tools(example) else [user_turn(question, images)]


def in_full(task: Task, example: Example) -> str:
    """How the memory knows a problem: a follow-up comes after the questions that it leans on.

    With tools, a case is one turn of the user's and the calls that followed it.
    """
    earlier = [] if isinstance(task, HasTools) else earlier_questions(example)
    return "\n".join([*earlier, task.ask(example)])


def as_case(lesson: Lesson, similarity: float | None = None) -> Case:
    return Case(
        lesson_id=lesson.id,
        question=lesson.question,
        images=lesson.images,
        answer=lesson.answer,
        response=lesson.response or lesson.answer,
        lesson=lesson.lesson,
        similarity=similarity,
    )
