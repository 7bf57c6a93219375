"""An answer as a chat completion."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rft.serving.server.exchange import Ending, Exchange
from rft.serving.server.wire import Refusal


@dataclass(frozen=True)
class ChatDialect:
    exchange: Exchange

    def whole(self, ending: Ending) -> dict[str, Any]:
        message: dict[str, Any] = {"role": "assistant", "refusal": ending.refusal, "content": ending.words}
        if ending.calls:
            message |= {"content": ending.words or None, "tool_calls": ending.calls}
        choice = {"index": 0, "message": message, "finish_reason": _finish(ending), "logprobs": None}
        return self._reply("chat.completion", [choice], usage=_usage(ending), **ending.sources)

    def opening(self) -> Iterator[str]:
        yield self._chunk({"role": "assistant", "content": ""})

    def piece(self, text: str) -> Iterator[str]:
        yield self._chunk({"content": text})

    def closing(self, ending: Ending) -> Iterator[str]:
        if ending.refusal:
            yield self._chunk({"refusal": ending.refusal})
        if ending.calls:
            yield self._chunk({"tool_calls": [call | {"index": n} for n, call in enumerate(ending.calls)]})
        yield self._chunk({}, _finish(ending), **ending.sources)
        if self.exchange.chat.stream_options.include_usage:
            yield _event(self._reply("chat.completion.chunk", [], usage=_usage(ending)))
        yield "data: [DONE]\n\n"

    def failure(self, refusal: Refusal) -> Iterator[str]:
        yield _event(refusal.body)

    def _chunk(self, delta: dict[str, Any], finish: str | None = None, **fields: Any) -> str:
        choice = {"index": 0, "delta": delta, "finish_reason": finish, "logprobs": None}
        return _event(self._reply("chat.completion.chunk", [choice], **fields))

    def _reply(self, kind: str, choices: list[dict[str, Any]], **fields: Any) -> dict[str, Any]:
        exchange = self.exchange
        head = {"id": exchange.id, "object": kind, "created": exchange.created, "model": exchange.chat.model}
        return head | {"choices": choices, **fields}


def _event(content: dict[str, Any]) -> str:
    return f"data: {json.dumps(content)}\n\n"


def _finish(ending: Ending) -> str:
    return "length" if ending.is_cut_off else "tool_calls" if ending.calls else "stop"


def _usage(ending: Ending) -> dict[str, int]:
    read, written = ending.prompt_tokens, ending.tokens
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
