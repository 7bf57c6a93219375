"""A reference answer, parted into the final answer and the working that leads to it."""

import re

from rft.data.parsing.cells import structured

_CALCULATOR_NOTE = re.compile(r"<<[^<>\n=]*=[^<>\n]*>>")
_THINKING_TAG = re.compile(r"</?think(?:ing)?>")


def part_answer(text: str) -> tuple[str, str | None]:
    """The final answer in `text` and the working, if any. Text with no marked answer is all answer."""
    if not isinstance(structured(text), str):  # a mark inside a JSON answer is part of the answer
        return text, None
    if marked := _marked(text):
        return marked[0], _tidy(marked[1])
    *thinking, said = re.split(r"</think(?:ing)?>", text)
    if thinking and said.strip():
        answer, rest = part_answer(said.strip())
        return answer, _tidy("\n".join([*thinking, rest or ""]))
    if boxed := _last_boxed(text):
        is_bare = text.replace(f"\\boxed{{{boxed}}}", "").strip("$\\[](). \n") == ""
        return boxed.strip(), None if is_bare else text
    return text, None


def working(solution: str) -> str | None:
    """A reference solution without the marks of its data set: the task adds those that it asks for."""
    marked = _marked(solution)
    return _tidy(marked[1] if marked else solution)


def _marked(text: str) -> tuple[str, str] | None:
    """The answer in `<answer>` tags or after a closing `####`, and the text without it."""
    before, opened, rest = text.rpartition("<answer>")
    answer, closed, after = rest.partition("</answer>")
    if opened and closed:
        return answer.strip(), before + after
    before, mark, answer = text.rpartition("####")
    if mark and answer.strip() and "\n" not in answer.strip() and not before[-1:].strip():
        return answer.strip(), before
    return None


def _last_boxed(text: str) -> str | None:
    _, mark, rest = text.rpartition("\\boxed{")
    depth = 1
    for brace in re.finditer(r"\\.|[{}]", rest if mark else ""):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return rest[: brace.start()]
    return None


def _tidy(text: str) -> str | None:
    return _THINKING_TAG.sub("", _CALCULATOR_NOTE.sub("", text)).strip() or None
