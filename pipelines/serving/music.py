"""The WebSocket for music: one stream, sent at the pace at which it plays, and steered while it does."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

from starlette.websockets import WebSocket

from ...components.audio.encoding import Encoder
from ...components.errors import InputError, brief
from ..contract.model import AudioModel, Steerable
from ..contract.results import Chunk
from ..engine.messages import Preload
from ..pipeline import Pipeline
from .admission import Admission
from .call import ServedCall
from .errors import APIError
from .pump import Listener, Pump
from .schemas import MusicBody, given, local_fields, refuse_fields, remote_fields, request_fields
from .speech import RANDOM_WEIGHTS
from .websocket import WebSocketSession


class MusicParser:
    """The operator's `inputs` and `common` keys are every stream's defaults. Making it checks them."""

    def __init__(self, pipeline: Pipeline, inputs: Mapping[str, Any], common: Mapping[str, Any]) -> None:
        self._pipeline = pipeline
        self._model = cast(AudioModel, pipeline.model)
        self.controls = cast(Steerable, pipeline.model)
        self._given = pipeline.request_from(inputs, **common)
        self._defaults = self._model.served(self._given)
        pipeline.check(self._defaults)

    def describe(self) -> dict[str, Any]:
        """The operator's values, for a page to start from. A style that a caller could not give is only told of."""
        values = {name: getattr(self._given, name) for name in remote_fields(self._model.request_type)}
        has_style = any(map(self._given.is_set, self.controls.style_controls))
        try:
            self.controls.check_remote(given(values, *self.controls.style_controls))
        except InputError:  # it names a file
            values |= dict.fromkeys(self.controls.style_controls)
        sampling = self._pipeline.setup.sampling_for(self._defaults)["main"]
        values |= {"temperature": sampling.temperature, "top_k": sampling.top_k, "has_style": has_style}
        return {"defaults": given(values, *values)}

    def prepare(self) -> Any:
        """Returns a request for the warm-up."""
        self._defaults = self._pipeline.client.call(Preload(self._defaults))
        return self._model.warm_up_request(self._defaults)

    def read(self, body: Mapping[str, Any]) -> Any:
        """The keys of a group, such as `guidance`, come as an object."""
        kind, grouped = self._model.request_type, dict[str, Any]()
        for group in kind.groups:
            keys = [name.partition("_")[2] for name in remote_fields(kind) if name.startswith(f"{group}_")]
            values = body.get(group) or {}
            if not isinstance(values, Mapping) or values.keys() - set(keys):
                raise InputError(f"{group} is {brief(values)}. Give an object with any of: {', '.join(keys)}.")
            grouped |= {f"{group}_{key}": value for key, value in values.items()}
        local = [key for key in local_fields(kind) if key not in self.controls.style_controls]
        refuse_fields(body, local, "only the command takes it. Leave it out, and send steer")
        if body.get("response_format") not in (None, "pcm") or body.get("speed") not in (None, 1):
            refuse_fields(body, ["speed", "response_format"], "music comes only as pcm, at its own speed")
        style = given(body, *self.controls.style_controls)
        self.controls.check_remote(style)
        no_style = dict.fromkeys(self.controls.style_controls) if style else {}
        return replace(self._defaults, **no_style | request_fields(body, self._pipeline) | grouped)


class MusicSocket(Listener):
    """One caller's stream. It is the pump's listener, and holds the pump back to the pace at which the music plays."""

    def __init__(self, socket: WebSocket, admission: Admission, parser: MusicParser) -> None:
        self._session, self._admission, self._parser = WebSocketSession(socket, admission), admission, parser
        self._opening: asyncio.Future[tuple[Any, float]] = asyncio.Future()  # and the lead in seconds
        self._call: ServedCall | None = None
        self._playing, self._stopped = asyncio.Event(), False
        self._style: dict[str, Any] = {}  # the newest that is not yet encoded
        self._new_style = asyncio.Event()
        self._played_out = 0.0  # when the caller will have heard the sound that was sent

    async def serve(self) -> None:
        handlers, session = {"start": self._start, "steer": self._steer, "stop": self._stop}, self._session
        await session.run(
            lambda: session.listen(handlers), self._play, self._restyle, lambda: session.until_shutdown(bool)
        )

    async def _start(self, body: dict[str, Any]) -> None:
        if self._opening.done():
            raise InputError("The music has started already. Send steer, or open another socket.")
        lead = MusicBody.parse(body).lead_ms
        self._opening.set_result((self._parser.read(body), lead / 1000))

    async def _steer(self, change: dict[str, Any]) -> None:
        """Encoding a prompt takes a while, so notes go past it."""
        if not self._opening.done():
            raise InputError("The music has not started. Send start first.")
        self._parser.controls.check_remote(change)
        await self._playing.wait()
        assert self._call is not None
        style = {key: change.pop(key) for key in self._parser.controls.style_controls if key in change}
        if change:
            self._call.stream.steer(**change)
        if style:
            self._style = style
            self._new_style.set()

    async def _stop(self, _: dict[str, Any]) -> None:
        self._stopped = True

    async def _restyle(self) -> None:
        while await self._new_style.wait():
            self._new_style.clear()
            assert self._call is not None
            try:
                await asyncio.to_thread(self._call.stream.steer, **self._style)
            except Exception as error:
                await self._session.report(error)

    async def _play(self) -> None:
        idle = self._admission.settings.idle_s
        try:
            request, _ = await asyncio.wait_for(self._opening, idle)
        except TimeoutError:
            raise APIError(408, "timeout", f"No start came for {idle:g} s.") from None
        encoder = Encoder("pcm", self._admission.pipeline.rate_of(request))
        async with self._admission.call(request) as self._call:
            await Pump(encoder, self).run(self._call)
        await self._session.tell("done", finish_reason=self._call.finish_reason, frames=self._call.frames)

    async def started(self) -> None:
        pipeline = self._admission.pipeline
        request, _ = self._opening.result()
        self._playing.set()
        about = {"sample_rate": pipeline.rate_of(request), "channels": pipeline.channels, "format": "pcm"}
        warnings = [RANDOM_WEIGHTS] if pipeline.model.weights == "random" else []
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
        _, lead = self._opening.result()
        now = time.perf_counter()
        frame_seconds = 1 / self._admission.pipeline.setup.codec.frames_per_second
        begins = max(self._played_out, now - frame_seconds) if self._played_out else now
        self._played_out = begins + len(chunk.audio) / chunk.sample_rate
        await asyncio.sleep(self._played_out - lead - now)
