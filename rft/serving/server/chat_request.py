"""The body of a chat completion, as far as rft honours it, and the question that it asks."""

import base64
import binascii
import json
import re
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from rft.core.identity import digest
from rft.core.types import Message
from rft.serving.server.wire import Body, Refusal

MAX_MESSAGES = 200
MAX_CHARACTERS = 100_000
MAX_IMAGES = 32
_MAX_STOPS, _LONGEST_STOP = 16, 200
_DATA_URL = re.compile(r"data:image/[\w.+-]+;base64,", re.I)
# Many clients send these whatever they were asked for. With such a value they ask for nothing.
_NEUTRAL: dict[str, Any] = {
    "n": 1,
    **dict.fromkeys(["frequency_penalty", "presence_penalty", "top_logprobs", "min_p"], 0),
    **dict.fromkeys(["logprobs", "background"], False),
    "modalities": ["text"],
    "reasoning_effort": "none",
    "verbosity": "medium",
}
# These are about the host's books and caches, and would change no answer.
_FOR_THE_HOST = ("store", "metadata", "service_tier", "prompt_cache_", "include", "truncation")


class Tolerant(Body):
    @model_validator(mode="before")
    @classmethod
    def _without_idle_fields(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {
            name: value
            for name, value in given.items()
            if value not in (None, [], {}, _NEUTRAL.get(name))
            and (name in cls.model_fields or not name.startswith(_FOR_THE_HOST))
        }


class Part(Tolerant):
    """Clients send turns back with all that they, or some other server, have added to them."""

    model_config = ConfigDict(extra="ignore")


class _Text(Part):
    type: Literal["text"]
    text: str


class _Url(Part):
    url: str


class _Image(Part):
    type: Literal["image_url"]
    image_url: _Url


class _Turn(Part):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: list[Annotated[_Text | _Image, Field(discriminator="type")]] | str = ""
    tool_calls: list[dict[str, Any]] = Field(default_factory=list)
    tool_call_id: str = ""

    @property
    def text(self) -> str:
        if isinstance(self.content, str):
            return self.content
        return "\n".join(part.text for part in self.content if isinstance(part, _Text))

    @property
    def urls(self) -> list[str]:
        parts = [] if isinstance(self.content, str) else self.content
        return [part.image_url.url for part in parts if isinstance(part, _Image)]


class _StreamOptions(Tolerant):
    include_usage: bool = False


class _Schema(Part):
    value: dict[str, Any] = Field(default_factory=dict, alias="schema")


class _Format(Tolerant):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: _Schema = _Schema()


class _Name(Part):
    name: str


class _Chosen(Tolerant):
    type: Literal["function"]
    function: _Name


_Stops = Annotated[
    list[Annotated[str, Field(max_length=_LONGEST_STOP)]],
    Field(max_length=_MAX_STOPS),
    BeforeValidator(lambda given: [given] if isinstance(given, str) else given),
]


class ChatRequest(Tolerant):
    model: str
    messages: list[_Turn] = Field(min_length=1, max_length=MAX_MESSAGES)
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, gt=0, le=1)
    seed: int | None = None
    stop: _Stops = Field(default_factory=list)
    response_format: _Format = _Format()
    user: str = ""
    safety_identifier: str = ""
    tools: list[dict[str, Any]] = Field(default_factory=list)
    tool_choice: _Chosen | Literal["auto", "none", "required"] = "auto"
    parallel_tool_calls: bool = True
    options: list[str] = Field(default_factory=list)
    """rft's own, for multiple choice."""

    @property
    def caller(self) -> str:
        """As in `Feedback`."""
        name = self.safety_identifier or self.user
        return name and digest(name)

    def check(self, earlier: Sequence[Message]) -> None:
        """What needs no model to refuse."""
        size = sum(len(turn.text) for turn in self.messages) + sum(map(len, self.options))
        size += sum(len(turn["content"]) for turn in earlier)
        structured = (
            self.tools,
            self.response_format.json_schema.value,
            *(t.tool_calls for t in self.messages),
        )
        size += sum(len(json.dumps(one)) for one in structured if one)
        urls = [url for turn in self.messages for url in turn.urls]
        faults = {
            "The last message must be the user's, or a tool's result.": self.messages[-1].role
            not in ("user", "tool"),
            "Only a user's message can have images.": any(t.urls and t.role != "user" for t in self.messages),
            f"A request may have {MAX_IMAGES} images.": len(urls) > MAX_IMAGES,
            "rft fetches no URL and opens no path. Send each image as data:image/png;base64,...": not all(
                map(_DATA_URL.match, urls)
            ),
        }
        if fault := next(filter(faults.get, faults), None):
            raise Refusal(400, fault, param="messages")
        if len(earlier) + len(self.messages) > MAX_MESSAGES:
            raise too_long(f"A conversation may have {MAX_MESSAGES} messages.")
        if size > MAX_CHARACTERS:
            raise too_long(f"The messages have {size:,} characters, and may have {MAX_CHARACTERS:,}.")

    def turns(self, keep_image: Callable[[bytes], str], earlier: Sequence[Message]) -> list[dict[str, Any]]:
        """As `Model.answer` takes them. A system turn of its own takes the place of the `earlier` ones."""
        own = [
            {
                "role": "system" if turn.role == "developer" else turn.role,
                "content": turn.text,
                "images": [keep_image(_decoded(url)) for url in turn.urls],
                "tool_calls": turn.tool_calls,
                "tool_call_id": turn.tool_call_id,
            }
            for turn in self.messages
        ]
        is_briefed = any(turn["role"] == "system" for turn in own)
        return [*(dict(turn) for turn in earlier if not (is_briefed and turn["role"] == "system")), *own]


def too_long(reason: str) -> Refusal:
    return Refusal(400, f"{reason} Send less.", code="context_length_exceeded", param="messages")


def _decoded(url: str) -> bytes:
    try:
        return base64.b64decode(url.partition(",")[2])
    except (binascii.Error, ValueError):
        raise Refusal(400, "An image's data URL is not valid base64.", param="messages") from None
