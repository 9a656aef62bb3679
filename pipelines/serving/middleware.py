"""What every request passes first: its host, its origin, its key and its size."""

import asyncio
import base64
import hmac
from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.routing import BaseRoute, Match
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ...components.errors import brief
from .admission import Admission
from .errors import Aborted, APIError, api_error_for
from .keys import read_keys
from .request_log import Caller, current_caller, request_id_of
from .settings import is_loopback
from .websocket import POLICY_VIOLATION

OPEN_PATHS = ("/", "/health", "/ready")  # and the page's files
PAGE_PATH = "/page/"
SPEECH_PATH = "/v1/audio/speech"
VOICES_PATH = "/v1/audio/voices"
UNLOGGED_ROUTES = (*OPEN_PATHS, "/metrics", PAGE_PATH + "{name}")  # unless they are refused; probes would fill the log
REQUEST_ID = "X-Request-Id"
HUNG_UP = 499  # in the log, as nginx has it, for a caller who left before the answer began
OPENAI_KEY_PROTOCOL = "openai-insecure-api-key."  # then the key itself
KEY_PROTOCOL = "key."  # then the key in base64url: a browser's WebSocket can set no header, and a URL gets logged
DOCKER_HOST = "host.docker.internal"


class AccessMiddleware:
    """ASGI middleware. It also logs each request, and turns what a route raises into an error response.

    A response that has begun is broken off instead.
    """

    def __init__(self, app: ASGIApp, admission: Admission, routes: Sequence[BaseRoute]) -> None:
        settings = admission.settings
        self._app = app
        self._admission = admission
        self._routes = routes
        self._settings = settings
        self._clones = any(model.card.clones for model in admission.models)
        self._keys = read_keys()
        self._origins = {origin.lower() for origin in settings.allowed_origins}
        self._hosts = {DOCKER_HOST, *(_name_of(host) for host in settings.allowed_hosts)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        request_id = request_id_of(Headers(scope=scope).get(REQUEST_ID))
        caller = Caller(request_id, scope.get("method", "WEBSOCKET"), self._name_of_route(scope))
        current_caller.set(caller)
        if not caller.is_socket:
            await self._serve_http(scope, receive, send, caller)
            return
        try:
            self._admit(scope, caller)
        except APIError as api_error:
            self._admission.count_error(api_error)
            await send({"type": "websocket.close", "code": POLICY_VIOLATION})  # the handshake fails with 403
            return
        await self._app(scope, receive, send)

    async def _serve_http(self, scope: Scope, receive: Receive, send: Send, caller: Caller) -> None:
        status = None

        async def noting(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (REQUEST_ID.lower().encode(), caller.request_id.encode())]
            await send(message)

        try:
            self._admit(scope, caller)
            await self._app(scope, self._limited(scope, receive), noting)
        except ClientDisconnect:
            api_error = APIError(400, "hung_up", "The connection closed before the body was whole.")
        except Exception as error:
            api_error = api_error_for(error)
        else:
            if caller.route not in UNLOGGED_ROUTES:
                self._admission.request_log.note(caller, status or HUNG_UP)
            return
        self._admission.count_error(api_error)
        if status is not None:
            raise Aborted
        await api_error.response()(scope, receive, noting)

    def _name_of_route(self, scope: Scope) -> str | None:
        """Return the route's own pattern, which holds nothing of the caller's."""
        if _route_of(scope) == SPEECH_PATH:
            return SPEECH_PATH
        matching = (route for route in self._routes if route.matches(scope)[0] is not Match.NONE)
        return getattr(next(matching, None), "path", None)

    def _admit(self, scope: Scope, caller: Caller) -> None:
        headers = Headers(scope=scope)
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        # A page elsewhere can point its own name at 127.0.0.1, and is then its own origin.
        trusted = not host or is_loopback(_name_of(host)) or self._hosts & {"*", _name_of(host)}
        if (is_loopback(self._settings.host) or self._settings.allowed_hosts) and not trusted:
            raise APIError(403, "host_not_allowed", f"The host is {brief(host)}. Add it to serve.allowed_hosts.")
        is_foreign = origin is not None and origin.lower().partition("://")[2] != host
        if is_foreign and not self._origins & {"*", str(origin).lower()}:
            message = f"The origin is {brief(origin)}. Add it to serve.allowed_origins."
            raise APIError(403, "origin_not_allowed", message)
        path = _route_of(scope)
        if self._keys and path not in OPEN_PATHS and not path.startswith(PAGE_PATH):
            offered = _offered_keys(headers, scope.get("subprotocols") or ())
            known = (key for key in self._keys for each in offered if hmac.compare_digest(each, key.secret))
            caller.key_name = next((key.name for key in known), None)
            if caller.key_name is None:
                message = "The API key is missing or wrong. Send Authorization: Bearer KEY."
                raise APIError(401, "invalid_api_key", message)

    def _limited(self, scope: Scope, receive: Receive) -> Receive:
        """The body's size is checked as stated, and again as it comes."""
        settings, route = self._settings, _route_of(scope)
        most, remedy = settings.max_body_kb * 2**10, "Send a shorter text, and no recording"
        if route == VOICES_PATH:
            most, remedy = settings.max_upload_mb * 2**20, "Send a shorter recording"
        elif route == SPEECH_PATH and self._clones:  # room for `ref_audio`, in base64
            most, remedy = most + settings.max_upload_mb * 2**20 * 4 // 3, "Send a shorter recording"
        too_large = f"The body is over the limit of {most} bytes. {remedy}."
        stated, size, whole = Headers(scope=scope).get("content-length", ""), 0, False
        if stated.isdecimal() and int(stated) > most:
            raise APIError(413, "body_too_large", too_large)

        async def limited() -> Message:
            nonlocal size, whole
            try:
                async with asyncio.timeout(None if whole else settings.idle_s):
                    message = await receive()
            except TimeoutError:
                raise APIError(408, "timeout", f"The body stopped for {settings.idle_s:g} s. Send it again.") from None
            size, whole = size + len(message.get("body", b"")), not message.get("more_body")
            if size > most:
                raise APIError(413, "body_too_large", too_large)
            return message

        return limited


def _route_of(scope: Scope) -> str:
    return scope["path"].removeprefix(scope.get("root_path", "").rstrip("/")) or "/"


def _name_of(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _offered_keys(headers: Headers, protocols: list[str] | tuple[str, ...]) -> list[bytes]:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    keys = [token.strip().encode("latin-1")] if scheme.lower() == "bearer" else []
    for protocol in map(str.strip, protocols):
        if protocol.startswith(KEY_PROTOCOL):
            with suppress(ValueError):
                keys.append(base64.urlsafe_b64decode(protocol.removeprefix(KEY_PROTOCOL) + "=="))
        elif protocol.startswith(OPENAI_KEY_PROTOCOL):
            keys.append(protocol.removeprefix(OPENAI_KEY_PROTOCOL).encode())
    return keys
