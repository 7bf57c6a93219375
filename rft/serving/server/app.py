"""The routes behind their guard, and uvicorn around them."""

import asyncio
from typing import Any

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from uvicorn.protocols.http.h11_impl import H11Protocol

from rft.core.errors import InputError, ServerError
from rft.serving.server.api.routes import api_routes
from rft.serving.server.guard import Access, Guard
from rft.serving.server.page.routes import page_routes
from rft.serving.server.service import Service
from rft.serving.server.wire import Json, Refusal

GRACE_SECONDS = 20


def make_server(service: Service, access: Access, *, logs: bool) -> uvicorn.Server:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.include_router(api_routes(service))
    app.include_router(page_routes(service))

    @app.get("/health")
    async def health() -> Response:
        return Json({"status": "ok"})

    # Starlette raises an `Exception` again after its reply, and uvicorn then prints it.
    for kind in (
        Refusal,
        InputError,
        ServerError,
        RequestValidationError,
        HTTPException,
        Exception,
    ):
        app.add_exception_handler(kind, _refuse)
    config = uvicorn.Config(
        Guard(app, access),
        http=_impatient(access.patience),
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        access_log=logs,
        log_level="info" if logs else "warning",
        timeout_graceful_shutdown=GRACE_SECONDS,
    )
    return uvicorn.Server(config)


def _impatient(seconds: float) -> type[asyncio.Protocol]:
    """uvicorn waits for ever for a request's headers, and for the rest of a body that was refused."""

    class Impatient(H11Protocol):
        _waiting: asyncio.TimerHandle

        def connection_made(self, transport: Any) -> None:
            super().connection_made(transport)
            self._waiting = self.loop.call_later(seconds, self._give_up, None)

        def on_response_complete(self) -> None:
            self._waiting.cancel()
            self._waiting = self.loop.call_later(seconds, self._give_up, self.cycle)
            super().on_response_complete()

        def connection_lost(self, exc: Exception | None) -> None:
            self._waiting.cancel()
            super().connection_lost(exc)

        def _give_up(self, last_request: object) -> None:
            if self.cycle is last_request:
                self.transport.close()

    return Impatient


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        error = Refusal(400, f"The query cannot be read: {error.errors()[0]['msg']}.")
    elif isinstance(error, HTTPException):
        error = Refusal(error.status_code, f"{error.detail}: {request.method} {request.url.path[:200]}")
    return Refusal.of(error).response
