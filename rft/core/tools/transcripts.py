"""Logs that hold as plain text what others give a structure: the turns, the list of tools, and results."""

import json
import re
from contextlib import suppress
from typing import Any

from rft.core.tools.call_logs import without_ending
from rft.core.tools.calls import RESULT_CLOSE, RESULT_OPEN
from rft.core.tools.literals import literal, outer_marks
from rft.core.tools.schemas import as_tools
from rft.core.tools.written_calls import looks_like_call
from rft.core.types import Tool

_SPEAKER = re.compile(
    r"(?:^|(?<=<\|endoftext\|>)) *(user|human|assistant|(?:function|tool)(?:[ _](?:response|result))?):"
    r"|\A(system):|<\|im_start\|>(\w+)",
    re.I | re.M,
)
_LISTING = re.compile(r"""(?:\[\s*)?\{\s*["'](?:name|type|description|function)["']""")
_SENTENCE = re.compile(r"\S.*?(?:(?<!\.)[.!?](?=\s)|$)\s*", re.M)
_RESULT = re.compile(rf"{RESULT_OPEN}\s*(.*?)\s*{RESULT_CLOSE}", re.S)


def spoken_turns(text: str) -> list[dict[str, str]]:
    """Of `USER: … ASSISTANT: …`, or of ChatML. Empty unless the text starts so."""
    marks = list(_SPEAKER.finditer(text := text.strip()))
    if not marks or marks[0].start():
        return []
    # "User:" within a turn of USER's is a part of it.
    marks = [
        mark
        for mark in marks
        if (mark[0].isupper(), bool(mark[3])) == (marks[0][0].isupper(), bool(marks[0][3]))
    ]
    turns = []
    for mark, end in zip(marks, [*(later.start() for later in marks[1:]), None], strict=True):
        role = (mark[1] or mark[2] or mark[3]).lower()
        content = without_ending(text[mark.end() : end])
        turns.append({"role": "tool" if role.startswith(("function", "tool")) else role, "content": content})
    return turns


def listed_tools(system: str) -> tuple[str, list[Tool]]:
    """A system turn without the tools that it lists, and those. Raises ValueError.

    What it says on how to write a call goes too, since the model is taught its own form.
    """
    system = system.removeprefix("SYSTEM:").lstrip()
    kept, found, position, searched = "", list[Any](), 0, 0
    while start := _LISTING.search(system, searched):
        closing = (place + 1 for place, mark in outer_marks(system, start.start()) if mark in "]}")
        searched = next(closing, len(system))
        with suppress(ValueError):
            value = literal(system[start.start() : searched])
            if all(map(_is_tool, listed := value if isinstance(value, list) else [value])):
                kept, found, position = kept + system[position : start.start()], found + listed, searched
    if not found:
        return system, []
    kept = re.sub(r"^\s*<tools>\s*</tools>|^\.\s", "", kept + system[position:], flags=re.M)
    kept = _SENTENCE.sub(lambda one: "" if looks_like_call(one[0]) or "<tools>" in one[0] else one[0], kept)
    return kept.strip(), as_tools(found)


def separate_results(text: str, calls: int) -> list[str]:
    """Hermes and ToolACE give the results of all `calls` in one turn."""
    if text.startswith(RESULT_OPEN) and not _RESULT.sub("", text).strip():
        return _RESULT.findall(text)
    with suppress(ValueError):
        listed = literal(text) if calls > 1 and text.startswith("[") else []
        if len(listed) == calls and all(isinstance(one, dict) and "results" in one for one in listed):
            return [json.dumps(one, ensure_ascii=False) for one in listed]
    return []


def _is_tool(value: Any) -> bool:
    """And not an example of a call, which has `name` and `parameters` too."""
    function = value.get("function", value) if isinstance(value, dict) else None
    if not isinstance(function, dict) or "name" not in function:
        return False
    schema = function.get("parameters", function.get("input_schema"))
    return isinstance(schema, dict) and ("description" in function or "properties" in schema)
