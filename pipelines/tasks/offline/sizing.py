"""How long a job's requests are, and the rows that suit them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import torch

from ....components.text.pace import speaking_seconds
from ...engine.memory import MOST_ROWS, fit_pieces
from ...pipeline import Pipeline
from ...request import Request
from ...speech.narrator import Narrator

ENDLESS_SECONDS = 10  # of a model that never ends, unless `max_frames` is set
UNKNOWN_FRAMES = 256
SPARE_FRAMES = 48  # of the pool for each row: blocks that are part full, and those that the scheduler keeps free


def with_an_end(pipeline: Pipeline, request: Request) -> Request:
    if request.max_frames is not None or not pipeline.model.is_endless:
        return request
    frames = round(ENDLESS_SECONDS * pipeline.setup.codec.frames_per_second)
    return replace(request, max_frames=max(frames, request.min_frames or 0))


def expected_frames(pipeline: Pipeline, request: Request) -> float:
    """Roughly. Only speech can be told from its text."""
    frames: float = request.max_frames or UNKNOWN_FRAMES
    if isinstance(pipeline.model, Narrator):
        frames = speaking_seconds(vars(request)["text"]) * pipeline.setup.codec.frames_per_second
    return min(max(frames, request.min_frames or 0), request.max_frames or math.inf)


@dataclass
class Workload:
    """It is counted one request at a time."""

    requests: int = 0
    frames: float = 0.0  # that they are expected to make
    has_phases: bool = False  # as a song has, which takes the whole device
    _squares: float = 0.0

    @classmethod
    def of(cls, lengths: Iterable[float]) -> "Workload":
        workload = cls()
        for frames in lengths:
            workload.add(frames)
        return workload

    def add(self, frames: float) -> None:
        self.requests += 1
        self.frames += frames
        self._squares += frames**2

    def fit(self, pipeline: Pipeline, chooses_rows: bool, context_frames: float = 0) -> None:
        """As many rows as the device suits. `context_frames` are those of a voice in each prompt."""
        setup = pipeline.setup
        if chooses_rows and not self.has_phases:
            setup.rows = rows = min(self.requests, MOST_ROWS[setup.device.type])
            running = self._squares / self.frames  # a row holds a long request for longer than a short one
            if pipeline.sample_rate:
                fit_pieces(setup, rows, round(rows * (running + context_frames + SPARE_FRAMES)))
        if setup.dtype == torch.float32:  # a codec's last bits depend on its batch, and a resumed job has other batches
            setup.codec_rows = 1
