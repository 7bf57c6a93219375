"""Whether a model thinks before it answers, and how it marks that. Elsewhere, it is in `<think>` tags."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePath

import jinja2

THINK, END_THINK = "<think>", "</think>"

_SWITCHES = {
    "enable_thinking": (True, False),
    "thinking": (True, False),
    "reasoning_effort": ("high", "none"),
}
# A template is often shared by a family's thinking and plain members, so only the name tells them apart.
_NAMED_THINKER = re.compile(r"(?<!no)(?<!non-)(think|reason)|\b(r1|qwq|magistral)\b", re.I)


@dataclass(frozen=True)
class Marks:
    opening: str = THINK
    closing: str = END_THINK

    @classmethod
    def of(cls, template: str) -> "Marks":
        return next((marks for marks in _OTHER_MARKS if marks.closing in template), cls())

    def to_tags(self, text: str) -> str:
        return text.replace(self.opening, THINK).replace(self.closing, END_THINK)

    def from_tags(self, text: str) -> str:
        return text.replace(THINK, self.opening).replace(END_THINK, self.closing)


# Gemma 4's and Mistral's.
_OTHER_MARKS = (Marks("<|channel>thought", "<channel|>"), Marks("[THINK]", "[/THINK]"))


def thinks(name: str, marks: Marks, prompt: Callable[..., str]) -> bool:
    """`prompt` renders a question, under the template variables that it is given on top of the user's."""
    usual = prompt()
    if usual.rstrip().endswith((marks.opening, marks.closing)):
        return usual.rstrip().endswith(marks.opening)
    for switch, (on, off) in _SWITCHES.items():
        with suppress(jinja2.TemplateError):
            if prompt(**{switch: on}) != (switched_off := prompt(**{switch: off})):
                return usual != switched_off
    # An effort that cannot be none is written into the prompt.
    return "reasoning_effort" in usual or bool(_NAMED_THINKER.search(PurePath(name).name))
