"""A server that speaks OpenAI's protocol. The `openai` library sends and retries; each try is judged here."""

import itertools
import json
import logging
import re
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import httpx2
import openai

from rft.core.config.model import ServerSettings
from rft.core.errors import InputError, ServerError, key
from rft.models.generation.remote.api_key import ApiKey
from rft.models.generation.remote.deadline import Deadline
from rft.models.generation.remote.parallel import pause

_LONGEST_RETRY_AFTER = 600
_CONNECT_TIMEOUT = 15
_RETRIES_ON_SOCKET = 2
_BUSY = (408, 409, 425, 429)
_QUOTED_CHARACTERS = 500
_BAD_KEY = re.compile(r"api.?key.{0,20}(not valid|invalid|expired)|(valid|incorrect).{0,12}api.?key", re.I)
_NO_CREDIT = re.compile(r"insufficient_quota|credit balance", re.I)


class RefusalError(ServerError):
    """The server answered with an error."""

    def __init__(self, who: str, status: int, reason: str) -> None:
        self.status = status
        self.reason = reason
        self.quote = f"{status}: {reason[:_QUOTED_CHARACTERS]}"
        super().__init__(f"{who} refused a request ({self.quote}).")


class _BusyError(RefusalError, httpx2.TransportError):
    """A refusal that may pass. The library tries again after any `TransportError`."""


class _Http(httpx2.Client):
    attempt: Callable[..., httpx2.Response]

    def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        return self.attempt(request, partial(super().send, request, **options))


class _Client(openai.OpenAI):
    @property
    def default_headers(self) -> dict[str, Any]:
        """Without those that the library takes from the environment, which are meant for OpenAI alone."""
        # A connection that is never idle cannot be closed under the thread that takes it (httpcore#1110).
        return {"Content-Type": "application/json", "Connection": "close"}


class Connection:
    def __init__(self, settings: ServerSettings, section: str, *, socket: str | None = None) -> None:
        """`socket` leads to a server that rft owns, which takes no key and lets requests queue."""
        self._section = section
        url = _base_url(settings.url or "http://localhost", key(f"{section}.url"))
        self.who = "vLLM" if socket else f"The server at {url}"
        self._key = None if socket else ApiKey(settings, section)
        self._answered = bool(socket)
        self._successes = self._silences = 0
        self._quiet_until = self._last_success = 0.0
        self._others_answered = (lambda: self._last_success) if socket else None
        # No keep-alive: a connection that the server is just closing would fail a request.
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=0)
        http = _Http(
            limits=limits,
            transport=httpx2.HTTPTransport(uds=socket, limits=limits) if socket else None,
            # A proxy cannot reach this machine's own servers.
            trust_env=url.host not in ("localhost", "127.0.0.1", "::1"),
            # The key and the prompts go to the address that the user named, and to no other.
            follow_redirects=False,
        )
        http.attempt = self._attempt
        timeout = httpx2.Timeout(settings.timeout, connect=min(settings.timeout, _CONNECT_TIMEOUT))
        self._client = _Client(
            base_url=url,
            api_key="named in each request",
            http_client=http,
            timeout=timeout,
            # A child that has died does not come back.
            max_retries=min(settings.retries, _RETRIES_ON_SOCKET) if socket else settings.retries,
        )

    def models(self) -> list[dict[str, Any]]:
        return [card for reply in self.replies("models") for card in reply["data"]]

    def replies(self, route: str, body: dict[str, Any] | None = None) -> Iterator[dict[str, Any]]:
        """The one reply, or the events of a stream. A reply to a `body` has `choices`, a list of objects."""
        with closing(self._send(route, body, self._client.max_retries)) as response:
            try:
                with closing(deadline := response.extensions["deadline"]), deadline.as_the_cause():
                    for reply in response.extensions["replies"]:
                        yield reply
                        if body and body.get("stream") and _says_something(reply):
                            deadline.renew()
            except (httpx2.RequestError, RefusalError) as error:
                # Once a part is out, nobody may ask again.
                raise self._outage(error, 0) from None
        self._successes += 1
        self._last_success = time.monotonic()

    def command(self, route: str, body: dict[str, Any], timeout: float | None = None) -> None:
        """For what changes the server, and so is sent once."""
        with closing(self._send(route, body, None, timeout)) as response:
            response.extensions["deadline"].close()

    def wrong_address(self, evidence: str) -> InputError:
        return InputError(
            f"{self.who} {evidence}. Check that it is running, and that {key(f'{self._section}.url')} is the "
            "base of its API, such as http://host:8000/v1."
        )

    def close(self) -> None:
        self._client.close()

    def _send(
        self, route: str, body: dict[str, Any] | None, retries: int | None, timeout: float | None = None
    ) -> httpx2.Response:
        """`retries` is None for a command."""
        # A lone surrogate, which users' JSON can hold, would crash the server's tokenizer.
        content = json.dumps(body, ensure_ascii=False).encode(errors="replace")
        send = partial(self._client.post, content=content) if body else self._client.get
        options: openai.RequestOptions = {
            "headers": {"Authorization": openai.omit, **(self._key.headers if self._key else {})},
            "max_retries": retries or 0,
            "timeout": timeout or self._client.timeout,
        }
        while True:
            successes = self._successes
            try:
                return send(route, cast_to=httpx2.Response, options=options, stream=True)
            except openai.APIConnectionError as error:
                cause = error.__cause__ or error
            if isinstance(cause, RefusalError) and retries is None:
                raise cause
            # Under a rate limit that lets others through, this request's turn will come.
            if getattr(cause, "status", None) != 429 or self._successes == successes:
                raise self._outage(cause, retries or 0)

    def _attempt(self, request: httpx2.Request, send: Callable[[], httpx2.Response]) -> httpx2.Response:
        """One try, as far as its first reply, so that whatever fails until then is tried again."""
        # One request's Retry-After holds back all the others too.
        while (quiet := self._quiet_until - time.monotonic()) > 0:
            pause(quiet)
        with ExitStack() as unless_good:
            try:
                deadline = unless_good.enter_context(closing(Deadline(request, self._others_answered)))
                with deadline.as_the_cause():
                    response = unless_good.enter_context(closing(send()))
                    response.extensions["deadline"] = deadline
                    self._check_status(response)
                    if request.url.path.endswith(("/models", "/completions")):
                        replies = self._read(response, "data" if request.method == "GET" else "choices")
                        if not (first := next(replies, None)):
                            raise httpx2.RemoteProtocolError("an empty reply")
                        response.extensions["replies"] = itertools.chain([first], replies)
            except httpx2.RequestError as error:
                logging.getLogger("rft").warning("%s failed (%s).", self.who, cause := self._cause(error))
                # An address that has never answered is more likely wrong than down.
                if not (self._answered or isinstance(error, _BusyError | httpx2.ReadTimeout)):
                    self._silences += 1
                    if self._silences > min(self._client.max_retries, 1):
                        raise self.wrong_address(f"does not answer as it should ({cause})") from None
                raise
            unless_good.pop_all()
        self._answered = True
        return response

    def _check_status(self, response: httpx2.Response) -> None:
        if response.is_redirect:
            target = self._scrub(response.headers.get("Location", "").partition("?")[0])
            raise self.wrong_address(f"redirects to {target[:200]}, and rft follows no redirect")
        if not response.is_success:
            wait = self._client._parse_retry_after_header(response.headers) or 0
            raise self._failure(response.status_code, response.read().decode(errors="replace"), wait)

    def _read(self, response: httpx2.Response, field: str) -> Iterator[dict[str, Any]]:
        streamed = response.headers.get("Content-Type", "").startswith("text/event-stream")
        events = (
            event.data for event in httpx2.EventSource(response, None) if event.data not in ("", "[DONE]")
        )
        for text in events if streamed else [response.read().decode(errors="replace")]:
            reply = _json_object(self._scrub(text))
            # A gateway, or a stream, has sent its status before the model fails.
            if error := reply.get("error"):
                code = error.get("code") if isinstance(error, dict) else None
                raise self._failure(code if isinstance(code, int) and code >= 400 else 502, text)
            items = reply.get(field) or ([] if streamed else None)
            if not isinstance(items, list) or not all(map(_is_item, items)):
                raise httpx2.DecodingError(
                    f"a reply that is not OpenAI's protocol: {self._reason(text)[:100]}"
                )
            yield reply | {field: items, "usage": _counts(reply.get("usage"))}

    def _failure(self, status: int, text: str, wait: float = 0) -> Exception:
        refusal = RefusalError(self.who, status, self._reason(text))
        forbidden = status == 403 and not self._answered
        if self._key and (status == 401 or forbidden or (status == 400 and _BAD_KEY.search(refusal.reason))):
            return InputError(f"{self.who} denies access ({refusal.quote}). {self._key.cure}")
        if status == 402 or _NO_CREDIT.search(refusal.reason):
            return InputError(f"{self.who} wants payment ({refusal.quote}). Add credit to the account.")
        if status not in _BUSY and (status < 500 or status == 501):
            return refusal
        if wait > _LONGEST_RETRY_AFTER:
            return ServerError(
                f"{self.who} asks for a wait of {wait / 60:,.0f} minutes ({refusal.quote}). Run again then."
            )
        self._quiet_until = max(self._quiet_until, time.monotonic() + wait)
        return _BusyError(self.who, status, refusal.reason)

    def _reason(self, text: str) -> str:
        reply = _json_object(text)
        error = reply.get("error") or reply
        if isinstance(error, dict) and error.get("message"):
            labels = (
                f"[{name}: {error[name]}]" for name in ("param", "code") if isinstance(error.get(name), str)
            )
            text = " ".join([str(error["message"]), *labels])
        return " ".join(self._scrub(text).split())

    def _scrub(self, text: str) -> str:
        return self._key.scrub(text) if self._key else text

    def _cause(self, error: BaseException) -> str:
        if isinstance(error, httpx2.ReadTimeout | httpx2.WriteTimeout):
            return f"no reply in time; raise {self._section}.timeout, or lower {self._section}.concurrency"
        return (
            error.quote
            if isinstance(error, RefusalError)
            else self._scrub(str(error)) or type(error).__name__
        )

    def _outage(self, error: BaseException, retries: int) -> ServerError:
        tries = f" after {retries + 1} tries" if retries else ""
        return ServerError(f"{self.who} stopped answering{tries} ({self._cause(error)}). Run again to go on.")


def _is_item(item: object) -> bool:
    return isinstance(item, dict) and all(
        isinstance(item.get(key) or {}, dict) for key in ("message", "delta")
    )


def _counts(usage: object) -> dict[str, int]:
    """Counts that cannot be read are estimated, as missing ones are."""
    given = usage if isinstance(usage, dict) else {}
    return {name: count for name, count in given.items() if isinstance(count, int) and count >= 0}


def _says_something(event: dict[str, Any]) -> bool:
    """A ping, or a piece with nothing in it, is no progress."""
    pieces = [(one, one.get("delta") or {}) for one in event["choices"]]
    written = ("content", "reasoning", "reasoning_content", "text", "token_ids")
    return any(part.get(key) for piece in pieces for part in piece for key in written)


def _base_url(given: str, name: str) -> httpx2.URL:
    try:
        url = httpx2.URL(given)
    except httpx2.InvalidURL as error:
        raise InputError(f"{name} cannot be read: {error}. Write it as http://host:8000/v1.") from None
    if (url.port or 0) >= 2**16:
        raise InputError(f"{name} names the port {url.port}, and the highest is 65535. Mend it.")
    return url.copy_with(path=(url.path.rstrip("/") or "/v1").removesuffix("/chat/completions"))


def _json_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}
