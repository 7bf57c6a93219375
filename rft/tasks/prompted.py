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
_WORD_OR_SIGN = re.compile(r"\w++|\S")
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
    """If not, the task will only ask and write answers, and a given instruction is the whole of it."""
    judge: Judge | None = None

    def instruction(self, **values: object) -> str:
        """The task's template with these values, or the user's text in place of its wording.

        What no answer can do without, such as tables or labels, follows the text unless that names it all.
        """
        text, own = users_instruction(self.settings), f"task_{self.settings.name}"
        if text is not None:
            spaced = _spaced(text)
            needed = _texts([value for name, value in values.items() if name != "dialect"])
            if not text or not self.grades or all(_spaced(one) in spaced for one in needed):
                return text
        template = own if own in self.prompts.sources else "task_custom"
        rendered = self.prompts.render(template, reasoning=self.reasoning, worded=bool(text), **values)
        return f"{text}\n\n{rendered}" if text else rendered


def reword(task: object, instruction: str) -> None:
    """For a run that goes on in the words that it began with."""
    if isinstance(task, PromptedTask):
        task.instruction = instruction


def users_instruction(settings: TaskSettings) -> str | None:
    if settings.instruction_file is None:
        return settings.instruction
    return read_text(Path(settings.instruction_file).expanduser()).strip()


def _texts(value: object) -> list[str]:
    if isinstance(value, dict):
        value = [*value.items()]
    if isinstance(value, list | tuple | set | frozenset):
        return [text for item in value for text in _texts(item)]
    return [value] if isinstance(value, str) else []


def _spaced(text: str) -> str:
    """So that only whole words are found in it."""
    return f" {' '.join(_WORD_OR_SIGN.findall(text.casefold()))} "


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
