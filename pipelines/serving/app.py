"""The routes of one front end."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import cache, partial
from importlib.resources import files
from pathlib import PurePath
from typing import Any

import numpy as np
from fastapi import FastAPI, Request, Response, WebSocket
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from ... import __version__
from ...components.audio.encoding import Encoder
from ...components.audio.formats import STREAM_FORMATS
from .admission import Admission
from .card import ModelCard
from .errors import APIError
from .keys import read_keys
from .middleware import PAGE_PATH, SPEECH_PATH, VOICES_PATH, AccessMiddleware
from .music import MusicSocket
from .openapi import schema_of
from .processes.board import Board
from .processes.workers import Doorway
from .realtime import RealtimeSocket
from .request_log import current_caller
from .schemas import FASTEST, refuse_fields
from .served_model import ServedModel
from .settings import Settings
from .speech import SpeechParser
from .speech_response import OWN_HEADERS, SpeechResponse
from .speech_socket import SpeechSocket
from .uploads import Uploads
from .word_timestamps import TimedSpeechResponse, WordTimer

WARM_UP_RATE = 24000
MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css"}
PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; media-src blob:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


class Service:
    """The ASGI `app` of the front end with this `number`. It reaches each model's engine through that one's doorway."""

    def __init__(
        self, cards: Sequence[ModelCard], doorways: Sequence[Doorway], settings: Settings, board: Board, number: int
    ) -> None:
        models = [ServedModel(card, doorways[index], board, index, number) for index, card in enumerate(cards)]
        self.admission = admission = Admission(models, settings, board, number)
        self.app = app = FastAPI(openapi_url=None, lifespan=self._watching, exception_handlers={HTTPException: _refuse})
        descriptions: dict[ServedModel, Mapping[str, Any]] = {}

        players = [model for model in models if model.card.is_steerable]
        if players:
            _add_music(app, admission, players)
            descriptions |= {model: {"defaults": model.card.page_defaults} for model in players}
        if len(players) < len(models):
            parser = SpeechParser(admission)
            if not number:  # every front end would give the same warnings
                parser.voices.check_aliases(settings.alias_names)
            uploads = Uploads(admission, parser)
            _add_speech(app, admission, parser, uploads)
            _add_voices(app, parser, uploads)
            descriptions |= {model: parser.describe(model) for model in parser.models}
            _warm_up_encoders()

        _add_models(app, admission, descriptions)
        _add_status(app, admission)
        _add_page(app)
        app.add_middleware(AccessMiddleware, admission, app.routes)
        if origins := settings.allowed_origins:  # outside the guard, since a browser's preflight has no key
            app.add_middleware(CORSMiddleware, origins, ["*"], ["*"], expose_headers=OWN_HEADERS)

    @asynccontextmanager
    async def _watching(self, _: FastAPI) -> AsyncIterator[None]:
        watch = asyncio.create_task(self.admission.watch())
        yield
        watch.cancel()
        with suppress(asyncio.CancelledError):
            await watch


@cache
def _warm_up_encoders() -> None:
    """Loading FFmpeg's libraries would hold up every stream."""
    for name in STREAM_FORMATS:
        Encoder(name, WARM_UP_RATE, FASTEST).write(np.zeros(WARM_UP_RATE, np.float32))


async def _refuse(request: Request, error: Any) -> Response:
    code = {404: "not_found", 405: "method_not_allowed"}.get(error.status_code, "invalid_request")
    response = APIError(error.status_code, code, f"{error.detail.rstrip('.')}.").response()
    response.headers.update(error.headers or {})
    return response


def _add_speech(app: FastAPI, admission: Admission, parser: SpeechParser, uploads: Uploads) -> None:
    word_timer = WordTimer(admission.settings)

    async def speak(request: Request) -> Response:
        body = await uploads.read_body(request)
        admission.check_ready()
        text = parser.checked_text("input", body.get("input"))
        parser.check_silence("input", text)
        casting = await parser.cast(body, await uploads.clone_in(body), text)
        casting.model.check_room(admission.settings)  # before the rest is read, so that a refusal is cheap
        speech = await parser.read_for(casting, body, "mp3")
        if speech.marks:
            refuse_fields(body, ["marks"], f"only a WebSocket has them. Use {SPEECH_PATH}/stream")
        if speech.word_timestamps:
            return TimedSpeechResponse(admission, speech, text, word_timer)
        return SpeechResponse(admission, speech, text)

    app.add_route(SPEECH_PATH, speak, ["POST"])

    @app.websocket(f"{SPEECH_PATH}/stream")
    async def speak_live(socket: WebSocket) -> None:
        await SpeechSocket(socket, admission, parser, uploads).serve()

    @app.websocket("/v1/realtime")
    async def speak_realtime(socket: WebSocket) -> None:
        await RealtimeSocket(socket, admission, parser).serve()


def _add_voices(app: FastAPI, parser: SpeechParser, uploads: Uploads) -> None:
    @app.get(VOICES_PATH)
    def list_voices(model: str | None = None) -> dict[str, Any]:
        asked = parser.asked_model({"model": model}) if model else None
        return {"voices": parser.voices.listing(current_caller.get().owner, asked)}

    @app.post(VOICES_PATH)
    async def add_voice(request: Request) -> dict[str, Any]:
        name = await uploads.receive(request)
        made = int(time.time())
        return {"id": name, "name": name, "object": "audio.voice", "type": "audio_sample", "created_at": made}

    @app.delete(VOICES_PATH + "/{name}")
    def delete_voice(name: str) -> dict[str, Any]:
        parser.voices.delete(name, current_caller.get().owner)
        return {"id": name, "object": "audio.voice.deleted", "deleted": True}


def _add_music(app: FastAPI, admission: Admission, players: Sequence[ServedModel]) -> None:
    @app.websocket("/v1/audio/music/stream")
    async def play(socket: WebSocket) -> None:
        await MusicSocket(socket, admission, players).serve()


def _add_models(app: FastAPI, admission: Admission, descriptions: Mapping[ServedModel, Mapping[str, Any]]) -> None:
    created = int(time.time())

    def entry_of(model: ServedModel) -> dict[str, Any]:
        card = model.card
        entry = {"id": card.name, "name": card.name, "object": "model", "created": created, "owned_by": "stepgraph"}
        entry |= {"pipeline": card.pipeline, "weights": card.weights, "sample_rate": card.rate_of(card.defaults)}
        return entry | {"loaded": model.status.is_loaded, "real_time": model.keeps_time, **descriptions[model]}

    @app.get("/v1/models")
    async def list_models() -> dict[str, Any]:
        return {"object": "list", "data": list(map(entry_of, admission.models))}

    @app.get("/v1/models/{name:path}")
    async def one_model(name: str) -> dict[str, Any]:
        return entry_of(admission.model_named(name, admission.models))

    @app.get("/v1/audio/models")
    async def list_audio_models() -> dict[str, Any]:
        return {"models": list(map(entry_of, admission.models))}


def _add_status(app: FastAPI, admission: Admission) -> None:
    cards = [model.card for model in admission.models]
    needs_key = bool(read_keys())
    speech_requests = [card.request_type for card in cards if not card.is_steerable]
    schema = cache(partial(schema_of, speech_requests, needs_key))

    def status(state: str, is_well: bool) -> Response:
        health = {"status": state, "pipeline": cards[0].pipeline, "needs_key": needs_key, "version": __version__}
        return JSONResponse(health, 200 if is_well else 503)

    @app.api_route("/health", methods=["GET", "HEAD"])
    async def health() -> Response:
        return status(admission.state, admission.state != "failed")

    @app.api_route("/ready", methods=["GET", "HEAD"])
    async def ready() -> Response:
        is_leaving = admission.state == "ready" and admission.board.orders.signals  # it still takes requests
        state = "draining" if is_leaving else admission.state
        return status(state, state == "ready")

    @app.get("/metrics")
    async def metrics() -> Response:
        return Response(generate_latest(admission.metrics), media_type=CONTENT_TYPE_LATEST)

    @app.get("/openapi.json")
    def openapi() -> Response:
        return JSONResponse(schema())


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
