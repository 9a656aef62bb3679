"""What the engine keeps for a model of continuous latents, and the segments of a step that use it."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import torch

from ...components.graph.step import Segment
from ...components.kernels.base import Kernels
from ...components.runtime.rows import Batch, Halt, RowState
from ...components.runtime.streams import scatter
from ...components.sampling.noise import normal_noise
from ...components.sampling.state import HeadState
from ..contract.latents import STOP, LatentDraw, LatentHead
from ..contract.sequence import UNBOUNDED, Sequence

NOISE_CODEBOOK = 255  # in the noise's counter, where no head has that number


class LatentState:
    """Each slot's newest latent and its ring of frames. A halted or paused slot's stay as they are."""

    def __init__(self, rows: RowState, width: int, ring_frames: int) -> None:
        device = rows.codes.device
        self.width = width
        # Each has one slot to spare, which takes what the rows that make no frame write.
        self._newest = torch.zeros(rows.slots + 1, width, dtype=torch.float32, device=device)
        self._ring = self._newest.new_zeros(rows.slots + 1, ring_frames, width)
        self.newest = self._newest[:-1]
        self.ring = self._ring[:-1]  # frame `f` is at `f % ring_frames`
        self._rows = rows
        self._sampling = HeadState(rows.slots, device)
        self._indices = torch.arange(width, device=device)
        self._endings = torch.full((2, rows.slots), UNBOUNDED, device=device)
        self._closing_frames, self._final_frames = self._endings  # the second is the length, once a stop is drawn

    def start(self, sequences: Mapping[int, Sequence]) -> None:
        """Give each slot the last latent of its prompt, which the first step reads."""
        prompts = [sequence.prompt for sequence in sequences.values()]
        blank = np.zeros(self.width, np.float32)
        scatter(self.newest.T, sequences, [blank if each.latents is None else each.latents[-1] for each in prompts])
        scatter(self._endings, sequences, [(prompt.closing_frames, UNBOUNDED) for prompt in prompts])
        self._sampling.set({slot: own.sampling["main"] for slot, own in sequences.items() if "main" in own.sampling})

    def attach(self, batch: Batch) -> None:
        """Give a step's batch its buffer of latents."""
        if batch.latents is None:
            batch.latents = self.newest.new_zeros(len(batch.slots), 1, self.width)

    def read(self, batch: Batch) -> None:
        """Inside a step: fill in the latents that `embed` reads."""
        assert batch.latents is not None
        torch.index_select(self.newest, 0, batch.slots, out=batch.latents[:, 0])

    def segments(self, head: LatentHead, ops: Kernels, hidden: torch.Tensor, batch: Batch) -> list[Segment]:
        """Return the segments that draw a frame for each row, after the stop head has drawn."""
        assert batch.latents is not None
        previous = batch.latents[:, 0]
        draw = LatentDraw(
            hidden=hidden,
            noise=torch.zeros_like(previous),
            temperature=previous.new_zeros(len(previous), 1),
            previous=previous,
            out=torch.zeros_like(previous),
            batch=batch,
            rows=self._rows,
        )
        return [Segment(partial(self._prepare, draw)), *head.segments(ops, draw), Segment(partial(self._keep, draw))]

    def halt_finished(self) -> None:
        """Inside a step, after its frame is counted: end the sequences that have all their closing frames."""
        rows = self._rows
        rows.halt.add_((rows.frames >= self._final_frames) & (rows.halt <= int(Halt.LIMIT)), alpha=int(Halt.END))

    def _prepare(self, draw: LatentDraw) -> None:
        rows = self._rows
        slots = draw.batch.slots[:, None]
        draw.noise.copy_(normal_noise(rows.noise_key[slots], rows.frames[slots], NOISE_CODEBOOK, self._indices))
        draw.temperature.copy_(self._sampling.temperature[slots])

    def _keep(self, draw: LatentDraw) -> None:
        rows = self._rows
        slots = draw.batch.slots
        halt = rows.halt[slots]
        is_running = halt == 0
        is_kept = is_running & draw.out.isfinite().all(1)
        rows.halt[slots] = halt.masked_fill(is_running != is_kept, int(Halt.FAULT))
        targets = slots.where(is_kept, rows.slots)
        self._newest[targets] = draw.out
        self._ring[targets, rows.frames[slots] % self.ring.shape[1]] = draw.out

        stops = (rows.codes[0] == STOP) & (rows.halt == 0) & (rows.frames >= rows.min_frames)
        final_frames = (rows.frames + self._closing_frames).where(stops, self._final_frames)
        torch.minimum(self._final_frames, final_frames, out=self._final_frames)
