"""The routes."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from importlib.resources import files
from pathlib import PurePath
from typing import Any

from fastapi import FastAPI, Request, Response, WebSocket
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from ...components.errors import InputError
from ..contract.model import AudioModel, Steerable
from ..engine.demand import ServerBudget
from ..pipeline import Pipeline
from ..speech.model import SpeechModel
from .admission import Admission
from .errors import APIError
from .middleware import PAGE_PATH, SPEECH_PATH, VOICES_PATH, AccessMiddleware
from .music import MusicParser, MusicSocket
from .realtime import RealtimeSocket
from .schemas import refuse_fields
from .settings import Settings
from .speech import SpeechParser
from .speech_response import OWN_HEADERS, SpeechResponse
from .speech_socket import SpeechSocket
from .uploads import Uploads
from .voices import Voices

MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css"}
PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; media-src blob:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


class Service:
    """A pipeline and its ASGI `app`. Making it checks every setting, and `load` touches the device."""

    def __init__(
        self,
        pipeline: Pipeline,
        settings: Settings,
        inputs: Mapping[str, Any],
        common: Mapping[str, Any],
        rows: int | None,
    ) -> None:
        model = pipeline.model
        speaks = isinstance(model, AudioModel) and "text" in model.request_type.marks()
        if not speaks and not isinstance(model, Steerable):
            raise InputError(
                f"task=serve is for speech and for music that can be steered, not pipeline={pipeline.name}."
            )
        takes_uploads = isinstance(model, SpeechModel) and model.clones
        pipeline.plan_memory(ServerBudget(settings.memory_gb, rows, encodes_on_cpu=takes_uploads))
        self.admission = Admission(pipeline, settings)
        self.has_key = settings.api_key is not None
        self.app = app = FastAPI(openapi_url=None, lifespan=self._watching, exception_handlers={HTTPException: _refuse})
        self._parser: SpeechParser | MusicParser
        if isinstance(model, Steerable):
            self._parser = MusicParser(pipeline, inputs, common)
            _add_music(app, self.admission, self._parser)
        else:
            self._parser = SpeechParser(pipeline, settings, inputs, common)
            uploads = Uploads(self.admission, self._parser.voices)
            _add_speech(app, self.admission, self._parser, uploads)
            _add_voices(app, self._parser.voices, uploads)
        _add_status(app, self.admission, self.has_key, self._parser.describe())
        _add_page(app)
        app.add_middleware(AccessMiddleware, settings, self.admission.metrics, takes_uploads)
        if origins := settings.allowed_origins:  # outside the guard, since a browser's preflight has no key
            app.add_middleware(CORSMiddleware, origins, ["*"], ["*"], expose_headers=OWN_HEADERS)

    def load(self) -> None:
        self.admission.load(self._parser.prepare())

    @asynccontextmanager
    async def _watching(self, _: FastAPI) -> AsyncIterator[None]:
        watch = asyncio.create_task(self.admission.watch())
        yield
        watch.cancel()


async def _refuse(request: Request, error: Any) -> Response:
    code = {404: "not_found", 405: "method_not_allowed"}.get(error.status_code, "invalid_request")
    response = APIError(error.status_code, code, f"{error.detail.rstrip('.')}.").response()
    response.headers.update(error.headers or {})
    return response


def _add_speech(app: FastAPI, admission: Admission, parser: SpeechParser, uploads: Uploads) -> None:
    @app.post(SPEECH_PATH)
    async def speak(request: Request) -> Response:
        body = await uploads.read_body(request)
        admission.check_ready()
        text = parser.checked_text("input", body.get("input"))
        parser.check_silence("input", text)
        speech = await parser.read(body, "mp3", await uploads.clone_in(body))
        if speech.marks:
            refuse_fields(body, ["marks"], f"only a WebSocket has them. Use {SPEECH_PATH}/stream")
        return SpeechResponse(admission, speech, text)

    @app.websocket(f"{SPEECH_PATH}/stream")
    async def speak_live(socket: WebSocket) -> None:
        await SpeechSocket(socket, admission, parser, uploads).serve()

    @app.websocket("/v1/realtime")
    async def speak_realtime(socket: WebSocket) -> None:
        await RealtimeSocket(socket, admission, parser).serve()


def _add_voices(app: FastAPI, voices: Voices, uploads: Uploads) -> None:
    @app.get(VOICES_PATH)
    def list_voices() -> dict[str, Any]:
        return {"voices": voices.listing()}

    @app.post(VOICES_PATH)
    async def add_voice(request: Request) -> dict[str, Any]:
        name = await uploads.receive(request)
        made = int(time.time())
        return {"id": name, "name": name, "object": "audio.voice", "type": "audio_sample", "created_at": made}

    @app.delete(VOICES_PATH + "/{name}")
    def delete_voice(name: str) -> dict[str, Any]:
        voices.delete(name)
        return {"id": name, "object": "audio.voice.deleted", "deleted": True}


def _add_music(app: FastAPI, admission: Admission, parser: MusicParser) -> None:
    @app.websocket("/v1/audio/music/stream")
    async def play(socket: WebSocket) -> None:
        await MusicSocket(socket, admission, parser).serve()


def _add_status(app: FastAPI, admission: Admission, has_key: bool, about: Mapping[str, Any]) -> None:
    pipeline = admission.pipeline
    name = PurePath(pipeline.model.record_name()).name or pipeline.name  # a folder's path is the server's own business
    model = {"id": name, "name": name, "object": "model", "created": int(time.time()), "owned_by": "stepgraph"}
    model |= {"weights": pipeline.model.weights, **about}

    def status(is_well: bool) -> Response:
        health = {"status": admission.state, "pipeline": pipeline.name, "needs_key": has_key}
        return JSONResponse(health, 200 if is_well else 503)

    @app.api_route("/health", methods=["GET", "HEAD"])
    async def health() -> Response:
        return status(admission.state != "failed")

    @app.api_route("/ready", methods=["GET", "HEAD"])
    async def ready() -> Response:
        return status(admission.state == "ready")

    @app.get("/metrics")
    async def metrics() -> Response:
        return Response(generate_latest(admission.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/v1/models")
    async def models() -> dict[str, Any]:
        return {"object": "list", "data": [model]}

    @app.get("/v1/models/{_:path}")
    async def any_model() -> dict[str, Any]:
        return model

    @app.get("/v1/audio/models")
    async def audio_models() -> dict[str, Any]:
        return {"models": [model]}


def _add_page(app: FastAPI) -> None:
    folder = files("stepgraph.pipelines.serving") / "page"
    contents = {file.name: file.read_bytes() for file in folder.iterdir() if PurePath(file.name).suffix in MEDIA_TYPES}

    @app.get(PAGE_PATH + "{name}")
    async def part(name: str) -> Response:
        if name not in contents:
            raise HTTPException(404)
        return Response(contents[name], headers=PAGE_HEADERS, media_type=MEDIA_TYPES[PurePath(name).suffix])

    @app.get("/")
    async def page() -> Response:
        return await part("index.html")
