"""What every request must pass before its body is read: host, origin, key, size, and a free place.

A page from another site can make a browser send requests here. It cannot forge `Origin`. It can point a
name of its own at this machine, and then `Host` gives it away.
"""

import hmac
import ipaddress
from collections import Counter
from dataclasses import dataclass, field

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rft.serving.server.wire import Refusal

MAX_BODY_BYTES = 20 * 2**20
CHAT_ROUTE = "/v1/chat/completions"
_OPEN_ROUTES = ("/", "/page.css", "/page.js", "/health")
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
    only_loopback: bool = True
    """Beyond it, clients use names that rft cannot know, and the key alone keeps other sites out."""
    max_requests: int = 256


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

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        size = 0

        async def receive_within_limit() -> Message:
            nonlocal size
            message = await receive()
            _check_size(size := size + len(message.get("body", b"")))
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        # Chats have places of their own, so that a busy model keeps out neither feedback nor the page.
        is_chat = scope["path"] == CHAT_ROUTE
        try:
            self._check(scope, Headers(scope=scope))
            if self._open[is_chat] >= self._access.max_requests:
                message = f"{self._access.max_requests} requests are open already. Try again shortly."
                raise Refusal(429, message, code="rate_limit_exceeded")
        except Refusal as refusal:
            return await refusal.response(scope, receive, send_with_headers)
        self._open[is_chat] += 1
        try:
            await self._app(scope, receive_within_limit, send_with_headers)
        finally:
            self._open[is_chat] -= 1

    def _check(self, scope: Scope, headers: Headers) -> None:
        host, key = headers.get("host", ""), self._access.key
        name, _, port = host.rpartition(":")
        if self._access.only_loopback and not is_loopback(name if port.isdigit() else host):
            raise Refusal(403, "This server answers only as localhost. For another name, see its --host.")
        if "origin" in headers and headers["origin"] not in (f"http://{host}", f"https://{host}"):
            raise Refusal(403, "Pages from other sites may not use this server.")
        if key and scope["path"] not in _OPEN_ROUTES:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode(), key.encode()):
                message = "The key is missing or wrong. Send it as `Authorization: Bearer KEY`."
                raise Refusal(401, message, code="invalid_api_key")
        if scope["method"] == "POST":
            if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
                raise Refusal(415, "Send JSON, with `Content-Type: application/json`.")
            _check_size(int(headers.get("content-length", 0)))


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise Refusal(413, f"A request may have {MAX_BODY_BYTES >> 20} MB. Send less, or smaller images.")
