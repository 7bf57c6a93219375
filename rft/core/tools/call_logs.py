"""Turns and replies with tool calls, as logs and clients write them, to rft's form."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any

from rft.core.tools.calls import Call, as_call, inert, with_steps, write_calls
from rft.core.tools.literals import literal
from rft.core.tools.providers import Turn, openai_turns, part_text
from rft.core.tools.written_calls import in_rfts_form, spelled_calls
from rft.core.types import Message, Tool, user_turn

NO_CALL = "None of the tools is needed for that."
"""The words to teach where the data says only that no call is right."""
_END_OF_TURN = re.compile(r"<\|(?:endoftext|im_end|eot_id|eom_id)\|>\s*\Z")


def as_reply(given: Any, names: Collection[str] = ()) -> str:
    """From an API's response, an assistant's turn, its parts or its calls, also as text.

    Plain words stay as they are. Raises ValueError for what looks like a call, of the tools with these
    `names` or of any other, and cannot be read.
    """
    if isinstance(given, str):
        text, given = without_ending(given), None
        if text.startswith(("[", "{")):
            with suppress(ValueError):
                given = literal(text)
        if given is None:
            return in_rfts_form(text, names)
    turns = [turn for item in _items(given) for turn in _turns(item)]
    # After a question comes its last reply. Without one, the first is what was asked for.
    step = -1 if any(turn["role"] == "user" for turn in turns) else 1
    own = list(takewhile(lambda turn: turn["role"] not in ("user", "tool"), turns[::step]))[::step]
    if given and not own:
        raise ValueError("it holds no reply of the assistant's")
    said = [turn_text(turn, names) for turn in own if turn["role"] != "system"]
    return "\n".join(filter(None, said)) or NO_CALL


def turn_text(turn: Turn, names: Collection[str] = ()) -> str:
    """The words and calls of one of `openai_turns`, in rft's form. Raises ValueError."""
    words, calls = _words(turn["content"]), turn["tool_calls"]
    if turn["role"] in ("function_call", "tool_call"):
        words, calls = "", calls or words
    if calls := literal(calls) if isinstance(calls, str) else calls:
        listed = calls if isinstance(calls, list) else [calls]
        return write_calls([call for one in listed for call in _calls(one)], inert(words))
    return in_rfts_form(without_ending(words), names)


def without_ending(text: str) -> str:
    """Some logs keep the token that ends a turn."""
    return _END_OF_TURN.sub("", text).strip()


def _items(given: Any) -> list[Any]:
    """Without what an API puts around the reply."""
    if not isinstance(given, Mapping):
        return given if isinstance(given, list) else [given]
    for key in ("choices", "candidates"):
        if isinstance(given.get(key), list) and given[key]:
            return _items(given[key][0])
    if openai_turns(given) is None and not given.get("name"):
        if given.keys() & {"tool_calls", "function_call"}:
            return [{**given, "role": "assistant"}]
        for key in ("message", "output", "content"):
            if isinstance(given.get(key), Mapping | list):
                return _items(given[key])
    return [given]


def _turns(item: Any) -> list[Turn]:
    """An item that is neither a turn nor a part of one can only be a call."""
    if (turns := openai_turns(item)) is not None:
        return turns
    turn = (openai_turns({"role": "assistant", "content": [item]}) or [])[0]
    is_text = isinstance(item, Mapping) and not item.get("name") and part_text(item) is not None
    if turn["content"] == [item] and not is_text:
        turn |= {"content": "", "tool_calls": [item]}
    return [turn]


def _calls(given: Any) -> list[Call]:
    return spelled_calls(given) if isinstance(given, str) else [as_call(given)]


def _words(content: Any) -> str:
    parts = content if isinstance(content, list) else ["" if content is None else content]
    texts = [part_text(part) if isinstance(part, Mapping) else part for part in parts]
    if None in texts:
        raise ValueError("it has a part that is neither text nor a call")
    return "\n".join(map(str, texts)).strip()


def in_order_of_calls(turns: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """Parallel calls' results come as they finish. rft's form has no ids, and goes by their order."""
    places, ids, latest = [], list[object](), 0
    for place, turn in enumerate(turns):
        if turn.get("role") == "tool" and turn.get("tool_call_id") in filter(None, ids):
            places.append((latest, 1 + ids.index(turn["tool_call_id"])))
        else:
            calls = turn.get("tool_calls") if isinstance(turn.get("tool_calls"), list) else []
            # Some logs give each call a turn of its own.
            ids = ids if calls and latest == place - 1 else []
            ids, latest = ids + [call.get("id") for call in calls or () if isinstance(call, Mapping)], place
            places.append((place, 0))
    return [turn for _, turn in sorted(zip(places, turns, strict=True), key=lambda pair: pair[0])]


def as_asked(turns: Sequence[Message]) -> list[Message]:
    """With the user's last turn and all that follows it as one question."""
    last = max((place for place, turn in enumerate(turns) if turn["role"] == "user"), default=None)
    if last is None:
        raise ValueError("no turn of the user's comes first")
    safe = [
        turn if turn["role"] == "assistant" else Message(**{**turn, "content": inert(turn["content"])})
        for turn in turns
    ]
    steps = [turn for turn in safe[last:] if turn["role"] != "system"]
    before = [*safe[:last], *(turn for turn in safe[last:] if turn["role"] == "system")]
    return [*before, user_turn(with_steps(steps), turns[last].get("images", ()))]


def offering(tools: Sequence[Tool]) -> list[Message]:
    """The turn that offers `tools`, if there are any."""
    return [Message(role="system", content="", tools=list(tools))] if tools else []
