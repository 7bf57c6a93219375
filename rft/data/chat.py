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
        if role not in _ROLES:
            raise UnusableRowError(f"it has a turn by {role!r}; only system, user and assistant are read")
        messages.append(Message(role=_ROLES[role], content=_text(turn)))
    return messages


def turn_images(turn: dict[str, Any]) -> list[str | bytes | None]:
    """The sources of a turn's images. None is a part that only marks the place of one."""
    sources: list[str | bytes | None] = [*image_sources(turn.get("images"))]
    for part in filter(_is_image, _parts(turn)):
        sources += image_sources({"image": None, **part}) or [None]
    return sources


def _is_turn(turn: Any) -> bool:
    return isinstance(turn, dict) and ({"role", "content"} <= turn.keys() or {"from", "value"} <= turn.keys())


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
    if any(part.get("text") is None for part in parts):
        raise UnusableRowError("one of its turns holds something other than text and images")
    return "\n".join(cell_text(part["text"]) for part in parts)
