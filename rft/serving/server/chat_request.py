"""The body of a chat completion, as far as rft honours it, and the question that it asks."""

import base64
import binascii
import json
import re
from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from rft.serving.server.wire import Body, Refusal

MAX_MESSAGES = 200
MAX_CHARACTERS = 100_000
MAX_IMAGES = 32
_DATA_URL = re.compile(r"data:image/[\w.+-]+;base64,", re.I)
# Many clients send these whatever they were asked for. With such a value they ask for nothing.
_NEUTRAL: dict[str, Any] = {
    "n": 1,
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "logprobs": False,
    "store": False,
    "parallel_tool_calls": True,
    "response_format": {"type": "text"},
    "detail": "auto",
}


class _Tolerant(Body):
    @model_validator(mode="before")
    @classmethod
    def _without_idle_fields(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {
            name: value for name, value in given.items() if value not in (None, [], {}, _NEUTRAL.get(name))
        }


class _Text(Body):
    type: Literal["text"]
    text: str


class _Url(_Tolerant):
    url: str


class _Image(Body):
    type: Literal["image_url"]
    image_url: _Url


class _Turn(_Tolerant):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: list[Annotated[_Text | _Image, Field(discriminator="type")]] | str = ""
    tool_calls: list[dict[str, Any]] = Field(default_factory=list)
    tool_call_id: str = ""
    name: str = ""
    """Of the tool whose result this is."""

    @property
    def text(self) -> str:
        if isinstance(self.content, str):
            return self.content
        return "\n".join(part.text for part in self.content if isinstance(part, _Text))

    @property
    def urls(self) -> list[str]:
        parts = [] if isinstance(self.content, str) else self.content
        return [part.image_url.url for part in parts if isinstance(part, _Image)]


class _StreamOptions(_Tolerant):
    include_usage: bool = False


class ChatRequest(_Tolerant):
    model: str
    messages: list[_Turn] = Field(min_length=1, max_length=MAX_MESSAGES)
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, gt=0, le=1)
    seed: int | None = None
    user: str = ""
    """Names the caller to the host, and asks for nothing."""
    tools: list[dict[str, Any]] = Field(default_factory=list)
    tool_choice: Literal["auto", "none"] = "auto"
    options: list[str] = Field(default_factory=list)
    """rft's own, for multiple choice."""

    def check(self) -> None:
        """What needs no model to refuse."""
        size = sum(len(turn.text) for turn in self.messages) + sum(map(len, self.options))
        size += sum(
            len(json.dumps(one)) for one in (self.tools, *(turn.tool_calls for turn in self.messages)) if one
        )
        urls = [url for turn in self.messages for url in turn.urls]
        faults = {
            "The last message must be the user's, or a tool's result.": self.messages[-1].role
            not in ("user", "tool"),
            "Only a tool's message can have a name.": any(t.name and t.role != "tool" for t in self.messages),
            "Only a user's message can have images.": any(t.urls and t.role != "user" for t in self.messages),
            f"A request may have {MAX_IMAGES} images.": len(urls) > MAX_IMAGES,
            "rft fetches no URL and opens no path. Send each image as data:image/png;base64,...": not all(
                map(_DATA_URL.match, urls)
            ),
        }
        if fault := next(filter(faults.get, faults), None):
            raise Refusal(400, fault, param="messages")
        if size > MAX_CHARACTERS:
            raise too_long(f"The messages have {size:,} characters, and may have {MAX_CHARACTERS:,}.")

    def question(self, keep_image: Callable[[bytes], str]) -> dict[str, Any]:
        """With the arguments of `Model.answer`."""
        history: list[dict[str, Any]] = [
            {
                "role": "system" if turn.role == "developer" else turn.role,
                "content": turn.text,
                "images": [keep_image(_decoded(url)) for url in turn.urls],
                "tool_calls": turn.tool_calls,
                "tool_call_id": turn.tool_call_id,
            }
            for turn in self.messages
        ]
        last = history.pop() if history[-1]["role"] == "user" else {}
        return {
            "question": last.get("content", ""),
            "images": last.get("images"),
            "options": self.options,
            "history": history,
            "tools": self.tools,
        }


def too_long(reason: str) -> Refusal:
    return Refusal(400, f"{reason} Send less.", code="context_length_exceeded", param="messages")


def _decoded(url: str) -> bytes:
    try:
        return base64.b64decode(url.partition(",")[2])
    except (binascii.Error, ValueError):
        raise Refusal(400, "An image's data URL is not valid base64.", param="messages") from None
