"""The WebSocket for music: one stream, sent at the pace at which it plays, and steered while it does."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from starlette.websockets import WebSocket

from ...components.audio.encoding import Encoder
from ...components.errors import InputError, brief
from ..contract.results import Chunk
from ..engine.messages import CheckRemote, Steer
from .admission import Admission
from .call import ServedCall
from .errors import APIError
from .pump import Listener, Pump
from .schemas import MusicBody, given, local_fields, refuse_fields, request_fields
from .served_model import ServedModel
from .speech import RANDOM_WEIGHTS
from .websocket import WebSocketSession


class Opening(NamedTuple):
    """What a caller's `start` asks for."""

    model: ServedModel
    request: Any
    lead_seconds: float


async def _request_in(body: Mapping[str, Any], model: ServedModel) -> Any:
    """Return the request of a `start`. The keys of a group, such as `guidance`, come as an object."""
    card = model.card
    kind = card.request_type
    grouped: dict[str, Any] = {}
    for group in kind.groups:
        keys = [name.partition("_")[2] for name in kind.remote_fields() if name.startswith(f"{group}_")]
        values = body.get(group) or {}
        if not isinstance(values, Mapping) or values.keys() - set(keys):
            raise InputError(f"{group} is {brief(values)}. Give an object with any of: {', '.join(keys)}.")
        grouped |= {f"{group}_{key}": value for key, value in values.items()}
    local = [key for key in local_fields(kind) if key not in card.style_controls]
    refuse_fields(body, local, "only the command takes it. Leave it out, and send steer")
    if body.get("response_format") not in (None, "pcm") or body.get("speed") not in (None, 1):
        refuse_fields(body, ["speed", "response_format"], "music comes only as pcm, at its own speed")
    style = given(body, *card.style_controls)
    await model.ask(CheckRemote(style))
    no_style = dict.fromkeys(card.style_controls) if style else {}
    return replace(await model.defaults(), **no_style | request_fields(body, card) | grouped)


class MusicSocket(Listener):
    """One caller's stream. It is the pump's listener, and holds the pump back to the pace at which the music plays."""

    def __init__(self, socket: WebSocket, admission: Admission, models: Sequence[ServedModel]) -> None:
        self._session = WebSocketSession(socket, admission)
        self._admission = admission
        self._models = models
        self._opening: asyncio.Future[Opening] = asyncio.Future()
        self._call: ServedCall | None = None
        self._playing = asyncio.Event()
        self._stopped = False
        self._style: dict[str, Any] = {}  # the newest that is not yet encoded
        self._new_style = asyncio.Event()
        self._played_out = 0.0  # when the caller will have heard the sound that was sent

    async def serve(self) -> None:
        handlers = {"start": self._start, "steer": self._steer, "stop": self._stop}
        session = self._session
        await session.run(
            lambda: session.listen(handlers), self._play, self._restyle, lambda: session.until_shutdown(bool)
        )

    async def _start(self, body: dict[str, Any]) -> None:
        if self._opening.done():
            raise InputError("The music has started already. Send steer, or open another socket.")
        lead = MusicBody.parse(body).lead_ms
        self._admission.check_ready()
        model = self._admission.model_named(body.get("model"), self._models)
        self._opening.set_result(Opening(model, await _request_in(body, model), lead / 1000))

    async def _steer(self, change: dict[str, Any]) -> None:
        """Encoding a prompt takes a while, so notes go past it."""
        if not self._opening.done():
            raise InputError("The music has not started. Send start first.")
        model = self._opening.result().model
        await model.ask(CheckRemote(change))
        await self._playing.wait()
        style = {key: change.pop(key) for key in model.card.style_controls if key in change}
        if change:
            await self._change(change)
        if style:
            self._style = style
            self._new_style.set()

    async def _change(self, change: dict[str, Any]) -> None:
        assert self._call is not None
        stream = await self._call.stream.begin()
        await self._opening.result().model.ask(Steer(stream.id, change))

    async def _stop(self, _: dict[str, Any]) -> None:
        self._stopped = True

    async def _restyle(self) -> None:
        while await self._new_style.wait():
            self._new_style.clear()
            try:
                await self._change(self._style)
            except Exception as error:
                await self._session.report(error)

    async def _play(self) -> None:
        idle = self._admission.settings.idle_s
        try:
            model, request, _ = await asyncio.wait_for(self._opening, idle)
        except TimeoutError:
            raise APIError(408, "timeout", f"No start came for {idle:g} s.") from None
        encoder = Encoder("pcm", model.card.rate_of(request))
        async with self._admission.call(model, request) as self._call:
            await Pump(encoder, self).run(self._call)
        await self._session.tell("done", finish_reason=self._call.finish_reason, frames=self._call.frames)

    async def started(self) -> None:
        model, request, _ = self._opening.result()
        card = model.card
        self._playing.set()
        about = {"sample_rate": card.rate_of(request), "channels": card.output.channels, "format": "pcm"}
        about["model"] = card.name
        warnings = [RANDOM_WEIGHTS] if card.weights == "random" else []
        await self._session.tell("started", seed=request.seed, warnings=warnings, **about)

    async def before_chunk(self, chunk: Chunk) -> None:
        for change in chunk.changes:
            await self._session.tell("changed", change=change)

    async def sound(self, data: bytes) -> None:
        await self._session.play(data)

    async def after_chunk(self, chunk: Chunk, call: ServedCall) -> None:
        if self._stopped:
            call.stream.close()
            return
        model, _, lead = self._opening.result()
        now = time.perf_counter()
        frame_seconds = 1 / model.card.frames_per_second
        begins = max(self._played_out, now - frame_seconds) if self._played_out else now
        self._played_out = begins + len(chunk.audio) / chunk.sample_rate
        await asyncio.sleep(self._played_out - lead - now)
