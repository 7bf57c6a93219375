"""Any OpenAI-compatible chat endpoint as a `Generator`.

Servers differ in what they take, and tell only by refusing. So a refused request is sent again without what
the refusal names, and once that has worked, no later request asks for it.
"""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from rft.core.config.model import ServerSettings
from rft.core.errors import InputError, ServerError, key, nearest
from rft.core.generation import Completion, Request
from rft.core.identity import derive_seed
from rft.core.tools.calls import tools_of
from rft.core.types import Message, images_of, user_turn
from rft.models.generation.remote.connection import Connection, RefusalError
from rft.models.generation.remote.parallel import in_parallel
from rft.models.generation.remote.wire import (
    FILTERED,
    TOO_LONG,
    count_tokens,
    read_replies,
    refused_part,
    request_body,
)

_CONCURRENCY = 8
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
        self.count_tokens = count_tokens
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
            body = request_body(self._name, request, unwanted, limited=limited, streamed=write is not None)
            try:
                completions = self._read(self._connection.replies("chat/completions", body), request, write)
            except RefusalError as refusal:
                if refusal.status == 413 or TOO_LONG.search(refusal.reason):
                    if not limited:
                        return self._lose(request, refusal, Completion("", "overflow"))
                    # The prompt alone may fit, and then the server's own limit is the lower one.
                    limited = False
                elif FILTERED.search(refusal.reason):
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

    def _read(
        self, replies: Iterable[dict[str, Any]], request: Request, write: Callable[[str], None] | None
    ) -> list[Completion]:
        if completions := read_replies(replies, request.messages, write):
            return completions
        raise ServerError(f"{self._connection.who} broke off in the middle of an answer. Try again.")

    def _lose(self, request: Request, refusal: RefusalError, stand_in: Completion) -> list[Completion]:
        logging.getLogger("rft").warning("%s It is skipped.", refusal)
        return [stand_in] * request.n

    def _raise_unless_its_own(self, request: Request, refusal: RefusalError) -> None:
        """A refusal is this request's own if one that worked before still does."""
        sees, name = bool(images_of(request.messages)), key(f"{self._section}.name")
        if control := self._proven.get(sees):
            body = request_body(self._name, control, self._unwanted)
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


def _probe(images: Sequence[str]) -> Request:
    system: Message = {"role": "system", "content": "You keep your replies short."}
    return Request(messages=[system, user_turn("Say OK.", images)], max_tokens=16, temperature=0.7)


def _culprit(refusal: RefusalError, body: dict[str, Any]) -> str | None:
    """What to send the request without."""
    if refusal.status not in (400, 422) or _NO_SUCH_MODEL.search(refusal.reason):
        return None
    return refused_part(refusal.reason, body) or ("n" if "n" in body else None)
