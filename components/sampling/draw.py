"""What a sampler of your own is told of the draw that it adjusts."""

from dataclasses import dataclass

import torch

from ..runtime.rows import RowState


@dataclass(frozen=True)
class Draw:
    """What `Sampler.adjust_draw` knows. The tensors are int64, and their ids are columns of a head's logits."""

    head: str  # "main", "depth" or "action"
    codebook: int  # the draw's place in its step
    _rows: RowState
    _slots: torch.Tensor

    @property
    def frame(self) -> torch.Tensor:
        """`[rows]`: how many steps each has made."""
        return self._rows.frames[self._slots]

    @property
    def earlier(self) -> torch.Tensor:
        """`[rows, codebook]`: this step's draws so far."""
        return self._rows.codes[: self.codebook, self._slots].T

    @property
    def history(self) -> torch.Tensor:
        """`[rows, history_frames]`: this codebook's draws in earlier steps, newest last, and -1 before the first."""
        assert self._rows.history is not None
        ring = self._rows.history[self.codebook, self._slots]
        frames = self.frame[:, None] + torch.arange(1 - ring.shape[1], 0, device=ring.device)
        return ring.gather(1, frames % ring.shape[1]).masked_fill(frames < 0, -1)
