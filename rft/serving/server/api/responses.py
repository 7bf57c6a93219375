"""OpenAI's Responses API: its request as a chat's, and an answer as its items and events."""

import itertools
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import ConfigDict, Field

from rft.serving.server.chat_request import ChatRequest, Part, Tolerant
from rft.serving.server.exchange import Ending, Exchange
from rft.serving.server.wire import Refusal, parse


class _Content(Part):
    type: Literal["input_text", "output_text", "reasoning_text", "text", "input_image"]
    text: str = ""
    image_url: str = ""


class _Item(Part):
    type: Literal["message", "function_call", "function_call_output", "reasoning"] = "message"
    role: str = ""
    content: list[_Content] | str = ""
    call_id: str = ""
    name: str = ""
    arguments: str = ""
    output: list[_Content] | str = ""


class _Text(Tolerant):
    format: dict[str, Any] = Field(default_factory=lambda: {"type": "text"})


class ResponsesRequest(Tolerant):
    """The fields that it shares with a chat's request are checked as that."""

    model_config = ConfigDict(extra="allow")

    input: list[_Item] | str
    instructions: str = ""
    previous_response_id: str = ""
    max_output_tokens: int | None = Field(None, ge=1)
    text: _Text = _Text()
    tools: list[dict[str, Any]] = Field(default_factory=list)
    tool_choice: dict[str, Any] | str = "auto"
    metadata: dict[str, Any] = Field(default_factory=dict)

    def as_chat(self) -> ChatRequest:
        choice, form = self.tool_choice, self.text.format
        fields = {
            "messages": self._messages(),
            "max_tokens": self.max_output_tokens,
            "response_format": {"type": form.get("type"), "json_schema": {"schema": form.get("schema")}},
            # The others, such as a web search, are a host's own, and never called here.
            "tools": [tool for tool in self.tools if tool.get("type") == "function"],
            "tool_choice": choice
            if isinstance(choice, str)
            else {"type": choice.get("type"), "function": choice},
        }
        return parse(ChatRequest, json.dumps((self.model_extra or {}) | fields).encode())

    def _messages(self) -> list[dict[str, Any]]:
        turns: list[dict[str, Any]] = [{"role": "system", "content": self.instructions}] * bool(
            self.instructions
        )
        for item in [_Item(role="user", content=self.input)] if isinstance(self.input, str) else self.input:
            if item.type == "message":
                turns.append({"role": item.role, "content": _as_chat(item.content)})
            elif item.type == "function_call_output":
                turns.append({"role": "tool", "tool_call_id": item.call_id, "content": _as_chat(item.output)})
            elif item.type == "function_call":
                if not turns or turns[-1]["role"] != "assistant":
                    turns.append({"role": "assistant"})
                call = {"id": item.call_id, "function": {"name": item.name, "arguments": item.arguments}}
                turns[-1].setdefault("tool_calls", []).append(call)
        return turns


@dataclass
class ResponsesDialect:
    exchange: Exchange
    request: ResponsesRequest
    _numbers: Iterator[int] = field(default_factory=itertools.count)
    _is_speaking: bool = False

    def whole(self, ending: Ending) -> dict[str, Any]:
        status = "incomplete" if ending.is_cut_off else "completed"
        spoken = [self._message(status, [_text(ending.words)])] if ending.words or not ending.calls else []
        calls = [
            {"type": "function_call", "id": f"fc_{call['id']}", "call_id": call["id"], "status": status}
            | call["function"]
            for call in ending.calls
        ]
        usage = {
            "input_tokens": ending.prompt_tokens,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": ending.tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": ending.prompt_tokens + ending.tokens,
        }
        why = {"reason": "max_output_tokens"} if ending.is_cut_off else None
        return self._response(
            status, output=spoken + calls, usage=usage, incomplete_details=why, **ending.sources
        )

    def opening(self) -> Iterator[str]:
        yield self._event("created", response=self._response("in_progress"))
        yield self._event("in_progress", response=self._response("in_progress"))

    def piece(self, text: str) -> Iterator[str]:
        yield from self._begin_speaking()
        yield self._event("output_text.delta", **self._in_message, delta=text, logprobs=[])

    def closing(self, ending: Ending) -> Iterator[str]:
        response = self.whole(ending)
        for place, item in enumerate(response["output"]):
            if item["type"] == "message":
                yield from self._begin_speaking()
                yield self._event("output_text.done", **self._in_message, text=ending.words, logprobs=[])
                yield self._event("content_part.done", **self._in_message, part=_text(ending.words))
            else:
                where = {"item_id": item["id"], "output_index": place}
                begun = item | {"arguments": "", "status": "in_progress"}
                yield self._event("output_item.added", output_index=place, item=begun)
                yield self._event("function_call_arguments.delta", **where, delta=item["arguments"])
                yield self._event("function_call_arguments.done", **where, arguments=item["arguments"])
            yield self._event("output_item.done", output_index=place, item=item)
        yield self._event(response["status"], response=response)

    def failure(self, refusal: Refusal) -> Iterator[str]:
        error = {"code": "server_error", "message": str(refusal)}
        # Clients raise an error only for an event that has this field.
        yield self._event("failed", response=self._response("failed", error=error), error=error)

    @property
    def _in_message(self) -> dict[str, Any]:
        return {"item_id": f"msg_{self.exchange.token}", "output_index": 0, "content_index": 0}

    def _begin_speaking(self) -> Iterator[str]:
        if not self._is_speaking:
            self._is_speaking = True
            yield self._event("output_item.added", output_index=0, item=self._message("in_progress", []))
            yield self._event("content_part.added", **self._in_message, part=_text(""))

    def _message(self, status: str, content: list[dict[str, Any]]) -> dict[str, Any]:
        id = self._in_message["item_id"]
        return {"type": "message", "id": id, "role": "assistant", "status": status, "content": content}

    def _response(self, status: str, **fields: Any) -> dict[str, Any]:
        exchange, request = self.exchange, self.request
        return {
            "id": exchange.id,
            "object": "response",
            "created_at": exchange.created,
            "status": status,
            "output": [],
            "error": None,
            "incomplete_details": None,
            "instructions": request.instructions or None,
            "previous_response_id": request.previous_response_id or None,
            **request.model_dump(include={"max_output_tokens", "text", "tools", "tool_choice", "metadata"}),
            **exchange.chat.model_dump(include={"model", "temperature", "top_p", "parallel_tool_calls"}),
            **fields,
        }

    def _event(self, name: str, **fields: Any) -> str:
        event = {"type": f"response.{name}", "sequence_number": next(self._numbers), **fields}
        return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n"


def _as_chat(content: list[_Content] | str) -> list[dict[str, Any]] | str:
    if isinstance(content, str):
        return content
    return [
        {"type": "image_url", "image_url": {"url": part.image_url}}
        if part.type == "input_image"
        else {"type": "text", "text": part.text}
        for part in content
    ]


def _text(text: str) -> dict[str, Any]:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
