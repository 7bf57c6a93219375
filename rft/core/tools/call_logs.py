"""Turns and replies with tool calls, as logs and clients write them, to rft's form."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from rft.core.tools.calls import as_call, inert, with_steps, write_calls
from rft.core.types import Message, Tool, user_turn

NO_CALL = "None of the tools is needed for that."
"""The words to teach where the data says only that no call is right."""


def as_reply(given: Any) -> str:
    """From an assistant's turn, a call or a list of calls, also as JSON. Other text stays as it is.

    Raises ValueError for a call that is broken.
    """
    if isinstance(given, str):
        with suppress(ValueError, RecursionError):
            if isinstance(value := json.loads(given), list | dict):
                return as_reply(value)
        return given
    if isinstance(given, list):
        return write_calls(list(map(as_call, given))) or NO_CALL
    if not isinstance(given, Mapping) or not given.keys() & {"role", "tool_calls", "function_call"}:
        return write_calls([as_call(given)])
    calls = given.get("tool_calls") or list(filter(None, [given.get("function_call")]))
    calls = json.loads(calls) if isinstance(calls, str) else calls
    return write_calls(list(map(as_call, calls)), inert(str(given.get("content") or "").strip())) or NO_CALL


def in_order_of_calls(turns: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """Parallel calls' results come as they finish. rft's form has no ids, and goes by their order."""
    places, ids, latest = [], list[object](), 0
    for place, turn in enumerate(turns):
        if turn.get("role") == "tool" and turn.get("tool_call_id") in ids:
            places.append((latest, 1 + ids.index(turn["tool_call_id"])))
        else:
            calls = turn.get("tool_calls") if isinstance(turn.get("tool_calls"), list) else []
            ids, latest = [call.get("id") for call in calls or () if isinstance(call, Mapping)], place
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
