"""Any OpenAI-compatible chat endpoint as a `Generator`.

Servers differ in what they take, and tell only by refusing. So a refused request is sent again without what
the refusal names, and once that has worked, no later request asks for it.
"""

import contextlib
import json
import logging
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from rft.core.config.model import ServerSettings
from rft.core.errors import InputError, ServerError, key, nearest
from rft.core.generation import Completion, Constraint, Request
from rft.core.identity import derive_seed
from rft.core.tools.calls import as_call, tools_of, write_calls
from rft.core.types import Message, images_of, user_turn
from rft.models.generation.chat import chat_turns
from rft.models.generation.remote.connection import Connection, RefusalError
from rft.models.generation.remote.parallel import in_parallel

_CONCURRENCY = 8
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
_TOO_LONG = re.compile(
    r"context.(length|size|window|limit)|max(imum)?.model.len|(prompt|input).{0,20}too long|too many tokens"
    r"|token count.{0,40}exceeds|max_new_tokens. must be <=",
    re.I,
)
_FILTERED = re.compile(r"content.(filter|policy|management)|invalid_prompt|moderation|flagged", re.I)
_SPENT_ON_THINKING = re.compile(r"output limit was reached", re.I)
_NO_SUCH_MODEL = re.compile(
    r"(model|deployment).{0,200}not.?(found|exist)|(invalid|unknown|no such|not a valid) model", re.I
)


class Endpoint:
    def __init__(self, name: str, settings: ServerSettings, section: str) -> None:
        """`name` is the model's on the server. Messages name the keys of the config's `section`."""
        self._name = name
        self._settings = settings
        self._section = section
        self._open: Connection | None = None
        self._unwanted: set[str] = set()
        self._proven: dict[bool, Request] = {}
        """A short request that the server has answered, with images and without."""

    def probe(self, images: Sequence[str] = ()) -> None:
        """Raises what any request with such images would, and learns what the server takes."""
        self._complete(_probe(images))

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, list[Completion]]]:
        # Until one has got through, all would meet the same refusals.
        alone = 0 if self._open and self._proven else min(1, len(requests))
        if alone:
            yield 0, self._complete(requests[0])
        width = self._settings.concurrency or _CONCURRENCY
        yield from in_parallel(lambda i: self._complete(requests[i]), range(alone, len(requests)), width)

    def stream(self, request: Request, write: Callable[[str], None]) -> Completion:
        """For someone who waits for this one answer, and so must hear of a refusal."""
        pieces: list[str] = []

        def pass_on(piece: str) -> None:
            pieces.append(piece)
            write(piece)

        completion = self._ask(
            replace(request, n=1), None if tools_of(request.messages) else pass_on, skips=False
        )[0]
        if completion.text and not pieces:
            write(completion.text)
        return completion

    def count_tokens(self, text: str) -> int:
        """More than most tokenizers would: the server's is not known."""
        return sum(
            math.ceil(len(piece.encode(errors="replace")) / (4 if piece.isascii() else 2))
            for piece in re.findall(r"[^\W\d_]+|\s{2,}|[^ ]", text)
        )

    def close(self) -> None:
        if self._open:
            self._open.close()
            self._open = None

    @property
    def _connection(self) -> Connection:
        self._open = self._open or Connection(self._settings, self._section)
        return self._open

    def _complete(self, request: Request) -> list[Completion]:
        if request.temperature == 0 and request.n > 1:
            return self._complete(replace(request, n=1)) * request.n
        completions = self._ask(request)
        # Many servers give one choice, whatever `n` is.
        while (done := len(completions)) < request.n:
            completions += self._ask(
                replace(request, n=request.n - done, seed=derive_seed(request.seed, done))
            )
        return completions[: request.n]

    def _ask(
        self, request: Request, write: Callable[[str], None] | None = None, *, skips: bool = True
    ) -> list[Completion]:
        """At least one completion. If it `skips`, those of a request that is refused are empty."""
        unwanted, limited = set(self._unwanted), True
        while True:
            body = self._body(request, unwanted, limited=limited, streamed=write is not None)
            try:
                completions = self._read(self._connection.replies("chat/completions", body), request, write)
            except RefusalError as refusal:
                if refusal.status == 413 or _TOO_LONG.search(refusal.reason):
                    if not limited:
                        return self._lose(request, refusal, Completion("", "overflow"))
                    # The prompt alone may fit, and then the server's own limit is the lower one.
                    limited = False
                elif _FILTERED.search(refusal.reason):
                    if not skips:
                        raise
                    return self._lose(request, refusal, Completion(""))
                elif _SPENT_ON_THINKING.search(refusal.reason):
                    return self._lose(request, refusal, Completion("", "length"))
                elif culprit := _culprit(refusal, body):
                    unwanted.add(culprit)
                elif self._proven and not skips:
                    raise
                else:
                    self._raise_unless_its_own(request, refusal)
                    return self._lose(request, refusal, Completion(""))
                continue
            # One schema that is refused says nothing of the next.
            if news := unwanted - self._unwanted - {"response_format"}:
                logging.getLogger("rft").warning("%s takes no %s.", self._name, " or ".join(sorted(news)))
                self._unwanted = self._unwanted | news
            images = images_of(request.messages)
            self._proven.setdefault(bool(images), _probe(images[:1]))
            return completions

    def _body(self, request: Request, unwanted: set[str], *, limited: bool, streamed: bool) -> dict[str, Any]:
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
        return {"model": self._name, "messages": chat_turns(messages, _LONGEST_EDGE), **wanted}

    def _read(
        self, replies: Iterable[dict[str, Any]], request: Request, write: Callable[[str], None] | None
    ) -> list[Completion]:
        """A whole reply is read as a stream of one event."""
        answers: dict[int, _Answer] = {}
        usage: dict[str, Any] = {}
        for reply in replies:
            usage = reply.get("usage") or usage
            for place, choice in enumerate(reply["choices"]):
                piece = answers.setdefault(place, _Answer()).add(choice)
                if write and piece and not place:
                    write(piece)
        if not answers or not all(answer.finish for answer in answers.values()):
            raise ServerError(f"{self._connection.who} broke off in the middle of an answer. Try again.")
        prompt = usage.get("prompt_tokens") or sum(
            self.count_tokens(one["content"]) for one in request.messages
        )
        # Some count hidden reasoning in the total alone.
        hidden = usage.get("prompt_tokens") and (usage.get("total_tokens") or 0) - prompt
        share, rest = divmod(max(usage.get("completion_tokens") or 0, hidden or 0), len(answers))
        return [
            answer.completion(
                prompt, share + (place < rest) if share + rest else self.count_tokens(answer.all)
            )
            for place, answer in answers.items()
        ]

    def _lose(self, request: Request, refusal: RefusalError, stand_in: Completion) -> list[Completion]:
        logging.getLogger("rft").warning("%s It is skipped.", refusal)
        return [stand_in] * request.n

    def _raise_unless_its_own(self, request: Request, refusal: RefusalError) -> None:
        """A refusal is this request's own if one that worked before still does."""
        sees, name = bool(images_of(request.messages)), key(f"{self._section}.name")
        if control := self._proven.get(sees):
            body = self._body(control, self._unwanted, limited=True, streamed=False)
            list(self._connection.replies("chat/completions", body))
        elif _NO_SUCH_MODEL.search(refusal.reason):
            raise InputError(f"{refusal} Check {name}={self._name}.{self._suggestion()}") from None
        elif refusal.status in (404, 405, 501) and "image" not in refusal.reason:
            raise self._connection.wrong_address(f"has no chat route ({refusal.quote})") from None
        else:
            cure = "that the model reads images" if sees else "that it is a chat model"
            raise InputError(f"{refusal} Check {name}={self._name}, and {cure}.") from None

    def _suggestion(self) -> str:
        try:
            meant = nearest(self._name, (str(model.get("id")) for model in self._connection.models()))
        except (InputError, ServerError):
            return ""
        return f" Did you mean {meant}?" if meant else ""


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


def _probe(images: Sequence[str]) -> Request:
    system: Message = {"role": "system", "content": "You keep your replies short."}
    return Request(messages=[system, user_turn("Say OK.", images)], max_tokens=16, temperature=0.7)


def _culprit(refusal: RefusalError, body: dict[str, Any]) -> str | None:
    """What to send the request without."""
    if refusal.status not in (400, 422) or _NO_SUCH_MODEL.search(refusal.reason):
        return None
    sent = [name for name in _REFUSALS if name in body or name == body["messages"][0]["role"]]
    named = (name for name in sent if re.search(_REFUSALS[name], refusal.reason, re.I))
    return next(named, "n" if "n" in body else None)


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
