"""Cells that hold a conversation, in OpenAI's or ShareGPT's spelling."""

import json
from typing import Any

from rft.core.tools.call_logs import as_reply
from rft.core.types import Message
from rft.data.parsing.cells import UnusableRowError, cell_text, structured
from rft.data.parsing.image_cells import image_sources

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "model", "bot"), "assistant"),
}
_CALL_ROLES = ("function_call", "tool_call")
_RESULT_ROLES = ("tool", "function", "observation", "ipython", "function_response")
_CALLS = ("tool_calls", "function_call")


def chat_turns(value: Any) -> list[dict[str, Any]]:
    """The turns as written if `value` is a conversation, else none."""
    turns = structured(value)
    if isinstance(turns, list) and all(map(_is_turn, turns)):
        return turns
    return []


def chat_messages(value: Any) -> list[Message]:
    """The text of the conversation in `value`, or nothing if it is none."""
    messages = []
    for turn in chat_turns(value):
        role = _role(turn)
        if (
            role in (*_CALL_ROLES, *_RESULT_ROLES)
            or any(map(turn.get, _CALLS))
            or any(map(_is_call, _parts(turn)))
        ):
            raise UnusableRowError("its conversation has a tool call, which only task=tools reads")
        messages.append(_plain_turn(turn))
    return messages


def turn_with_calls(turn: dict[str, Any]) -> Message:
    """Raises ValueError for a call that is broken."""
    if _role(turn) in _RESULT_ROLES:
        return Message(role="tool", content=_text(turn))
    if _role(turn) in _CALL_ROLES:
        return Message(role="assistant", content=as_reply(json.loads(_text(turn))))
    if any(map(turn.get, _CALLS)):
        return Message(role="assistant", content=as_reply(turn | {"content": _text(turn)}))
    return _plain_turn(turn)


def _role(turn: dict[str, Any]) -> str:
    return cell_text(turn.get("role", turn.get("from"))).lower()


def _plain_turn(turn: dict[str, Any]) -> Message:
    if (role := _role(turn)) not in _ROLES:
        raise UnusableRowError(f"it has a turn by {role!r}; only system, user and assistant are read")
    return Message(role=_ROLES[role], content=_text(turn))


def turn_images(turn: dict[str, Any]) -> list[str | bytes | None]:
    """The sources of a turn's images. None is a part that only marks the place of one."""
    sources: list[str | bytes | None] = [*image_sources(turn.get("images"))]
    for part in filter(_is_image, _parts(turn)):
        sources += image_sources({"image": part.get("value"), **part}) or [None]
    return sources


def _is_turn(turn: Any) -> bool:
    keys = turn.keys() if isinstance(turn, dict) else set()
    return ("role" in keys and bool(keys & {"content", *_CALLS})) or {"from", "value"} <= keys


def _content(turn: dict[str, Any]) -> Any:
    return turn.get("content", turn.get("value"))


def _parts(turn: dict[str, Any]) -> list[dict[str, Any]]:
    content = _content(turn)
    return content if isinstance(content, list) and all(map(_is_part, content)) else []


def _is_part(part: Any) -> bool:
    return isinstance(part, dict) and ("type" in part or list(part) in (["text"], ["image"]))


def _is_image(part: dict[str, Any]) -> bool:
    return "image" in str(part.get("type", list(part)))


def _text(turn: dict[str, Any]) -> str:
    if not _parts(turn) and _content(turn) != []:
        return cell_text(_content(turn))
    parts = [part for part in _parts(turn) if not _is_image(part)]
    texts = [_part_text(part) for part in parts]
    if None in texts:
        raise UnusableRowError("one of its turns holds something other than text and images")
    return "\n".join(map(cell_text, texts))


def _part_text(part: dict[str, Any]) -> Any:
    keys = ("text", "value", "content") if "text" in str(part.get("type")) else ("text",)
    return next((part[key] for key in keys if part.get(key) is not None), None)


def _is_call(part: dict[str, Any]) -> bool:
    return str(part.get("type")).startswith(("tool", "function"))
