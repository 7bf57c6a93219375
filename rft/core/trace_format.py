"""A response that checks itself: `<thinking>`, `<reflection>`, `<output>`."""

import re
from dataclasses import dataclass

from rft.core.prompts import Prompts

_PARTS = ("thinking", "reflection", "output")
_TAG = re.compile(rf"</?(?:{'|'.join(_PARTS)})>")
_TAGS_IN_ORDER = [tag for name in _PARTS for tag in (f"<{name}>", f"</{name}>")]


@dataclass(frozen=True)
class Trace:
    thinking: str
    """The first answer."""
    reflection: str
    output: str

    def __str__(self) -> str:
        return "\n".join(f"<{name}>\n{getattr(self, name)}\n</{name}>" for name in _PARTS)


def parts_of(response: str) -> Trace | None:
    """None unless the response is the three parts, once each and in order, and nothing else."""
    texts = [text.strip() for text in _TAG.split(response)]
    if _TAG.findall(response) != _TAGS_IN_ORDER or any(texts[::2]) or not all(texts[1::2]):
        return None
    return Trace(*texts[1::2])


def has_trace_tags(text: str) -> bool:
    return _TAG.search(text) is not None


def kept(right: str, prompts: Prompts) -> Trace:
    return Trace(right.strip(), prompts.render("trace_kept"), right.strip())


def as_trace(right: str, prompts: Prompts) -> str | None:
    """A correct response in the format, or None if it has only some of the tags."""
    if has_trace_tags(right):
        return right if parts_of(right) else None
    return str(kept(right, prompts))


def first_answer_span(trace: str) -> tuple[int, int]:
    return len("<thinking>\n"), trace.index("\n</thinking>")
