"""Requests, replies and refusals as OpenAI's chat API spells them, over a connection or in a file."""

import contextlib
import json
import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from rft.core.generation import Completion, Constraint, Request
from rft.core.tools.calls import as_call, tools_of, write_calls
from rft.core.types import Message, user_turn
from rft.models.generation.chat import chat_turns

# Hosts scale larger images down themselves, or refuse their size.
_LONGEST_EDGE = 1568
# In the order in which they are given up, since one refusal may name several.
_REFUSALS = {
    "seed": r"\bseed\b",
    "stream_options": r"stream_options",
    "stream": r"\bstream(ing)?\b",
    "n": r"(?<![\w\\])n\b|\bchoices?\b|candidate",
    "top_p": r"top.?p\b",
    "temperature": r"temperature",
    "max_tokens": r"max.tokens",
    "max_completion_tokens": r"max.completion.tokens",
    "response_format": r"response.format|json.schema|structured.output",
    "system": r"\bsystem\b|\bdeveloper\b|\broles?\b",
}
TOO_LONG = re.compile(
    r"context.(length|size|window|limit)|max(imum)?.model.len|(prompt|input).{0,20}too long|too many tokens"
    r"|token count.{0,40}exceeds|max_new_tokens. must be <=",
    re.I,
)
FILTERED = re.compile(r"content.(filter|policy|management)|invalid_prompt|moderation|flagged", re.I)


def count_tokens(text: str) -> int:
    """More than most tokenizers would: the server's is not known."""
    return sum(
        math.ceil(len(piece.encode(errors="replace")) / (4 if piece.isascii() else 2))
        for piece in re.findall(r"[^\W\d_]+|\s{2,}|[^ ]", text)
    )


def request_body(
    model: str, request: Request, unwanted: set[str], *, limited: bool = True, streamed: bool = False
) -> dict[str, Any]:
    messages = _without_system(request.messages) if "system" in unwanted else request.messages
    values: dict[str, Any] = {"temperature": request.temperature, "top_p": request.top_p}
    values["seed"] = request.seed
    if limited:
        values["max_completion_tokens" if "max_tokens" in unwanted else "max_tokens"] = request.max_tokens
    if tools := tools_of(request.messages):
        values["tools"] = tools
        if request.constraint == Constraint("calls", "required"):
            values["tool_choice"] = "required"
    if request.constraint and request.constraint.kind == "json":
        schema = {"name": "answer", "schema": json.loads(request.constraint.spec)}
        values["response_format"] = {"type": "json_schema", "json_schema": schema}
    if request.n > 1:
        values["n"] = request.n
    if streamed and "stream" not in unwanted:
        values |= {"stream": True, "stream_options": {"include_usage": True}}
    wanted = {name: value for name, value in values.items() if name not in unwanted}
    return {"model": model, "messages": chat_turns(messages, _LONGEST_EDGE), **wanted}


def read_replies(
    replies: Iterable[dict[str, Any]], messages: Sequence[Message], write: Callable[[str], None] | None = None
) -> list[Completion]:
    """A whole reply is read as a stream of one event. None come of one that broke off."""
    answers: dict[int, _Answer] = {}
    usage: dict[str, Any] = {}
    for reply in replies:
        usage = reply.get("usage") or usage
        for place, choice in enumerate(reply["choices"]):
            piece = answers.setdefault(place, _Answer()).add(choice)
            if write and piece and not place:
                write(piece)
    if not answers or not all(answer.finish for answer in answers.values()):
        return []
    prompt = usage.get("prompt_tokens") or sum(count_tokens(one["content"]) for one in messages)
    # Some count hidden reasoning in the total alone.
    hidden = usage.get("prompt_tokens") and (usage.get("total_tokens") or 0) - prompt
    share, rest = divmod(max(usage.get("completion_tokens") or 0, hidden or 0), len(answers))
    return [
        answer.completion(prompt, share + (place < rest) if share + rest else count_tokens(answer.all))
        for place, answer in answers.items()
    ]


def refused_part(reason: str, body: dict[str, Any]) -> str | None:
    """The part of `body` that a refusal names."""
    sent = [name for name in _REFUSALS if name in body or name == body["messages"][0]["role"]]
    return next((name for name in sent if re.search(_REFUSALS[name], reason, re.I)), None)


class _Answer:
    """One choice, as its pieces come."""

    def __init__(self) -> None:
        self.finish: str | None = None
        self._content = self._reasoning = ""
        self._calls: dict[object, dict[str, str]] = {}

    @property
    def all(self) -> str:
        return self._reasoning + self._content

    def add(self, choice: dict[str, Any]) -> str:
        """What is new for the reader."""
        message = choice.get("message") or choice.get("delta") or {}
        piece = _text(message.get("content"))
        self._content += piece
        self._reasoning += _text(message.get("reasoning") or message.get("reasoning_content"))
        for place, part in enumerate(message.get("tool_calls") or ()):
            if isinstance(part, dict) and isinstance(function := part.get("function"), dict):
                call = self._calls.setdefault(str(part.get("index", place)), {"name": "", "arguments": ""})
                for field in call:
                    call[field] += _text(function.get(field))
        self.finish = choice.get("finish_reason") or self.finish or (None if "delta" in choice else "stop")
        return piece

    def completion(self, prompt_tokens: int, tokens: int) -> Completion:
        cut = self.finish in ("length", "max_tokens", "content_filter", "error", "abort")
        text = self._content
        with contextlib.suppress(ValueError):
            text = write_calls(list(map(as_call, self._calls.values())), text)
        if self._reasoning and not text.strip():
            # A server files all as reasoning until it sees the closing tag, which some models never write.
            text = f"<think>\n{self._reasoning}" if cut else self._reasoning
        return Completion(text, "length" if cut else "stop", (), prompt_tokens, tokens)


def _without_system(messages: list[Message]) -> list[Message]:
    first, *rest = messages
    if first["role"] != "system" or "tools" in first:
        return messages
    if not rest or rest[0]["role"] != "user":
        return [user_turn(first["content"]), *rest]
    return [{**rest[0], "content": f"{first['content']}\n\n{rest[0]['content']}"}, *rest[1:]]


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "".join(_text(part.get("text")) for part in content if isinstance(part, dict))
    return content if isinstance(content, str) else ""
