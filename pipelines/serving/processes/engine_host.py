"""One model's engine, from opening its files until it is stopped or unloaded."""

import asyncio
import gc
import os
import pickle
import sys
import time
import traceback
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection
from typing import cast

from ....components.errors import StepgraphError, first_line
from ....components.runtime.memory import free_unused_memory
from ....components.wake_up import LoopCaller
from ...contract.model import AudioModel
from ...contract.request import Request
from ...engine.demand import ServerBudget
from ...engine.messages import CountHeldBytes, FindFault, Limits, Preload, SetLimits
from ...pipeline import Pipeline
from ..capacity import measure_limits, share_of_streams, warm_up, warm_up_encoders
from ..card import ModelSource, card_of
from ..settings import WATCH_SECONDS, Settings
from .board import Board, write_fault
from .switchboard import Switchboard
from .workers import Doorway

SWITCH_SECONDS = 0.0005  # Python's own 5 ms would let one long request's planning hold up a frame
MEMORY_SECONDS = 1.0  # between two counts of the GPU's memory


class EngineHost:
    """`run` is the whole of an engine's process or thread. The supervisor leads it through its start, over a pipe.

    The host sends its model's card. It is sent its gigabytes, and answers None. It is sent the limits that an earlier
    load has timed, or None, and answers with its limits once it is loaded. An error takes the place of any answer.
    """

    pipeline: Pipeline  # once it has been opened

    def __init__(self, source: ModelSource, number: int, settings: Settings, board: Board, doorway: Doorway) -> None:
        self._source = source
        self._number = number
        self._settings = settings
        self._board = board
        self._status = board.engines[number]
        self._doorway = doorway

    def run(self, supervisor: Connection) -> None:
        from uvicorn.loops.auto import auto_loop_factory

        with ExitStack() as stack:
            try:
                defaults = self._start(supervisor, stack)
            except Exception as error:
                with suppress(OSError):  # the supervisor may have stopped waiting
                    supervisor.send(_for_supervisor(error))
                return
            with asyncio.Runner(loop_factory=auto_loop_factory(use_subprocess=True)) as runner:
                runner.run(self._serve(defaults))
            if self._status.fault:  # closing would wait for a loop that may be stuck
                stack.pop_all()

    def _start(self, supervisor: Connection, stack: ExitStack) -> Request:
        """Load the model, and return the request that its callers' start from."""
        opened = self._source.open()
        self.pipeline = pipeline = stack.enter_context(opened.pipeline)
        self._card = card = card_of(self._source.name, opened)
        supervisor.send(card)

        clones = card.talker is not None and card.talker.clones
        pipeline.plan_memory(ServerBudget(supervisor.recv(), opened.rows, encodes_on_cpu=clones))
        supervisor.send(None)

        limits: Limits | None = supervisor.recv()
        defaults = pipeline.client.call(Preload(card.defaults))
        sample = cast(AudioModel, pipeline.model).warm_up_request(defaults)
        pipeline.load()
        if clones:
            warm_up_encoders(pipeline)
        free_unused_memory()
        if limits is None or limits.rows > pipeline.info.rows:
            limits = measure_limits(pipeline, sample, self._settings.max_streams)
        else:
            warm_up(pipeline, sample)
        self._limits = limits
        self._set_streams(limits.streams)

        gc.freeze()  # a full collection over torch's modules would hold up every stream
        stack.callback(gc.unfreeze)
        stack.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(SWITCH_SECONDS)
        status = self._status
        status.pid = os.getpid()
        status.rows = limits.rows
        status.timed_streams = limits.streams
        status.seen_at = time.monotonic()
        status.is_loaded = status.has_loaded = True
        supervisor.send((limits, pipeline.info.device_name))
        return defaults

    async def _serve(self, defaults: Request) -> None:
        client = self.pipeline.client
        # Planning music encodes its prompt. The speech of a server has its recordings encoded already.
        switchboard = Switchboard(client, self._status, defaults, plans_quickly=not self._card.is_steerable)
        client.mailroom.forward = partial(LoopCaller().call_soon, switchboard.route)

        def accept() -> None:
            while (connection := self._doorway.accept()) is not None:
                switchboard.attach(connection)

        loop = asyncio.get_running_loop()
        loop.add_reader(self._doorway.bell, accept)
        loaded_at = time.monotonic()
        counted_at = 0.0
        while not self._board.orders.stops_engines and (switchboard.links or not self._is_unused(loaded_at)):
            self._watch()
            if self._card.is_on_gpu and time.monotonic() - counted_at > MEMORY_SECONDS:
                self._status.gpu_bytes = client.call(CountHeldBytes())
                counted_at = time.monotonic()
            await asyncio.sleep(WATCH_SECONDS)
        loop.remove_reader(self._doorway.bell)
        self._status.is_loaded = False
        self._status.gpu_bytes = self._status.rows_in_use = 0
        switchboard.close()

    def _is_unused(self, loaded_at: float) -> bool:
        seconds = self._settings.unload_after_s
        return seconds is not None and time.monotonic() - max(self._board.used_at(self._number), loaded_at) > seconds

    def _watch(self) -> None:
        self._status.seen_at = time.monotonic()
        fault = self.pipeline.client.call(FindFault(self._settings.stall_s))
        if fault is not None:
            write_fault(self._status, f"The generation loop has failed: {fault}.")
        board = self._board
        others = [
            (board.streams(number) - board.waiting(number)) / engine.timed_streams
            for number, engine in enumerate(board.engines)
            if number != self._number and engine.has_loaded and board.streams(number)
        ]
        streams = share_of_streams(self._limits.streams, others)
        if streams != self._status.streams:
            self._set_streams(streams)

    def _set_streams(self, streams: int) -> None:
        self.pipeline.client.call(SetLimits(replace(self._limits, streams=streams)))
        self._status.streams = streams


def _for_supervisor(error: Exception) -> Exception:
    """Return the error as the command should report it. A copy has no traceback, so it carries that as a note."""
    if not isinstance(error, StepgraphError):
        error.add_note("".join(["In the engine:\n", *traceback.format_tb(error.__traceback__)]))
    try:
        return pickle.loads(pickle.dumps(error))
    except Exception:
        return StepgraphError(f"{type(error).__name__}: {first_line(error)}")
