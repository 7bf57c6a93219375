"""Finding code in a response. Marks such as "the answer is" mean nothing here: code may contain them."""

import re
import textwrap

from rft.tasks.reading.extraction import without_thinking

_FENCE = re.compile(r"```++(?:[\w+#-]*+[ \t]*+\r?\n|sql\b)?(.*?)(?:```|\Z)", re.S)


def answer_text(response: str) -> str:
    """What is outside the thinking, and inside the last answer tags if there are any."""
    text = without_thinking(response)
    for tag in ("output", "answer"):
        before, opened, rest = text.rpartition(f"<{tag}>")
        # Inside a code block or quotes, a tag is part of the code.
        if opened and before.count("```") % 2 == 0 and not before.endswith(("'", '"')):
            text = textwrap.dedent(rest.partition(f"</{tag}>")[0]).strip()
    return text


def fenced(text: str) -> list[str]:
    """The contents of each Markdown code block. One that is never closed runs to the end."""
    return [textwrap.dedent(block).strip() for block in _FENCE.findall(text)]
