"""Whether a model thinks before it answers, and how it marks that. Elsewhere, it is in `<think>` tags."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import jinja2

from rft.core.hub import local_file

THINK, END_THINK = "<think>", "</think>"
THINKING_TOKENS, HOSTED_THINKING_TOKENS = 8192, 16_384
"""Room for it. A hosted model may reason without showing it."""

_SWITCHES = {
    "enable_thinking": (True, False),
    "thinking": (True, False),
    "reasoning_effort": ("high", "none"),
}
# A family's thinking and plain members often share a template, so only a published name tells them apart.
_NAMED_THINKER = re.compile(r"(?<!no)(?<!non-)(think|reason)|\b(r1|qwq|magistral)\b", re.I)
# Such a name has no spaces, which tells it from a card's prose about reasoning.
_NAME_ON_CARD = re.compile(
    r"^(?:#+ +(?:model card for +)?|base_model:\s*(?:- +)?|license_link: *\S*?\.co/)"
    r"[\"']?(?:[\w.-]+/)?([\w.]+-[\w.-]+)",
    re.I | re.M,
)
_NAMES_AT_THE_TOP = 3
# Phi-4-mini-reasoning's template shows it in no other way.
_THINKERS_PROMPT = re.compile(r"reasoning_effort|Your name is Phi, an AI math expert")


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


def thinks(name: str, template: str, prompt: Callable[..., str]) -> bool:
    """`prompt` renders a question, under the template variables that it is given on top of the user's."""
    usual, marks = prompt(), Marks.of(template)
    if usual.rstrip().endswith((marks.opening, marks.closing)):
        return usual.rstrip().endswith(marks.opening)
    for switch, (on, off) in _SWITCHES.items():
        with suppress(jinja2.TemplateError):
            if prompt(**{switch: on}) != (switched_off := prompt(**{switch: off})):
                return usual != switched_off
    # An effort that cannot be none is written into the prompt, as is a request to think.
    if _THINKERS_PROMPT.search(usual) or marks.opening in usual:
        return True
    names = _published_names(name)
    if not names and marks.closing in template:  # it may think, and its files say no more
        names = [Path(name).resolve().name]
    return any(_NAMED_THINKER.search(one.replace("_", "-")) for one in names)


def _published_names(name: str) -> list[str]:
    """Of the model and of what it was made from, as its card, its config and the Hub have them."""
    card, config = (local_file(name, file) for file in ("README.md", "config.json"))
    names = (
        _NAME_ON_CARD.findall(card.read_text(encoding="utf-8", errors="replace"))[:_NAMES_AT_THE_TOP]
        if card
        else []
    )
    origin = json.loads(config.read_bytes()).get("_name_or_path") if config else None
    ids = [one for one in (origin, None if Path(name).is_dir() else name) if one]
    return names + [one.partition("/")[2] for one in ids if re.fullmatch(r"\w[\w.-]*/[\w.-]+", one)]
