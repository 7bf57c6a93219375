"""Calls that a log holds as text: in some model's tags, as bare JSON, or as Python's `[name(key=value)]`."""

import json
import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from rft.core.tools.calls import CLOSE, OPEN, Call, as_call, read_calls, write_calls
from rft.core.tools.literals import literal, outer_marks, outer_parts

_TAG = r"(?:tool|function)[_▁]?calls?"
_OPENING = rf"<\|?{_TAG}\|?>|\[{_TAG}\]|<\|python_tag\|>"
_TAGGED = re.compile(rf"(?:{_OPENING})(.*?)(?:</{_TAG}>|(?={_OPENING})|\Z)", re.I | re.S)
_NAMED_APART = (
    re.compile(r"<function=([^<>]+)>\s*(\{.*?\})\s*</function>", re.S),
    re.compile(r"^Action: *(.+?)\s*^Action Input:\s*(\{(?s:.*)\})", re.M),
)
# Glaive puts quotes around the arguments, and does not escape those within.
_QUOTED_ARGUMENTS = re.compile(r"""("arguments":\s*)'(\{.*\})'(?=\s*\}\Z)""", re.S)
_FENCED = re.compile(r"(?:```\w*\s|`)?(.*?)`{0,3}", re.S)
_CALL_START = re.compile(r"```|[\[{]")

_SIGNS = re.compile(
    rf"[<\[][|\uff5c/]?(?:{_TAG}|tool_(?:use|code)|python_tag)|<function=|<invoke\s|to=functions\."
    r"""|^Action Input:|["'](?:tool_calls|function_?call|tool_input|action_input)["']\s*:"""
    # In brackets anywhere, in brackets at the start, and bare at the start.
    r"|\[[^][\n]{0,100}\S\(\s*[\w$.-]+\s*="
    r"|\A\[[^][\n]*(?:\(\s*(?:[\w$.-]+\s*=|\))|\w\([^]]*\]?\Z)"
    r"""|\A`*(?:\w*\n)?[\w.-]{2,}\((?:\s*[\w$.-]+\s*=|["'{]|[^()]*\)\s*`*\Z)""",
    re.I | re.M,
)
_NAME_KEY = re.compile(r"""[{,]\s*["']?(?:name|tool|function|(?:tool|function)_?name)["']?\s*:""", re.I)
_ARGUMENTS_KEY = re.compile(r"""[{,]\s*["']?(?:arg(?:ument)?s|param(?:eter)?s|input)["']?\s*:""")


def looks_like_call(words: str, names: Collection[str] = ()) -> bool:
    """Whether text that was read as no call seems meant as one. `names` are those of the tools on offer."""
    if _SIGNS.search(words.strip()) or (_NAME_KEY.search(words) and _ARGUMENTS_KEY.search(words)):
        return True
    named = "|".join(re.escape(name) for name in names if name in words)
    called = rf"""(?<!\w)(?:{named})(?:\(\s*(?:[\w$.-]+\s*[=:]|["'{{\[\d])|["']?\s*[:>]?\s*\{{|>)"""
    chosen = rf"""(?i:name|tool|function|action|call)["']?\s*[:=]\s*["']?(?:{named})(?:["']|\s*$)"""
    alone = rf"\A\W*(?:{named})\W*\Z"
    return bool(named and re.search(f"{called}|{chosen}|{alone}", words, re.M))


def in_rfts_form(text: str, names: Collection[str] = ()) -> str:
    """Plain words stay as they are. Raises ValueError for what looks like a call and cannot be read."""
    thought, end, said = text.rpartition("</think>")
    with suppress(ValueError):
        own_words, own_calls = read_calls(said)
        if own_calls or not looks_like_call(own_words, names):
            return text
    for pattern in _NAMED_APART:
        said = pattern.sub(lambda m: f'{OPEN}{{"name": {json.dumps(m[1])}, "args": {m[2]}}}{CLOSE}', said)
    words, calls = [], list[Call]()
    for place, piece in enumerate(_TAGGED.split(said)):
        if place % 2:
            calls += spelled_calls(piece)
        elif looks_like_call(piece, names):
            before, found = _after_words(piece.strip())
            if looks_like_call(before, names):
                raise ValueError(f"{before[:60]!r} is in no form that rft knows")
            words.append(before)
            calls += found
        else:
            words.append(piece.strip())
    return write_calls(calls, thought + end + "\n".join(filter(None, words)))


def spelled_calls(text: str) -> list[Call]:
    """From text that is one or more calls, and nothing else. Raises ValueError."""
    # Some of Hermes' rows have a backslash and an n for the line ends around a call.
    text = text.strip().removeprefix("\\n").removesuffix("\\n")
    text = _QUOTED_ARGUMENTS.sub(r"\1\2", _FENCED.fullmatch(text)[1].strip())  # type: ignore[index]
    if text.startswith("[") and text.endswith("]"):
        text = text[1:-1]
    if not (parts := outer_parts(text, ",;\n")):
        raise ValueError("it is empty")
    return [as_call(literal(part)) if part.startswith("{") else _python_call(part) for part in parts]


def _after_words(text: str) -> tuple[str, list[Call]]:
    if re.match(r"`|[\w.-]+\(", text):
        return "", spelled_calls(text)
    if not (start := _CALL_START.search(text)):
        raise ValueError(f"{text[:60]!r} is in no form that rft knows")
    return text[: start.start()].strip(), spelled_calls(text[start.start() :])


def _python_call(text: str) -> Call:
    """Not by Python's parser: ToolACE's names have spaces, and its arguments names such as `from`."""
    start = max((place for place, mark in outer_marks(text) if mark == "("), default=0)
    if not start or not text.endswith(")") or re.search(r'[="]', name := text[:start].strip()):
        raise ValueError(f"{text[:60]!r} is not written as name(argument=value)")
    arguments: dict[str, Any] = {}
    for part in outer_parts(text[start + 1 : -1], ","):
        if part.startswith("{") and not arguments:
            arguments = as_call({"name": name, "arguments": literal(part)}).arguments
        elif (named := re.fullmatch(r"""([^="']+?)\s*=(.*)""", part, re.S)) and named[1] not in arguments:
            arguments[named[1]] = literal(named[2])
        else:
            raise ValueError(f"each argument of {name} needs a name of its own")
    return Call(name, arguments)
