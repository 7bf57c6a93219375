"""A server that speaks OpenAI's protocol. The `openai` library sends, waits and retries."""

import json
import logging
import math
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

_CONNECT_TIMEOUT = 15
_RETRIES_ON_SOCKET = 2
_BUSY = (408, 409, 429)
_QUOTED_CHARACTERS = 500
_BAD_KEY = re.compile(r"api.?key.{0,20}(not valid|invalid|expired)|(valid|incorrect).{0,12}api.?key", re.I)
_NO_CREDIT = re.compile(r"insufficient_quota|credit balance", re.I)
# Gemini names the wait in the body, as google.rpc.RetryInfo.
_RETRY_DELAY = re.compile(r'retryDelay\\?"\s*:\s*\\?"(\d+(?:\.\d+)?)s')


class RefusalError(ServerError):
    """The server answered with an error."""

    def __init__(self, who: str, status: int, reason: str) -> None:
        self.status = status
        self.reason = reason
        self.quote = f"{status}: {reason[:_QUOTED_CHARACTERS]}"
        super().__init__(f"{who} refused a request ({self.quote}).")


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
        self._silences, self._last_success = 0, 0.0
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
        self._client = _Client(
            base_url=url,
            api_key="named in each request",
            http_client=http,
            timeout=httpx2.Timeout(settings.timeout, connect=min(settings.timeout, _CONNECT_TIMEOUT)),
            # A child that has died does not come back.
            max_retries=min(settings.retries, _RETRIES_ON_SOCKET) if socket else settings.retries,
        )

    def models(self) -> list[dict[str, Any]]:
        return [card for reply in self.replies("models") for card in reply["data"]]

    def replies(self, route: str, body: dict[str, Any] | None = None) -> Iterator[dict[str, Any]]:
        """The one reply, or the events of a stream. A reply to a `body` has `choices`, a list of objects."""
        response = self._send(route, body, self._client.max_retries)
        if _is_stream(response):
            yield from self._events(response, renews=bool(body and body.get("stream")))
        else:
            yield response.extensions["reply"]
        self._last_success = time.monotonic()

    def command(self, route: str, body: dict[str, Any], timeout: float | None = None) -> None:
        """For what changes the server, and so is sent once."""
        self._send(route, body, None, timeout)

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
        try:
            return send(route, cast_to=httpx2.Response, options=options, stream=True)
        except openai.APIConnectionError as error:
            raise self._outage(error.__cause__ or error, retries) from None
        except openai.APIStatusError as error:
            refusal = RefusalError(self.who, status := error.status_code, self._reason(error.response.text))
            if retries is None or (status not in _BUSY and (status < 500 or status == 501)):
                raise refusal from None
            if (wait := self._client._parse_retry_after_header(error.response.headers) or 0) > 0:
                cure = f"It asks for a wait of {math.ceil(wait / 60):,} minutes. Run again then."
                raise ServerError(f"{refusal} {cure}") from None
            raise self._outage(refusal, retries) from None

    def _attempt(self, request: httpx2.Request, send: Callable[[], httpx2.Response]) -> httpx2.Response:
        """One try. All but a stream is read here, so that a reply which breaks off is tried again."""
        with ExitStack() as unless_streamed:
            deadline = unless_streamed.enter_context(closing(Deadline(request, self._others_answered)))
            try:
                with deadline.as_the_cause():
                    response = unless_streamed.enter_context(closing(send()))
                    if _is_stream(response):
                        response.extensions["deadline"] = deadline
                        unless_streamed.pop_all()
                    else:
                        self._read(response)
            except httpx2.RequestError as error:
                logging.getLogger("rft").warning("%s failed (%s).", self.who, cause := self._cause(error))
                # An address that has never answered is more likely wrong than down.
                if not (self._answered or isinstance(error, httpx2.ReadTimeout)):
                    self._silences += 1
                    if self._silences > min(self._client.max_retries, 1):
                        raise self.wrong_address(f"does not answer as it should ({cause})") from None
                raise
        self._answered |= response.is_success
        return response

    def _read(self, response: httpx2.Response) -> None:
        """Raises what no further try would mend, and leaves the library a true status and wait to go by."""
        if response.is_redirect:
            target = self._scrub(response.headers.get("Location", "").partition("?")[0])
            raise self.wrong_address(f"redirects to {target[:200]}, and rft follows no redirect")
        text = response.read().decode(errors="replace")
        # A gateway has sent its status before the model fails.
        if response.is_success and (error := _json_object(text).get("error")):
            response.status_code = _status_of(error)
        if not response.is_success:
            refusal = RefusalError(self.who, status := response.status_code, self._reason(text))
            denied = status == 401 or (status == 403 and not self._answered)
            if self._key and (denied or (status == 400 and _BAD_KEY.search(refusal.reason))):
                raise InputError(f"{self.who} denies access ({refusal.quote}). {self._key.cure}")
            if status == 402 or _NO_CREDIT.search(refusal.reason):
                raise InputError(f"{self.who} wants payment ({refusal.quote}). Add credit to the account.")
            if delay := _RETRY_DELAY.search(text):
                response.headers.setdefault("Retry-After", delay[1])
            logging.getLogger("rft").warning("%s", refusal)
        elif response.url.path.endswith(("/models", "/completions")):
            field = "data" if response.request.method == "GET" else "choices"
            response.extensions["reply"] = self._parsed(text, field, if_absent=None)

    def _events(self, response: httpx2.Response, renews: bool) -> Iterator[dict[str, Any]]:
        """Once a part is out, nobody may ask again."""
        stream = openai.Stream(cast_to=object, response=response, client=self._client)
        is_begun = False
        try:
            with stream, closing(deadline := response.extensions["deadline"]), deadline.as_the_cause():
                for event in stream:
                    yield (reply := self._parsed(json.dumps(event), "choices", if_absent=[]))
                    is_begun = True
                    if renews and _says_something(reply):
                        deadline.renew()
                if not is_begun:
                    raise httpx2.RemoteProtocolError("an empty reply")
        except (httpx2.RequestError, openai.APIConnectionError, json.JSONDecodeError) as error:
            raise self._outage(error.__cause__ or error) from None
        except openai.APIError as error:
            refusal = RefusalError(self.who, _status_of(error.body), self._reason(json.dumps(error.body)))
            raise self._outage(refusal) if is_begun else refusal from None

    def _parsed(self, text: str, field: str, if_absent: list | None) -> dict[str, Any]:
        reply = _json_object(self._scrub(text))
        items = reply.get(field) or if_absent
        if not isinstance(items, list) or not all(map(_is_item, items)):
            raise httpx2.DecodingError(f"a reply that is not OpenAI's protocol: {self._reason(text)[:100]}")
        return reply | {field: items, "usage": _counts(reply.get("usage"))}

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
        return getattr(error, "quote", None) or self._scrub(str(error)) or type(error).__name__

    def _outage(self, error: BaseException, retries: int | None = None) -> ServerError:
        tries = f" after {retries + 1} tries" if retries else ""
        return ServerError(f"{self.who} stopped answering{tries} ({self._cause(error)}). Run again to go on.")


def _is_stream(response: httpx2.Response) -> bool:
    return response.is_success and response.headers.get("Content-Type", "").startswith("text/event-stream")


def _status_of(error: object) -> int:
    code = error.get("code") if isinstance(error, dict) else None
    return code if isinstance(code, int) and 400 <= code < 600 else 502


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
