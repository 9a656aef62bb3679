"""Failures as a caller sees them, in the shape of OpenAI's errors."""

import json
import logging
import re
import traceback
from typing import Any

from starlette.responses import Response

from ...components.errors import GenerationError, InputError, StepgraphError

log = logging.getLogger(__name__)

KINDS = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
FIELDS = {"input.text": "input", "input.instruct": "instructions"}
LEADING_KEY = re.compile(r"(?:input|output|sampler)\.[\w.\[\]]+(?= )")


class APIError(Exception):
    """Its message is for the caller alone, and may quote the request."""

    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(code)
        self.status = status
        self.code = code
        self.message = message
        self.param = param

    def __reduce__(self) -> tuple[type, tuple[int, str, str, str | None]]:
        return APIError, (self.status, self.code, self.message, self.param)

    @property
    def body(self) -> dict[str, Any]:
        kind = KINDS.get(self.status, "server_error" if self.status >= 500 else "invalid_request_error")
        return {"error": {"message": self.message, "type": kind, "param": self.param, "code": self.code}}

    def response(self) -> Response:
        headers = {"Retry-After": "1"} if self.status in (429, 503) else {}
        headers |= {"WWW-Authenticate": "Bearer"} if self.status == 401 else {}
        headers |= {"X-Should-Retry": "false"} if self.status == 409 else {}  # or OpenAI's client sends it twice more
        return Response(json.dumps(self.body), self.status, headers, "application/json")


class Aborted(Exception):
    """Breaks off a response that has begun, so that the caller can't take it for whole."""


def api_error_for(error: Exception) -> APIError:
    """What is not the caller's fault is logged, without a message that might quote the caller."""
    if isinstance(error, APIError):
        return error
    if isinstance(error, InputError):
        return _about_a_field(str(error))
    if isinstance(error, StepgraphError):
        log.warning("A request failed: %s", error)
    else:
        places = "".join(traceback.format_tb(error.__traceback__))
        log.warning("A request failed with %s, at:\n%s", type(error).__name__, places.rstrip())
    told = str(error) if isinstance(error, GenerationError) else "The server failed. Its log says where."
    return APIError(500, "generation_failed", told)


def _about_a_field(message: str) -> APIError:
    """The library names the command's keys, and a caller knows them as the body's fields."""
    if key := LEADING_KEY.match(message):
        message = FIELDS.get(key[0], key[0].partition(".")[2]) + message[key.end() :]
    field = re.match(r"([a-z][\w.\[\]]*) (?:is|has) ", message)
    return APIError(400, "invalid_value", message, field[1] if field else None)


def parse_object(data: bytes | str, what: str) -> dict[str, Any]:
    """JSON in any of its encodings, with or without a byte order mark."""
    try:
        found = json.loads(data.removeprefix("\ufeff") if isinstance(data, str) else data)
    except (ValueError, RecursionError):
        found = None
    if not isinstance(found, dict):
        raise APIError(400, "invalid_json", f"{what} is not a JSON object. Send one, in UTF-8.")
    return found
