"""Finding code in a response. Marks such as "the answer is" mean nothing here: code may contain them."""

import itertools
import re
import textwrap
from collections.abc import Callable

from rft.tasks.reading.extraction import without_thinking

_OPENING = re.compile(r"```++(?:[\w+#-]*+[ \t]*+\r?\n|sql\b)?")
_CLOSING = re.compile(r"(^[ \t]*+)?```++|\Z", re.M)
_INLINE = re.compile(r"(?<![^\s*:(])`([^`\n]++)`")
_MOST_TRIED = 20


def answer_text(response: str) -> str:
    """What is outside the thinking, and inside the last answer tags if there are any."""
    text = without_thinking(response)
    for tag in ("output", "answer"):
        before, opened, rest = text.rpartition(f"<{tag}>")
        # Inside a code block or quotes, a tag is part of the code.
        if opened and before.count("```") % 2 == 0 and not before.endswith(("'", '"')):
            text = textwrap.dedent(rest.partition(f"</{tag}>")[0]).strip()
    return text


def code_in(response: str) -> list[str]:
    """A response's code blocks, or else what it has in backticks, or else its text. Thinking is left out."""
    text = answer_text(response).strip()
    return [one for one in fenced(text) or _INLINE.findall(text) or [text] if one]


def fenced(text: str, is_whole: Callable[[str], bool] | None = None) -> list[str]:
    """The contents of each Markdown code block. One that is never closed runs to the end.

    With `is_whole`, backticks that would leave the code unfinished are taken to be a part of it.
    """
    blocks: list[str] = []
    position = 0
    while opening := _OPENING.search(text, position):
        tried = _MOST_TRIED if is_whole and len(blocks) < _MOST_TRIED else 1
        ends = [*itertools.islice(_CLOSING.finditer(text, opening.end()), tried)]
        # Those that begin a line come first, since the others may be in a comment.
        cuts = {
            end: text[opening.end() : end.start()] for end in sorted(ends, key=lambda end: end[1] is None)
        }
        whole = (end for end, code in cuts.items() if is_whole and is_whole(textwrap.dedent(code)))
        closing = next(whole, ends[0])
        blocks.append(textwrap.dedent(cuts[closing]).strip())
        position = closing.end()
    return blocks
