"""Turns as providers and frameworks log them, to OpenAI's chat form.

Known are Anthropic's, Bedrock's and Gemini's parts, the items of OpenAI's Responses, LangChain's messages and
ShareGPT's. A part that is not understood is kept, for the reader to refuse.
"""

import re
from collections.abc import Mapping
from typing import Any

Turn = dict[str, Any]

_ROLES = {"developer": "system", "human": "user"}
_ROLES |= dict.fromkeys(("gpt", "model", "bot", "ai"), "assistant")
_ROLES |= dict.fromkeys(("function", "observation", "ipython", "function_response", "tool_response"), "tool")
_LANGCHAIN_TYPES = ("system", "human", "ai", "tool", "function")
_CALLS = ("tool_use", "tool_call", "tool-call", "function_call", "functionCall", "toolUse")
_CALLS_KEY = re.compile(r"(?:tool|function)_?(?:calls?|uses?|invocations)", re.I)
_RESULTS = ("tool_result", "tool-result", "function_response", "functionResponse", "toolResult")
_THOUGHTS = ("thinking", "redacted_thinking", "reasoning", "reasoningContent", "thought")
_IDS = ("call_id", "tool_call_id", "tool_use_id", "toolUseId", "toolCallId", "id")


def openai_turns(item: Any) -> list[Turn] | None:
    """None if `item` is no turn. One may hold several, as the user's that brings two results."""
    if not isinstance(item, Mapping):
        return None
    item = _without_wrapping(item)
    kind = str(item.get("type"))
    role = _first(item, "role", "from") or (kind if kind in _LANGCHAIN_TYPES and "content" in item else None)
    if role is None:
        if kind == "function_call_output":
            return [_result(item)]
        if kind.endswith("_call"):
            return [{"role": "assistant", "content": "", "tool_calls": [_call(item)]}]
        return [] if kind == "reasoning" else None
    if not item.keys() & (
        {"content", "parts", "tool_calls", "function_call"} if "role" in item else {"value", "content"}
    ):
        return None
    role = str(role).strip().lower()
    role, content = _ROLES.get(role, role), _first(item, "content", "value", "parts")
    calls, results = list[Any](), list[Turn]()
    if isinstance(content, list) and role != "tool":
        calls = [_call(call) for part in content if (call := _of_kind(part, _CALLS))]
        results = [_result(result) for part in content if (result := _of_kind(part, _RESULTS))]
        content = [part for part in content if not _of_kind(part, (*_CALLS, *_RESULTS, *_THOUGHTS))]
    elif isinstance(content, list):
        results = [_result(result) for part in content if (result := _of_kind(part, _RESULTS))]
        content = [] if results else content
    kept = {key: item[key] for key in ("images", "weight", "tool_call_id") if key in item}
    # LangChain lists again the calls that the parts hold.
    turn = kept | {"role": role, "content": content, "tool_calls": _listed_calls(item) or calls}
    return results if results and not content and not calls else [*results, turn]


def part_text(part: Mapping[str, Any]) -> Any:
    """None for a part that is not text."""
    return _first(part, "text", "refusal", *("value", "content") * ("text" in str(part.get("type"))))


def _first(item: Mapping[str, Any], *keys: str) -> Any:
    """Arrow gives every object the keys of all, with nulls."""
    return next((item[key] for key in keys if item.get(key) is not None), None)


def _without_wrapping(item: Mapping[str, Any]) -> Mapping[str, Any]:
    inner = _first(item, "data", "kwargs")
    if not isinstance(inner, Mapping) or "content" not in inner:
        return item
    kind = item["id"][-1] if isinstance(item.get("id"), list) and item["id"] else item.get("type")
    return {**inner, "type": str(kind).lower().removesuffix("chunk").removesuffix("message")}


def _listed_calls(turn: Mapping[str, Any]) -> Any:
    """A list, or text that spells one."""
    calls: Any = next((value for key, value in turn.items() if value and _CALLS_KEY.fullmatch(str(key))), [])
    calls = [calls] if isinstance(calls, Mapping) else calls
    if isinstance(broken := turn.get("invalid_tool_calls"), list) and isinstance(calls, list):
        calls = calls + broken
    if not calls and isinstance(raw := turn.get("additional_kwargs"), Mapping):
        return _listed_calls(raw)
    return calls


def _of_kind(part: Any, kinds: tuple[str, ...]) -> Mapping[str, Any] | None:
    """A part names its kind under `type`, or by the key that holds it."""
    if not isinstance(part, Mapping):
        return None
    if part.get("type") is not None:
        return part if part["type"] in kinds else None
    inner = _first(part, *kinds)
    return inner if isinstance(inner, Mapping) else part if inner else None


def _call(call: Mapping[str, Any]) -> dict[str, Any]:
    return {**call, "id": _first(call, *_IDS)}


def _result(result: Mapping[str, Any]) -> Turn:
    content = _first(result, "content", "output", "response", "result")
    return {"role": "tool", "tool_call_id": _first(result, *_IDS), "content": content}
