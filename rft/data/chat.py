"""Cells that hold a conversation, in OpenAI's or ShareGPT's spelling."""

from typing import Any

from rft.data.cells import UnusableRowError, cell_text, structured
from rft.types import Message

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
    """The conversation in `value`, or nothing if it is none."""
    messages = []
    for turn in chat_turns(value):
        role = cell_text(turn.get("role", turn.get("from"))).lower()
        if role not in _ROLES:
            raise UnusableRowError(f"it has a turn by {role!r}; only system, user and assistant are read")
        messages.append(Message(role=_ROLES[role], content=_text(turn.get("content", turn.get("value")))))
    return messages


def shows_image(value: Any) -> bool:
    contents = (turn.get("content") for turn in chat_turns(value))
    parts = (part for content in contents if isinstance(content, list) for part in content)
    return any(isinstance(part, dict) and "image" in str(part.get("type")) for part in parts)


def _is_turn(turn: Any) -> bool:
    return isinstance(turn, dict) and ({"role", "content"} <= turn.keys() or {"from", "value"} <= turn.keys())


def _text(content: Any) -> str:
    if isinstance(content, list) and all(isinstance(part, dict) and "type" in part for part in content):
        if any(part.get("text") is None for part in content):
            raise UnusableRowError("one of its turns holds something other than text")
        return "\n".join(cell_text(part["text"]) for part in content)
    return cell_text(content)
