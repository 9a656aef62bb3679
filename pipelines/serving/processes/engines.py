"""A server's engines, as their supervisor sees them: started, given their memory, watched, and loaded again."""

import logging
import multiprocessing
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from ....components.errors import InputError, StepgraphError
from ...engine.messages import Limits
from ..card import ModelCard, ModelSource
from ..settings import WATCH_SECONDS, Settings
from .board import Board, write_fault
from .engine_host import EngineHost
from .workers import Doorway, Worker, Workers, end_worker

log = logging.getLogger(__name__)

ENDING_SECONDS = 10  # for an engine to free its memory, before it is killed


@dataclass(eq=False)
class SupervisedEngine:
    """One model's engine. It has a `worker` unless the model is unloaded."""

    source: ModelSource
    doorway: Doorway
    host: EngineHost | None = None
    worker: Worker | None = None
    pipe: Connection | None = None  # to that worker, until it has loaded
    gigabytes: float | None = None
    limits: Limits | None = None
    device_name: str = ""


class Engines:
    """Making it starts every engine, which opens its model's files. Call `describe` once, and then `look` often."""

    def __init__(self, sources: Sequence[ModelSource], settings: Settings, board: Board, workers: Workers) -> None:
        self.members = [SupervisedEngine(source, Doorway(workers.as_processes)) for source in sources]
        self._settings = settings
        self._board = board
        self._workers = workers
        for number in range(len(sources)):
            self._start(number)

    def describe(self) -> list[ModelCard]:
        """Return the models' cards, once all their settings have been checked. The first model then begins to load."""
        cards = [self._answer_of(engine) for engine in self.members]
        for engine, gigabytes in zip(self.members, _shares_of(self._settings.memory_gb, cards), strict=True):
            engine.gigabytes = gigabytes
            _tell(engine, gigabytes)
            self._answer_of(engine)
        _tell(self.members[0], None)
        return cards

    def look(self) -> None:
        """Do what is due, without waiting. It raises the error of a model that can't be loaded at the start."""
        for number, engine in enumerate(self.members):
            if self._board.fault is not None:
                engine.doorway.turn_away()
            elif engine.pipe is not None:
                self._follow_loading(number)
            elif engine.worker is not None:
                self._watch(number, engine.worker)
            elif engine.doorway.has_caller:
                self._start(number)
                _tell(engine, engine.gigabytes)
                _tell(engine, engine.limits)

    def stop(self) -> bool:
        """End every engine. Return whether they have all ended, which a thread that is stuck or loading can't."""
        self._board.orders.stops_engines = True
        have_ended = True
        for engine in self.members:
            if engine.pipe is not None:
                engine.pipe.close()
            is_well = engine.pipe is None and self._board.fault is None
            if engine.worker is not None:
                have_ended &= end_worker(engine.worker, ENDING_SECONDS if is_well else 2 * WATCH_SECONDS)
            engine.doorway.close()
        return have_ended

    def _start(self, number: int) -> None:
        engine = self.members[number]
        engine.host = EngineHost(engine.source, number, self._settings, self._board, engine.doorway)
        engine.pipe, theirs = multiprocessing.Pipe()
        engine.worker = self._workers.start(f"stepgraph engine {number}", partial(engine.host.run, theirs))
        if self._workers.as_processes:
            theirs.close()

    def _answer_of(self, engine: SupervisedEngine) -> Any:
        """Wait for a starting engine's next answer, or raise its error."""
        assert engine.pipe is not None
        try:
            answer = engine.pipe.recv()
        except (EOFError, OSError):
            answer = StepgraphError(
                "The engine's process ended while it was starting. Check the machine's free memory."
            )
        if isinstance(answer, StepgraphError) and len(self.members) > 1:
            raise type(answer)(f"In the model {engine.source.name}: {answer}")
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _follow_loading(self, number: int) -> None:
        """At the start the models load one after another, so that each is timed with the device to itself."""
        engine = self.members[number]
        assert engine.pipe is not None
        assert engine.worker is not None
        is_first_load = engine.limits is None
        if not engine.pipe.poll():
            return
        try:
            answer = self._answer_of(engine)
        except Exception as error:
            if is_first_load:
                raise
            log.warning("A model could not be loaded again, so the requests that waited for it fail: %s", error)
            end_worker(engine.worker, ENDING_SECONDS)
            engine.doorway.turn_away()
            engine.pipe = engine.worker = None
            return
        if not isinstance(answer, tuple):
            return
        engine.limits, engine.device_name = answer
        engine.pipe.close()
        engine.pipe = None
        if is_first_load and number + 1 < len(self.members):
            _tell(self.members[number + 1], None)

    def _watch(self, number: int, worker: Worker) -> None:
        engine = self.members[number]
        has_ended = not worker.is_alive()
        status = self._board.engines[number]
        stall_seconds = self._settings.stall_s
        if has_ended and status.is_loaded:
            write_fault(self._board.orders, "The engine's process has died. Check the machine's free memory.")
        elif has_ended:  # it has unloaded its model
            engine.host = engine.worker = None
        elif status.is_loaded and time.monotonic() - status.seen_at > 2 * stall_seconds:
            write_fault(self._board.orders, f"The engine's process has not answered for {2 * stall_seconds:g} s.")


def _tell(engine: SupervisedEngine, message: object) -> None:
    assert engine.pipe is not None
    with suppress(OSError):  # its end is seen when its answer is read
        engine.pipe.send(message)


def _shares_of(gigabytes: float | None, cards: Sequence[ModelCard]) -> list[float | None]:
    """Give each model the least that it needs, and an equal part of the rest."""
    if gigabytes is None or len(cards) == 1:
        return [gigabytes] * len(cards)
    spare = gigabytes - sum(card.least_gigabytes for card in cards)
    if spare < 0:
        needs = ", ".join(f"{card.name} {card.least_gigabytes:.3g}" for card in cards)
        raise InputError(
            f"The models need about {gigabytes - spare:.3g} GB ({needs}), and serve.memory_gb is {gigabytes:g}. "
            "Raise that, or serve fewer or smaller models."
        )
    return [card.least_gigabytes + spare / len(cards) for card in cards]
