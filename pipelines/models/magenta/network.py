"""Magenta RealTime 2 on the device."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F

from ....components.cache.storage import KVCache
from ....components.graph.step import Segment, Stage, Step
from ....components.kernels.base import Kernels
from ....components.kernels.operands import Linear, Norm
from ....components.runtime.rows import Batch
from ....components.runtime.streams import upload
from ...engine.runner import ModelRunner
from ...network import Network
from .config import CHANNEL_ROWS, CONTROL_OFFSET, RESERVED_IDS, STYLE_LEVELS, STYLE_ROWS
from .controls import NewControls

BRANCHES = 3  # the real controls, and up to two negatives
# Where each control's rows begin in its table. The top bin of a guidance token reads the next channel's first row.
TABLE_OFFSETS = CONTROL_OFFSET + np.concatenate(
    [np.arange(STYLE_LEVELS) * STYLE_ROWS, np.cumsum([0, *CHANNEL_ROWS[:-1]])]
)


@dataclass(eq=False, kw_only=True)
class MusicNetwork(Network):
    """Cross-attention's keys and values depend on the controls alone, so they are worked out only when those change."""

    style_table: torch.Tensor
    style_projection: Linear
    control_table: torch.Tensor  # of all controls but the style
    source_norm: Norm
    source_keys_values: Linear  # every temporal layer's, stacked
    code_table: torch.Tensor  # scaled, with the reserved ids first

    def allocate(self, runner: ModelRunner) -> None:
        layers, table, codes = self.backbone.layers, self.code_table, runner.rows.codes
        shape = (len(layers), 2, layers[0].attention.heads, layers[0].attention.head_dim)
        self._cross_caches = runner.cache.storage[len(layers) :]
        self._code_offsets = RESERVED_IDS + torch.arange(len(codes), device=table.device) * self.heads[0].linear.outputs
        self._keys_values = table.new_zeros(BRANCHES * runner.slots, *shape)
        self._new_ids = codes.new_zeros(BRANCHES, 1, len(TABLE_OFFSETS))
        self._new_keys_values = table.new_zeros(BRANCHES, *shape)
        self._encode = runner.capture(
            Step("controls", [Stage("encode", [Segment(partial(self._run_encoder, runner.ops))])])
        )

    def update(self, slot: int, extra: NewControls) -> None:
        rows = slice(BRANCHES * slot, BRANCHES * (slot + 1))
        if extra.controls is not None:
            upload(self._new_ids[: len(extra.controls), 0], extra.controls + TABLE_OFFSETS)
            self._encode()
            self._keys_values[rows] = self._new_keys_values
        if extra.flush:  # positions not yet written stay out of view
            self._cross_caches[:, :, rows] = self._keys_values[rows].movedim(0, 2)[:, :, :, :, None]

    def embed(self, ops: Kernels, ids: torch.Tensor, batch: Batch) -> torch.Tensor:
        ids = (ids + self._code_offsets) * (ids >= 0)  # the frame before the first is all id 0
        return F.embedding(ids, self.code_table).mean(2)

    def layers(self, ops: Kernels, hidden: torch.Tensor, cache: KVCache, batch: Batch) -> list[Segment]:
        _, layers, _, *heads = self._keys_values.shape
        cross_qkv = hidden.new_zeros(layers, len(hidden), 3, *heads)

        def gather() -> None:
            cross_qkv[:, :, 1:] = self._keys_values[batch.slots].transpose(0, 1)

        return [Segment(gather), *self.backbone.segments(ops, hidden, cache, batch, cross_qkv.flatten(2)[:, :, None])]

    def _run_encoder(self, ops: Kernels) -> None:
        style = F.embedding(self._new_ids[:, :, :STYLE_LEVELS], self.style_table).sum(2)
        source = F.embedding(self._new_ids[:, :, STYLE_LEVELS:], self.control_table).mean(2)
        ops.project(style, self.style_projection, out=source, accumulate=True)
        out = self._new_keys_values.view(BRANCHES, 1, -1)
        ops.project(source / 2, self.source_keys_values, norm=self.source_norm, out=out)
