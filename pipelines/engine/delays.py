"""The beginning and the end of a sequence whose codebooks lag one another."""

from collections.abc import Iterable, Sequence

import torch

from ...components.runtime.rows import Halt, RowState
from ...components.runtime.streams import to_device
from ..contract.network import Head
from ..contract.prompt import NOTHING
from ..contract.sequence import UNBOUNDED

ENDED = int(Halt.END | Halt.LIMIT)  # it differs from the bare END of a draw, which `go_on` takes back


class DelayedEdges:
    """Lets the lagging codebooks finish their frames after a head has drawn an end id.

    The frame in which the first end id falls is the *end frame*, and the output is all the frames before it. In later
    frames each codebook reads its own end id, and before the first frame it reads `blank`, if there is one.
    """

    def __init__(self, rows: RowState, heads: Sequence[Head], blank: int | None) -> None:
        codebooks = len(rows.first_frames)
        device = rows.codes.device
        by_output = {head.output_at(index): head.eos for index, head in enumerate(heads)}
        own_ids = [by_output.get(codebook, ()) for codebook in range(codebooks)]
        most = max(*map(len, own_ids), 1)
        padded = [[*ids, *[NOTHING] * (most - len(ids))] for ids in own_ids]
        self._end_ids = torch.tensor(padded, device=device)[:, :, None]  # [codebooks, most, 1]
        self._can_end = self._end_ids[:, 0] != NOTHING  # [codebooks, 1]
        self._end_frames = torch.full((rows.slots,), UNBOUNDED, device=device)
        self._rows = rows
        self._blank = blank

    def start(self, slots: Iterable[int]) -> None:
        self._end_frames.index_fill_(0, to_device(list(slots), self._end_frames.device), UNBOUNDED)

    def go_on(self) -> None:
        """Inside a step, after a draw: let the slots that it has just ended run on."""
        halt = self._rows.halt
        halt.masked_fill_(halt == int(Halt.END), 0)

    def settle(self) -> None:
        """Inside a step, after all its draws: replace those outside the output, and end the slots that are whole."""
        rows = self._rows
        codes = rows.codes[: len(rows.first_frames)]  # [codebooks, slots]
        frames = rows.frames + rows.first_frames  # to which each of those belongs
        is_running = rows.halt == 0

        is_end = (codes[:, None] == self._end_ids).any(1) & self._can_end & (frames >= 0) & is_running
        torch.minimum(self._end_frames, frames.where(is_end, UNBOUNDED).amin(0), out=self._end_frames)
        is_past_the_end = (frames > self._end_frames) & self._can_end & is_running
        codes.copy_(self._end_ids[:, 0].where(is_past_the_end, codes))
        if self._blank is not None:
            codes.masked_fill_((frames < 0) & is_running, self._blank)
        rows.halt.masked_fill_((frames.amin(0) >= self._end_frames) & is_running, ENDED)
