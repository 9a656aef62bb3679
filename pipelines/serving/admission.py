"""A front end's models as a service: whom it takes, which model they get, and whether the server is well."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Literal

from ...components.errors import brief
from ...components.validation import Text, validate
from ..contract.request import Request
from ..engine.messages import Pacing
from ..streams.async_stream import AsyncStream
from .call import ServedCall
from .errors import APIError
from .metrics import ServerMetrics
from .processes.board import Board
from .request_log import RequestLog, current_caller
from .served_model import ServedModel
from .settings import WATCH_SECONDS, Settings

State = Literal["loading", "ready", "draining", "failed"]
NOT_READY = {
    "loading": "The model is still loading. Try again once /ready answers 200.",
    "draining": "The server is shutting down. Try again, or another one.",
    "failed": "The server has failed, and is about to exit. Try again after its restart.",
}
OPENAI_MODELS = ("tts-1", "gpt-")  # how their names begin, with or without a date after them


class Admission:
    """Takes or refuses each call of one front end, by the figures of all. It is for the event loop's thread."""

    def __init__(self, models: Sequence[ServedModel], settings: Settings, board: Board, front_end: int) -> None:
        self.models = models
        self.settings = settings
        self.board = board
        self.own_status = board.front_ends[front_end]
        self.metrics = ServerMetrics(board, front_end, has_gpu=any(model.card.is_on_gpu for model in models))
        self.request_log = RequestLog(settings.log_requests)
        self.uploads = 0  # being received or encoded
        self.utterances = 0  # being spoken; one has no call until its first word has come
        self.most_seconds_ahead: float | None = None  # of real time, for a server whose `send` waits for no reader
        self.stopping = asyncio.Event()

    @property
    def state(self) -> State:
        board = self.board
        if board.fault is not None:
            return "failed"
        if board.orders.signals and time.monotonic() >= board.orders.drains_at:
            return "draining"
        return "ready" if board.has_loaded else "loading"

    @property
    def calls(self) -> list[ServedCall]:
        return [call for model in self.models for call in model.calls]

    @property
    def is_busy(self) -> bool:
        return bool(self.uploads or self.utterances) or any(model.calls for model in self.models)

    def check_ready(self) -> None:
        state = self.state
        if state != "ready":
            raise APIError(503, state, NOT_READY[state])

    def model_named(self, name: object, among: Sequence[ServedModel]) -> ServedModel:
        """Return the model that a request names, of those that its route is for. With only one, any name will do."""
        if not self.settings.models or name in (None, ""):
            return among[0]
        wanted = validate("model", name, Text).strip().casefold()
        for model in among:
            if model.card.name.casefold() == wanted:
                return model
        if wanted.startswith(OPENAI_MODELS):
            return among[0]
        names = ", ".join(model.card.name for model in among)
        message = f"model is {brief(name)}, which this server does not have for this route. Choose one of: {names}."
        raise APIError(404, "model_not_found", message, "model")

    @asynccontextmanager
    async def call(
        self, model: ServedModel, request: Request, pacing: Pacing = Pacing.REAL_TIME, is_timed: bool = True
    ) -> AsyncIterator[ServedCall]:
        """Take a place in the queue, or refuse at once. A call that has had a row is never refused later."""
        self.check_ready()
        call = ServedCall(AsyncStream(partial(model.start, request, pacing)), self.metrics, is_timed)
        model.add_call(call, request, self.settings)
        caller = current_caller.get()
        outcome = "cancelled"
        try:
            yield call
            outcome = call.finish_reason
        except Exception:
            outcome = "failed" if call.frames else "refused"
            raise
        finally:
            model.remove_call(call)
            call.stream.close()
            self.metrics.count_stream(outcome, call.was_late)
            caller.figures = {"model": model.card.name, **call.figures(), "finish_reason": outcome}
            if caller.is_socket and outcome not in ("failed", "refused"):  # an error gets its line when it is told
                self.request_log.note(caller, 200)

    def count_error(self, error: APIError) -> None:
        """Note a refusal or a failure of the current caller's, in the metrics and in the log."""
        self.metrics.count_error(error.code)
        self.request_log.note(current_caller.get(), error.status, error.code)

    def abort_all(self) -> None:
        for call in self.calls:
            self._abort(call)

    async def watch(self) -> None:
        """Look after the queues, and follow the supervisor's orders, for as long as the server runs."""
        try:
            while True:
                self.own_status.is_busy = self.is_busy
                self.request_log.flush()
                state = self.state
                if state in ("draining", "failed"):
                    self.stopping.set()
                for model in self.models:
                    model.watch(self.settings)
                    if state == "failed" or (
                        state == "draining" and model.card.is_endless
                    ):  # it has no end to wait for
                        for call in list(model.calls):
                            self._abort(call)
                await asyncio.sleep(WATCH_SECONDS)
        finally:
            for model in self.models:
                model.unlink()
            self.request_log.close()

    def _abort(self, call: ServedCall) -> None:
        call.abort(APIError(503, self.state, NOT_READY[self.state]))
