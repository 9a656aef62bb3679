"""A request as the generation loop sees it, and what comes out."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

FinishReason = Literal["end", "max_frames", "cache_full", "cancelled"]


@dataclass(frozen=True, eq=False)
class Chunk:
    """A piece of a stream."""

    audio: np.ndarray  # float32 [samples], from -1 to 1
    codes: np.ndarray  # int64 [frames, codebooks]
    sample_rate: int


@dataclass(frozen=True, eq=False)
class Generation:
    """The whole output of a request."""

    audio: np.ndarray  # float32 [samples], from -1 to 1
    codes: np.ndarray  # int64 [frames, codebooks]
    sample_rate: int
    finish_reason: FinishReason

    @classmethod
    def join(cls, chunks: Sequence[Chunk], sample_rate: int, codebooks: int, reason: FinishReason) -> "Generation":
        audio = np.concatenate([np.zeros(0, np.float32), *(chunk.audio for chunk in chunks)])
        codes = np.concatenate([np.zeros((0, codebooks), np.int64), *(chunk.codes for chunk in chunks)])
        return cls(audio, codes, sample_rate, reason)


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
    frame_times: list[float] = field(default_factory=list)  # perf_counter when each frame's codes reached the host
    undecoded: list[np.ndarray] = field(default_factory=list)
    halt_reason: FinishReason | None = None  # the model has stopped, though sound may be to come
    chunks: deque[Chunk] = field(default_factory=deque)
    cancelled: bool = False
    error: Exception | None = None
    done: bool = False  # no more chunks will come
