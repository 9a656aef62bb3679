"""What turns codes into output, a chunk at a time: a codec's decoder, or a detokenizer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from ..runtime.streams import CudaStream

SlotOutput = np.ndarray | str | Exception | None  # samples, text or why there is none; None if samples are not finite

LONG_CHUNK = 2  # times `chunk_frames`; with more, a sequence's last frames would waste what the others gain


@dataclass(frozen=True)
class Chunks:
    """The next frames of several slots, which an `Output` turns into sound or text."""

    slots: np.ndarray
    """These are the slots that have a chunk, as `[chunks]`."""

    starts: np.ndarray
    """Each chunk starts at this frame of its sequence."""

    counts: np.ndarray
    """Each chunk has this many frames."""

    codes: np.ndarray
    """This is the host's copy of the codes, as `[chunks, most frames, codebooks]`."""

    length: int
    """The pass that takes these chunks has this many frames, as `Output.lengths` gave it."""

    ends: np.ndarray
    """Each sequence has this many frames in all. Until that is known, the value is more than any sequence has."""


@dataclass
class Launch:
    """The result of `Output.launch`, which may still be on its way from the device."""

    outputs: Sequence[SlotOutput] = ()
    """Each chunk has its samples, its text, or the error that it met here.

    None means that its samples are not finite.
    """

    @property
    def is_ready(self) -> bool:
        """This says whether `wait` would return at once."""
        return True

    def wait(self) -> Sequence[SlotOutput]:
        """Return each chunk's output, once it is on the host."""
        return self.outputs


class Output:
    """The base class of what turns codes into sound or text, as `Model.load_output` returns it.

    A subclass writes `launch`. The base class itself makes nothing.
    """

    stream: CudaStream
    """The output's work is queued on this `CudaStream`."""

    chunk_frames: int = 1
    """A chunk has at most this many frames."""

    streams_single_frames: bool = False
    """Set this if a stream's reader must get each frame as a chunk of its own. Other work keeps its longer chunks."""

    most_launches: int = 1
    """At most this many launches may be under way before one is waited for."""

    bytes_per_frame: float = 0.0
    """Each frame reads this many bytes of weights."""

    reads_device: bool = False
    """Set this if the output takes its codes from the ring of frames on the device."""

    lookahead: int = 0
    """A chunk is launched only once this many frames follow it, or its sequence has ended."""

    window: int = 0
    """The output reads up to this many frames before a chunk from the ring."""

    long_rows: int = 0  # of its pass for a busy server's long chunks, if it has one

    def capture(self, ring: torch.Tensor) -> None:
        """Capture the graphs of an output that `reads_device`.

        Frame `f` of a slot is `ring[slot, f % ring.shape[1]]`.
        """

    def lengths(self, slots: np.ndarray, counts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Return the frames of the pass that takes each chunk.

        A lone frame goes apart, since padding would be most of its work.
        """
        return np.where(counts == 1, 1, self.chunk_frames)

    def most_rows(self, length: int) -> int:
        """Return the most chunks that one launch of this length can take."""
        return 2**31

    def reset(self, contexts: Mapping[int, np.ndarray | None]) -> None:
        """Make each of these slots begin anew, or as if just after the codes that are given as its context."""

    def seed(self, seeds: Mapping[int, int]) -> None:
        """Take the seeds of the sequences that begin in these slots, for any noise that the output makes."""

    def launch(self, chunks: Chunks) -> Launch:
        """Start turning these chunks into sound or text, and return their `Launch`."""
        return Launch()

    def release(self) -> None:
        """Free any graphs and weights."""
