"""Cells that hold a conversation, in any provider's spelling."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from rft.core.tools.call_logs import turn_text
from rft.core.tools.providers import Turn, openai_turns, part_text
from rft.core.tools.transcripts import spoken_turns
from rft.core.types import Message
from rft.data.parsing.cells import UnusableRowError, cell_text, structured
from rft.data.parsing.image_cells import image_sources

_CALL_ROLES = ("function_call", "tool_call")


def chat_turns(value: Any) -> list[Turn]:
    """The turns in OpenAI's form if `value` is a conversation, else none."""
    if not isinstance(items := structured(value), list):
        return []
    turns = []
    for item in items:
        if (own := openai_turns(item)) is None:
            return []
        turns += own
    # Calls alone are an answer, and no conversation.
    return [] if all(str(item.get("type")).endswith("_call") for item in items) else turns


def logged_turns(value: Any) -> list[Turn]:
    """Also of a conversation in plain text, which for other tasks than `tools` is the text to work on."""
    return chat_turns(value) or (chat_turns(spoken_turns(value)) if isinstance(value, str) else [])


def chat_messages(value: Any) -> list[Message]:
    """The text of the conversation in `value`, or nothing if it is none."""
    turns = chat_turns(value)
    if any(turn["role"] == "tool" or _calls(turn) for turn in turns):
        raise UnusableRowError("its conversation has a tool call, which only task=tools reads")
    return list(map(_plain_turn, turns))


def turn_with_calls(turn: Turn, names: Collection[str]) -> Message:
    """Raises ValueError for a listed call that is broken. One in the words is left to `vet`."""
    if turn["role"] == "tool":
        # It may return any list, even of objects that have a `type`.
        return Message(
            role="tool", content=(_text if _is_all_text(turn["content"]) else cell_text)(turn["content"])
        )
    if _calls(turn) or turn["role"] == "assistant":
        said = turn | {"content": _text(turn["content"])}
        with suppress(*[ValueError] * (not _calls(turn))):
            return Message(role="assistant", content=turn_text(said, names))
    return _plain_turn(turn)


def system_text(cell: Any) -> str:
    """Anthropic's logs give it as parts, which a CSV file spells out."""
    return _text(parts) if _is_all_text(parts := structured(cell)) else cell_text(cell)


def _text(content: Any) -> str:
    """Of a turn, whether it is text or parts."""
    if not _parts(content) and content != []:
        return cell_text(content)
    texts = [part_text(part) for part in _parts(content) if not _is_image(part)]
    if None in texts:
        raise UnusableRowError("one of its turns holds something other than text and images")
    return "\n".join(map(cell_text, texts))


def turn_images(turn: Turn) -> list[str | bytes | None]:
    """The sources of a turn's images. None is a part that only marks the place of one."""
    sources: list[str | bytes | None] = [*image_sources(turn.get("images"))]
    for part in filter(_is_image, _parts(turn["content"])):
        sources += image_sources({"image": part.get("value"), **part}) or [None]
    return sources


def _calls(turn: Turn) -> bool:
    return turn["role"] in _CALL_ROLES or bool(turn.get("tool_calls"))


def _plain_turn(turn: Turn) -> Message:
    if (role := turn["role"]) not in ("system", "user", "assistant"):
        raise UnusableRowError(f"it has a turn by {role!r}; only system, user and assistant are read")
    return Message(role=role, content=_text(turn["content"]))


def _is_all_text(content: Any) -> bool:
    return bool(_parts(content)) and all(part_text(part) is not None for part in content)


def _parts(content: Any) -> list[dict[str, Any]]:
    return content if isinstance(content, list) and all(map(_is_part, content)) else []


def _is_part(part: Any) -> bool:
    filled = [key for key, value in part.items() if value is not None] if isinstance(part, dict) else []
    return "type" in filled or filled in (["text"], ["image"])


def _is_image(part: dict[str, Any]) -> bool:
    return "image" in str(part.get("type", list(part)))
