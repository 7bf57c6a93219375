"""Cells that hold a conversation, in OpenAI's or ShareGPT's spelling."""

from typing import Any

from rft.core.types import Message
from rft.data.cells import UnusableRowError, cell_text, structured
from rft.data.image_cells import image_sources

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "model", "bot"), "assistant"),
}
_TOOL_ROLES = ("tool", "function", "function_call", "tool_call", "observation", "ipython")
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
        role = cell_text(turn.get("role", turn.get("from"))).lower()
        if role in _TOOL_ROLES or any(map(turn.get, _CALLS)) or any(map(_is_call, _parts(turn))):
            raise UnusableRowError("its conversation has a tool call, and rft cannot teach tool calls yet")
        if role not in _ROLES:
            raise UnusableRowError(f"it has a turn by {role!r}; only system, user and assistant are read")
        messages.append(Message(role=_ROLES[role], content=_text(turn)))
    return messages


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
