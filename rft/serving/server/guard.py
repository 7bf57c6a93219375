"""What every request must pass: host, origin, key, a body that arrives whole and in time, and a free place.

A page from another site can make a browser send requests here. It cannot forge `Origin`. It can point a
name of its own at this machine, and then `Host` gives it away.
"""

import asyncio
import hmac
import ipaddress
from collections import Counter
from dataclasses import dataclass, field

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rft.serving.server.wire import Refusal

MAX_BODY_BYTES = 20 * 2**20
_BYTES_OF_ALL_UPLOADS = 25 * MAX_BODY_BYTES
# So many bytes earn an upload one more second. One that only drips runs out of time too.
_SLOWEST_UPLOAD = 4096
_ANSWERING_ROUTES = ("/v1/chat/completions", "/v1/responses", "/page/ask")
_OPEN_ROUTES = ("/", "/page.css", "/page.js", "/health")
_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-real-ip", "via")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


@dataclass(frozen=True, kw_only=True)
class Access:
    key: str | None = field(default=None, repr=False)
    page_key: str | None = field(default=None, repr=False)
    """The page shows every caller's words. Without a key of its own, it is for this machine alone."""
    only_loopback: bool = True
    """Beyond it, clients use names that rft cannot know, and the key alone keeps other sites out."""
    max_requests: int = 256
    patience: float = 10
    """Seconds for which a client may send nothing of its request, or take nothing of the reply."""


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Guard:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access
        self._open: Counter[bool] = Counter()
        self._arriving = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            async with asyncio.timeout(self._access.patience):
                await send(message)

        # Answers have places of their own, so that a busy model keeps out neither feedback nor the page.
        answers = scope["path"] in _ANSWERING_ROUTES
        try:
            self._check(scope, Headers(scope=scope))
            # A request takes its place only once it is whole, so a slow one keeps nobody out.
            unread: list[Message] = [{"type": "http.request", "body": await self._body(scope, receive)}]
            if self._open[answers] >= self._access.max_requests:
                raise _busy(f"{self._access.max_requests} requests are open already.")
        except ClientDisconnect:
            return None
        except Refusal as refusal:
            return await refusal.response(scope, receive, send_with_headers)
        self._open[answers] += 1
        try:
            await self._app(scope, receive_again, send_with_headers)
        finally:
            self._open[answers] -= 1

    async def _body(self, scope: Scope, receive: Receive) -> bytes:
        body, now, patience = bytearray(), asyncio.get_running_loop().time, self._access.patience
        deadline = now() + patience
        try:
            async with asyncio.timeout_at(deadline) as timeout:
                async for piece in Request(scope, receive).stream():
                    body += piece
                    self._arriving += len(piece)
                    _check_size(len(body))
                    # Small requests still get through.
                    if self._arriving > _BYTES_OF_ALL_UPLOADS and len(body) > MAX_BODY_BYTES // 100:
                        raise _busy("Too many large requests are arriving.")
                    timeout.reschedule(
                        deadline := min(deadline + len(piece) / _SLOWEST_UPLOAD, now() + patience)
                    )
            return bytes(body)
        except TimeoutError:
            raise Refusal(408, "The body of the request did not arrive in time. Send it again.") from None
        finally:
            self._arriving -= len(body)
            body.clear()

    def _check(self, scope: Scope, headers: Headers) -> None:
        access, host, path = self._access, headers.get("host", ""), scope["path"]
        name, _, port = host.rpartition(":")
        if access.only_loopback and not is_loopback(name if port.isdigit() else host):
            raise Refusal(403, "This server answers only as localhost. For another name, see its --host.")
        if "origin" in headers and headers["origin"] not in (f"http://{host}", f"https://{host}"):
            raise Refusal(403, "Pages from other sites may not use this server.")
        is_page = path.startswith("/page/")
        if is_page and not access.page_key and not _is_from_here(scope, headers):
            message = (
                "The page shows every caller's words. To open it from elsewhere, serve with --page-key-env."
            )
            raise Refusal(403, message)
        if (key := (is_page and access.page_key) or access.key) and path not in _OPEN_ROUTES:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode(), key.encode()):
                message = "The key is missing or wrong. Send it as `Authorization: Bearer KEY`."
                raise Refusal(401, message, code="invalid_api_key")
        if scope["method"] == "POST":
            if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
                raise Refusal(415, "Send JSON, with `Content-Type: application/json`.")
            _check_size(int(headers.get("content-length", 0)))


def _is_from_here(scope: Scope, headers: Headers) -> bool:
    address, _ = scope.get("client") or ("", 0)
    return is_loopback(address) and not any(name in headers for name in _PROXY_HEADERS)


def _busy(reason: str) -> Refusal:
    return Refusal(429, f"{reason} Try again shortly.", code="rate_limit_exceeded")


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise Refusal(413, f"A request may have {MAX_BODY_BYTES >> 20} MB. Send less, or smaller images.")
