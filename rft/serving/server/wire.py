"""Refusals, and JSON in and out, in OpenAI's shape."""

import json
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from starlette.responses import JSONResponse

from rft.core.errors import InputError, ServerError

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 408: {"Connection": "close"}, 429: {"Retry-After": "1"}}


class Refusal(Exception):
    def __init__(
        self, status: int, message: str, *, code: str | None = None, param: str | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        kind = "server_error" if status >= 500 else "invalid_request_error"
        self.body = {"error": {"message": message, "type": kind, "param": param, "code": code}}

    @classmethod
    def of(cls, error: Exception) -> "Refusal":
        if isinstance(error, Refusal):
            return error
        if isinstance(error, InputError | ServerError):
            return cls(400 if isinstance(error, InputError) else 502, str(error))
        return cls(500, f"rft failed with {type(error).__name__}. The server's output has the details.")

    @property
    def response(self) -> JSONResponse:
        return Json(self.body, self.status, _HEADERS.get(self.status))


class Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        # As ASCII, because stored text can hold a lone surrogate, which UTF-8 cannot.
        return json.dumps(content).encode()


class Body(BaseModel):
    """A field that is not declared is refused, since rft would not honour it."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


Parsed = TypeVar("Parsed", bound=Body)


def parse(kind: type[Parsed], content: bytes) -> Parsed:
    try:
        return kind.model_validate_json(content)
    except ValidationError as error:
        # Of a union's failures, the deepest is about the form that was meant.
        fault = max(error.errors(), key=lambda one: len(one["loc"]))
        param = ".".join(str(part) for part in fault["loc"] if "[" not in str(part))[:200] or None
        if fault["type"] == "extra_forbidden":
            message = f"rft does not honour {param}. Leave it out."
            raise Refusal(400, message, code="unsupported_parameter", param=param) from None
        raise Refusal(400, f"{param or 'The body'}: {fault['msg'][:300]}.", param=param) from None
