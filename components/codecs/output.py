"""What turns codes into output, a chunk at a time: a codec's decoder, or a detokenizer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from ..runtime.streams import CudaStream

SlotOutput = np.ndarray | str | Exception | None  # samples, text or why there is none; None if samples are not finite


@dataclass(frozen=True)
class Chunks:
    """The next frames of several slots."""

    slots: np.ndarray
    starts: np.ndarray  # among each one's frames
    counts: np.ndarray
    codes: np.ndarray  # the host's copy, [slots, most frames, codebooks]
    length: int  # of their pass, from `Output.lengths`
    ends: np.ndarray  # how many frames each has in all, once that is known; until then, more than any has


@dataclass
class Launch:
    """Output that may still be on its way."""

    outputs: Sequence[SlotOutput] = ()

    @property
    def is_ready(self) -> bool:
        return True

    def wait(self) -> Sequence[SlotOutput]:
        """Return each slot's output, once it is on the host."""
        return self.outputs


class Output:
    """By default, nothing."""

    stream: CudaStream
    chunk_frames: int = 1
    most_launches: int = 1  # that have not been waited for
    bytes_per_frame: float = 0.0  # of weights
    reads_device: bool = False  # it takes its codes from the ring of frames there
    lookahead: int = 0  # frames that must follow a chunk before it is launched, unless its sequence has ended
    window: int = 0  # the most frames before a chunk that it reads from the ring

    def capture(self, ring: torch.Tensor) -> None:
        """If it `reads_device`. Frame `f` of a slot is `ring[slot, f % ring.shape[1]]`."""

    def lengths(self, slots: np.ndarray, counts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """The frames of the pass that takes each chunk. A lone frame goes apart: padding would be most of its work."""
        return np.where(counts == 1, 1, self.chunk_frames)

    def most_rows(self, length: int) -> int:
        """Of one launch."""
        return 2**31

    def reset(self, contexts: Mapping[int, np.ndarray | None]) -> None:
        """Let each slot begin anew, or as if just after the codes of its context."""

    def seed(self, seeds: Mapping[int, int]) -> None:
        """Those of the sequences that the slots begin, for any noise."""

    def launch(self, chunks: Chunks) -> Launch:
        return Launch()

    def release(self) -> None:
        """Free any graphs and weights."""
