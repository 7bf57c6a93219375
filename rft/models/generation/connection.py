"""HTTP to a server that speaks OpenAI's protocol: time-outs, retries, and errors that name their cure."""

import contextlib
import json
import logging
import random
import re
import time
from collections.abc import Iterator, Sequence
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Any

import httpx

from rft.core.config.model import ServerSettings
from rft.core.errors import InputError, ServerError
from rft.core.images import data_url
from rft.core.types import Message
from rft.models.generation.api_key import ApiKey
from rft.models.generation.parallel import pause

_FIRST_BACK_OFF, _LONGEST_BACK_OFF = 1.0, 60.0
_LONGEST_RETRY_AFTER = 600
_CONNECT_TIMEOUT = 15
_BUSY = (408, 409, 425, 429)
_QUOTED_CHARACTERS = 500
_BAD_KEY = re.compile(r"api.?key.{0,20}(not valid|invalid|expired)|(valid|incorrect).{0,12}api.?key", re.I)
_NO_CREDIT = re.compile(r"insufficient_quota|credit balance", re.I)


class RefusalError(ServerError):
    """The server would answer the same to a second try."""

    def __init__(self, who: str, status: int, reason: str) -> None:
        self.status = status
        self.reason = reason
        self.quote = f"{status}: {reason[:_QUOTED_CHARACTERS]}"
        super().__init__(f"{who} refused a request ({self.quote}).")


class _PassingError(Exception):
    def __init__(self, cause: str, *, status: int | None = None, wait: float = 0) -> None:
        super().__init__(cause)
        self.status = status
        self.wait = wait


class Connection:
    def __init__(self, settings: ServerSettings, section: str, *, socket: str | None = None) -> None:
        """`socket` leads to a server that rft owns, which takes no key and as long as it needs."""
        self._answered = False
        self._section = section
        self._socket = socket
        self._url = _base_url(settings.url or "http://localhost", section)
        self.who = "vLLM" if socket else f"The server at {self._url}"
        self._key = None if socket else ApiKey(settings, section)
        self._retries = 0 if socket else settings.retries
        self._timeout = None if socket else settings.timeout
        self._successes = 0
        self._quiet_until = 0.0
        # No keep-alive: a connection that the server is just closing would fail a request.
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        self._client = httpx.Client(
            base_url=self._url,
            headers={"Content-Type": "application/json"} | (self._key.headers if self._key else {}),
            timeout=self._timeout
            and httpx.Timeout(self._timeout, connect=min(self._timeout, _CONNECT_TIMEOUT)),
            limits=limits,
            transport=httpx.HTTPTransport(uds=socket, limits=limits) if socket else None,
            # A proxy cannot reach this machine's own servers.
            trust_env=self._url.host not in ("localhost", "127.0.0.1", "::1"),
            # The key and the prompts go to the address that the user named, and to no other.
            follow_redirects=False,
        )

    def models(self) -> list[dict[str, Any]]:
        (reply,) = self._retrying("models", None, "data")
        return reply["data"]

    def replies(self, route: str, body: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """The one reply, or the events of a stream. Each has `choices`, a list of objects."""
        return self._retrying(route, body, "choices")

    def command(self, route: str, body: dict[str, Any], timeout: float | None = None) -> None:
        """For what changes the server, and so is sent once."""
        try:
            with self._exchange(route, body, timeout) as response:
                response.read()
        except _PassingError as error:
            if error.status:
                raise RefusalError(self.who, error.status, str(error)) from None
            raise self._outage(error, 0) from None

    def wrong_address(self, evidence: str) -> InputError:
        return InputError(
            f"{self.who} {evidence}. Check that it is running, and that {self._section}.url is the base of "
            "its API, such as http://host:8000/v1."
        )

    def close(self) -> None:
        self._client.close()

    def _retrying(self, route: str, body: dict[str, Any] | None, field: str) -> Iterator[dict[str, Any]]:
        failures, begun = 0, False
        while True:
            # One request's Retry-After holds back all the others too.
            while (quiet := self._quiet_until - time.monotonic()) > 0:
                pause(quiet)
            successes = self._successes
            try:
                with self._exchange(route, body) as response:
                    events = "event-stream" in response.headers.get("Content-Type", "")
                    for text in _events(response) if events else [self._whole(response)]:
                        reply = self._parse(text, field, may_lack=events)
                        begun = self._answered = True
                        yield reply
                if not begun:
                    raise _PassingError("an empty reply")
                self._successes += 1
                return
            except RefusalError as refusal:
                # Once a part is out, nobody may ask again.
                raise ServerError(str(refusal)) if begun else refusal from None
            except _PassingError as error:
                # An address that has never answered is more likely wrong than down.
                patience = self._retries if self._answered or error.status else min(self._retries, 1)
                if begun or failures >= patience or error.wait > _LONGEST_RETRY_AFTER:
                    raise self._outage(error, failures) from None
                logging.getLogger("rft").warning("%s failed (%s). Trying again.", self.who, error)
                self._quiet_until = max(self._quiet_until, time.monotonic() + error.wait)
                pause(
                    min(_FIRST_BACK_OFF * 2 ** min(failures, 16), _LONGEST_BACK_OFF) * random.uniform(0.5, 1)
                )
                # Under a rate limit that lets others through, this request's turn will come.
                failures += error.status != 429 or self._successes == successes

    @contextlib.contextmanager
    def _exchange(
        self, route: str, body: dict[str, Any] | None, timeout: float | None = None
    ) -> Iterator[httpx.Response]:
        # A lone surrogate, which users' JSON can hold, would crash the server's tokenizer.
        content = json.dumps(body, ensure_ascii=False).encode(errors="replace") if body else None
        method, limit = "POST" if body else "GET", timeout or self._client.timeout
        try:
            with self._client.stream(method, route, content=content, timeout=limit) as response:
                if response.is_redirect:
                    target = self._scrub(response.headers.get("Location", "").partition("?")[0])
                    raise self.wrong_address(f"redirects to {target[:200]}, and rft follows no redirect")
                if not response.is_success:
                    text = response.read().decode(errors="replace")
                    raise self._failure(response.status_code, text, _retry_after(response.headers))
                yield response
        except (httpx.ReadTimeout, httpx.WriteTimeout):
            raise self._too_slow() from None
        except httpx.RequestError as error:
            raise _PassingError(self._scrub(str(error)) or type(error).__name__) from None

    def _whole(self, response: httpx.Response) -> str:
        start, content = time.monotonic(), b""
        for chunk in response.iter_bytes():
            content += chunk
            # Some hosts send blank lines while they work, which would put off httpx's time-out for ever.
            if self._timeout and time.monotonic() - start > self._timeout and not content.strip():
                raise self._too_slow()
        return content.decode(errors="replace")

    def _parse(self, text: str, field: str, *, may_lack: bool) -> dict[str, Any]:
        reply = _json_object(self._scrub(text))
        # A gateway, or a stream, has sent its status before the model fails.
        if error := reply.get("error"):
            code = error.get("code") if isinstance(error, dict) else None
            raise self._failure(code if isinstance(code, int) and code >= 400 else 502, text, 0)
        items = reply.get(field) or ([] if may_lack else None)
        if not isinstance(items, list) or not all(isinstance(one, dict) for one in items):
            raise _PassingError(f"a reply that is not OpenAI's protocol: {self._reason(text)[:100]}")
        return reply | {field: items}

    def _failure(self, status: int, text: str, wait: float) -> Exception:
        refusal = RefusalError(self.who, status, self._reason(text))
        forbidden = status == 403 and not self._answered
        if self._key and (status == 401 or forbidden or (status == 400 and _BAD_KEY.search(refusal.reason))):
            return InputError(f"{self.who} denies access ({refusal.quote}). {self._key.cure}")
        if status == 402 or _NO_CREDIT.search(refusal.reason):
            return InputError(f"{self.who} wants payment ({refusal.quote}). Add credit to the account.")
        if status in _BUSY or (status >= 500 and status != 501):
            return _PassingError(refusal.quote, status=status, wait=wait)
        return refusal

    def _reason(self, text: str) -> str:
        reply = _json_object(text)
        error = reply.get("error") or reply
        if isinstance(error, dict) and error.get("message"):
            labels = (
                f"[{key}: {error[key]}]" for key in ("param", "code") if isinstance(error.get(key), str)
            )
            text = " ".join([str(error["message"]), *labels])
        return " ".join(self._scrub(text).split())

    def _scrub(self, text: str) -> str:
        return self._key.scrub(text) if self._key else text

    def _too_slow(self) -> _PassingError:
        cure = f"raise {self._section}.timeout, or lower {self._section}.concurrency"
        return _PassingError(f"no reply in time; {cure}", status=408)

    def _outage(self, error: _PassingError, retries: int) -> Exception:
        if error.wait > _LONGEST_RETRY_AFTER:
            return ServerError(
                f"{self.who} asks for a wait of {error.wait / 60:,.0f} minutes ({error}). Run again then."
            )
        if not (self._answered or error.status or self._socket):
            return self.wrong_address(f"does not answer as it should ({error})")
        tries = f" after {retries + 1} tries" if retries else ""
        return ServerError(f"{self.who} stopped answering{tries} ({error}). Run again to go on.")


def chat_turns(messages: Sequence[Message], longest_edge: int | None = None) -> list[dict[str, Any]]:
    """`messages` as the chat route takes them. Images that may be scaled may also stay JPEG."""

    def picture(path: str) -> dict[str, Any]:
        kind = "JPEG" if longest_edge and path.lower().endswith((".jpg", ".jpeg")) else "PNG"
        return {"type": "image_url", "image_url": {"url": data_url(path, longest_edge, kind)}}

    return [
        {
            "role": turn["role"],
            "content": [*map(picture, turn["images"]), {"type": "text", "text": turn["content"]}]
            if turn.get("images")
            else turn["content"],
        }
        for turn in messages
    ]


def _base_url(given: str, section: str) -> httpx.URL:
    try:
        url = httpx.URL(given)
    except httpx.InvalidURL as error:
        raise InputError(f"{section}.url cannot be read: {error}. Write it as http://host:8000/v1.") from None
    if (url.port or 0) >= 2**16:
        raise InputError(f"{section}.url names the port {url.port}, and the highest is 65535. Mend it.")
    return url.copy_with(path=(url.path.rstrip("/") or "/v1").removesuffix("/chat/completions"))


def _events(response: httpx.Response) -> Iterator[str]:
    """httpx's own lines also end at U+2028, which JSON may hold."""
    rest = b""
    for chunk in response.iter_bytes():
        *lines, rest = (rest + chunk).split(b"\n")
        data = (line[5:].strip() for line in lines if line.startswith(b"data:"))
        yield from (one.decode(errors="replace") for one in data if one not in (b"", b"[DONE]"))


def _json_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def _retry_after(headers: httpx.Headers) -> float:
    """In seconds. A date counts from the server's own clock, if it tells that."""

    def moment(text: str) -> float:
        parsed = parsedate_to_datetime(text)
        return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()

    value = headers.get("Retry-After", "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]*)?", value):
        return float(value)
    try:
        return max(0, moment(value) - (moment(headers["Date"]) if "Date" in headers else time.time()))
    except (ValueError, OverflowError):
        return 0
