"""What the generation loop needs of a pipeline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from ..components.cache.storage import KVCache
from ..components.graph.step import Step
from ..components.runtime.rows import Batch, RowState
from ..components.runtime.streams import CudaStream


class FrameMaker(Protocol):
    """The model's side of a pipeline. The loop calls it inside the decoder's cuda_stream."""

    rows: RowState
    cache: KVCache
    branch_counts: Sequence[int] = (1,)  # those that its jobs can have, rising

    def step(self, span: Batch, branches: int = 1) -> Step:
        """One step for the slots of `span`, of which none has more `branches`. It changes nothing in a halted slot."""

    def prelude_step(self, span: Batch) -> Step | None:
        """For the jobs that are preludes. A maker that has any takes one row."""
        return None

    def admit(self, slot: int, prompt: Any) -> int:
        """Prepare a slot, and return the position of the first frame's pass."""

    def amend(self, slot: int, prompt: Any) -> None:
        """Give a running slot a newer prompt: more text, or other controls."""
        raise TypeError(f"{type(self).__name__} takes no input once it runs.")

    def release(self) -> None:
        """Free the graphs."""


class Renderer(Protocol):
    """What turns codes into output, a chunk at a time: a codec, or a tokenizer."""

    stream: CudaStream
    chunk_frames: int

    @property
    def bytes_per_frame(self) -> float: ...

    def reset(self, slot: int, context: np.ndarray | None = None) -> None:
        """Begin anew, or as if just after the codes of `context`."""

    def launch(self, chunks: Mapping[int, np.ndarray]) -> None:
        """Start on each slot's next codes, `[frames, codebooks]`."""

    def collect(self) -> Mapping[int, np.ndarray | str]:
        """Wait for the last launch, and return each slot's samples or text."""

    def release(self) -> None: ...


class NoRenderer:
    """For a pipeline whose jobs render themselves."""

    chunk_frames, bytes_per_frame = 1, 0.0

    def __init__(self, cuda_stream: CudaStream) -> None:
        self.stream = cuda_stream

    def reset(self, slot: int, context: np.ndarray | None = None) -> None: ...

    def launch(self, chunks: Mapping[int, np.ndarray]) -> None:
        raise TypeError("Every job of this pipeline must render itself.")

    def collect(self) -> Mapping[int, np.ndarray]:
        return {}

    def release(self) -> None: ...


@dataclass(frozen=True)
class Parts:
    """What a pipeline puts on the device."""

    maker: FrameMaker
    renderer: Renderer
    weights_id: str
