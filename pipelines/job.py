"""A request as the generation loop sees it, and what comes out."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

FinishReason = Literal["end", "max_frames", "cache_full", "cancelled"]
TIMED_FRAMES = 2**16  # a job keeps the times of its newest frames only, so that a stream of any length stays flat


@dataclass(frozen=True, eq=False)
class Chunk:
    """A piece of a stream. A language model's has `text`, no samples, and a rate of 0."""

    audio: np.ndarray  # float32 [samples], from -1 to 1
    codes: np.ndarray  # int64 [frames, codebooks]
    sample_rate: int
    text: str = ""


@dataclass(frozen=True, eq=False)
class Generation:
    """The whole output of a request."""

    audio: np.ndarray  # float32 [samples], from -1 to 1
    codes: np.ndarray  # int64 [frames, codebooks]
    sample_rate: int
    finish_reason: FinishReason
    text: str = ""

    @classmethod
    def join(cls, chunks: Sequence[Chunk], sample_rate: int, codebooks: int, reason: FinishReason) -> "Generation":
        audio = np.concatenate([np.zeros(0, np.float32), *(chunk.audio for chunk in chunks)])
        codes = np.concatenate([np.zeros((0, codebooks), np.int64), *(chunk.codes for chunk in chunks)])
        return cls(audio, codes, sample_rate, reason, "".join(chunk.text for chunk in chunks))


@dataclass(eq=False)
class Job:
    """A checked request, and its progress. Only the loop writes to it, but for `cancelled` and taking `chunks`."""

    prompt: Any  # whatever the pipeline's frame maker admits
    seed: int
    min_frames: int
    max_frames: int
    prompt_positions: int
    limit_reason: FinishReason = "max_frames"  # what reaching `max_frames` means
    limit_warning: str | None = None  # said then, unless the user chose the limit

    slot: int | None = None
    paused: bool = False
    queued: int = 0  # frames launched
    frames: int = 0  # those whose codes have reached the host
    frame_times: deque[float] = field(default_factory=lambda: deque(maxlen=TIMED_FRAMES))  # by perf_counter
    undecoded: list[np.ndarray] = field(default_factory=list)
    halt_reason: FinishReason | None = None  # the model has stopped, though sound may be to come
    chunks: deque[Chunk] = field(default_factory=deque)
    cancelled: bool = False
    error: Exception | None = None
    done: bool = False  # no more chunks will come

    def stop_within(self, positions: int, output: str, room: str, remedy: str) -> None:
        """Lower the limit to what fits in `positions`. The words are for the warning."""
        frames = positions - self.prompt_positions + 1  # the last frame is never fed back
        if frames < self.max_frames:
            self.max_frames, self.limit_reason = frames, "cache_full"
            self.limit_warning = (
                f"The {output} was cut after {frames} frames, when {room} of {positions} positions was full. {remedy}"
            )
