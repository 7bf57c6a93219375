"""What the built-in tasks share: an instruction, the question as it is, and the form of a gold response."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rft.core.config.task import TaskSettings
from rft.core.disk.encoding import read_text
from rft.core.generation import Generator
from rft.core.prompts import Prompts
from rft.core.types import Example, Grade

_ANSWER_BLOCK = re.compile(r"<(answer|output)>[^<]*+</\1>", re.I)
_TAG = re.compile(r"</?(?:think|thinking|reflection|answer|output)\s*+>", re.I)
_CALCULATOR_NOTE = re.compile(r"<<[^<>\n]*=[^<>\n=]*>>")
_HASH_LINE = re.compile(r"^####[^\n]*+\Z", re.M)
_LONGEST_QUOTE = 200

NO_ANSWER = Grade("unreadable", feedback="The response gives no final answer outside its thinking.")
NOT_COMMITTED = Grade("unreadable", feedback="The response denies, hedges or takes back its answer.")


@dataclass(frozen=True)
class Judge:
    model: Generator
    max_tokens: int
    thinks: bool


@dataclass(frozen=True)
class TaskSetup:
    """What a task is built from."""

    settings: TaskSettings
    examples: Sequence[Example]
    prompts: Prompts
    reasoning: bool
    grades: bool
    """If not, the task will only ask and write answers."""
    judge: Judge | None = None

    def instruction(self, **values: object) -> str:
        """The user's, or the task's template with these values."""
        if self.settings.instruction is not None:
            return self.settings.instruction
        if self.settings.instruction_file is not None:
            return read_text(Path(self.settings.instruction_file).expanduser()).strip()
        own = f"task_{self.settings.name}"
        template = own if own in self.prompts.sources else "task_custom"
        return self.prompts.render(template, reasoning=self.reasoning, **values)


@dataclass(kw_only=True)
class PromptedTask:
    """Everything of a `Task` but its grader."""

    instruction: str
    reasoning: bool

    def ask(self, example: Example) -> str:
        return example.question

    def gold(self, example: Example) -> str:
        answer = self.written_answer(example)
        if not self.reasoning:
            return answer
        return f"{worked_steps(example)}\n<answer>{answer}</answer>".strip()

    def written_answer(self, example: Example) -> str:
        """The correct answer as the model should write it."""
        return example.answer


def worked_steps(example: Example) -> str:
    """The reference solution without its data set's own markup, which the policy is not asked for."""
    steps = (example.solution or "").strip()
    for markup in (_ANSWER_BLOCK, _TAG, _CALCULATOR_NOTE, _HASH_LINE):
        steps = markup.sub("", steps)
    return steps.strip()


def place(example: Example) -> str:
    """Where to look for this example, for an error message."""
    return example.origin or f"The question {brief(example.question)!r}"


def brief(text: str) -> str:
    """`text` on one line, short enough for feedback."""
    line = " ".join(text.split())
    return line if len(line) <= _LONGEST_QUOTE else f"{line[:_LONGEST_QUOTE]}…"
