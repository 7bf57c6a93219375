"""The routes behind their guard, and uvicorn around them."""

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from rft.core.errors import InputError, ServerError
from rft.serving.server.api import api_routes
from rft.serving.server.guard import Access, Guard
from rft.serving.server.page import page_routes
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
        ClientDisconnect,
        Exception,
    ):
        app.add_exception_handler(kind, _refuse)
    config = uvicorn.Config(
        Guard(app, access),
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        access_log=logs,
        log_level="info" if logs else "warning",
        timeout_graceful_shutdown=GRACE_SECONDS,
    )
    return uvicorn.Server(config)


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        error = Refusal(400, f"The query cannot be read: {error.errors()[0]['msg']}.")
    elif isinstance(error, HTTPException):
        error = Refusal(error.status_code, f"{error.detail}: {request.method} {request.url.path[:200]}")
    return Refusal.of(error).response
