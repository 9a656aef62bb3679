"""What a sampler of your own is told of the draw that it adjusts."""

from dataclasses import dataclass

import torch

from ..runtime.rows import RowState


@dataclass(frozen=True)
class Draw:
    """What a sampler's `adjust_draw` knows of the draw that it adjusts.

    The tensors are int64, and their ids are columns of a head's logits. For a `SpeechLM` those are its codes, and after
    them the first codebook's `end_ids`.
    """

    head: str
    """The head is `"main"`, `"depth"` or `"action"`, as in the keys of `sampler`, or `"score"` for a song's score."""

    codebook: int
    """The draw has this place in its step, from 0."""

    _rows: RowState
    _slots: torch.Tensor

    @property
    def frame(self) -> torch.Tensor:
        """Each row has made this many steps, as `[rows]`."""
        return self._rows.frames[self._slots]

    @property
    def earlier(self) -> torch.Tensor:
        """These are this step's draws so far, as `[rows, codebook]`."""
        return self._rows.codes[: self.codebook, self._slots].T

    @property
    def history(self) -> torch.Tensor:
        """These are this codebook's draws in earlier steps, as `[rows, history_frames]`.

        The newest is last, and -1 stands before the first.
        """
        assert self._rows.history is not None
        ring = self._rows.history[self.codebook, self._slots]
        frames = self.frame[:, None] + torch.arange(1 - ring.shape[1], 0, device=ring.device)
        return ring.gather(1, frames % ring.shape[1]).masked_fill(frames < 0, -1)
