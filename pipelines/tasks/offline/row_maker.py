"""From requests to the bytes of their files, on one pipeline. They are encoded in threads, beside the engine's."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from ....components.audio.effects import Effects
from ....components.audio.encoding import rounded
from ....components.audio.export import Encoding
from ...pipeline import Pipeline
from ...request import Request
from .data_set import Made, Wanted
from .remaking import Remaker, Standards, Work

MOST_THREADS = 8
MOST_UNWRITTEN = 256  # rows; past them the engine gets no more, and waits for the encoders

Requests = Iterable[tuple[Wanted, Request]]


@dataclass(frozen=True)
class Recipe:
    """What a row is held to, and what its file is. Text has no `encoding`."""

    standards: Standards
    effects: Effects
    encoding: Encoding | None


class RowMaker:
    def __init__(self, pipeline: Pipeline, recipe: Recipe) -> None:
        self._recipe, self._channels = recipe, pipeline.channels
        self._remaker = Remaker(pipeline, recipe.standards)

    def make(
        self, requests: Requests, then: Callable[[Made], Made] = lambda made: made
    ) -> Generator[list[Made], None, None]:
        """Several times a second, the rows that are ready. Each has been through `then`, in its thread."""
        encoding: deque[Future[Made]] = deque()
        rounds = self._remaker.make(Work(row, request) for row, request in requests)
        with ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_THREADS)) as pool, closing(rounds):
            for finished in rounds:
                encoding += (pool.submit(lambda work: then(self._encoded(work)), work) for work in finished)
                ready = []
                while encoding and (encoding[0].done() or len(encoding) > MOST_UNWRITTEN):
                    ready.append(encoding.popleft().result())
                yield ready
        yield [each.result() for each in encoding]

    def _encoded(self, work: Work) -> Made:
        best, effects, encoding = work.best, self._recipe.effects, self._recipe.encoding
        if (output := best.output) is None:
            return Made(work.tag, None, fault=best.fault)
        ending = best.seed, output.finish_reason, best.fault
        if encoding is None:
            return Made(work.tag, output.text.encode(), None, *ending)
        audio, rate = output.audio.reshape(-1, self._channels), output.sample_rate
        if not len(audio):
            return Made(work.tag, None, fault="It made no sound.")
        if effects:
            audio = np.concatenate(list(effects.apply(lambda: [output.audio], len(audio), rate, self._channels)))
        return Made(work.tag, encoding.encode(rounded(audio), rate), round(len(audio) / rate, 6), *ending)
