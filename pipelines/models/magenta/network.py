"""Magenta RealTime 2's steps: taking in new controls, and one frame."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F

from ....components.cache.options import Cache
from ....components.graph.policy import GraphPolicy
from ....components.graph.runner import Runner
from ....components.graph.step import Segment, Stage, Step
from ....components.kernels.base import Kernels
from ....components.kernels.operands import tensors_of
from ....components.runtime.rows import Batch, RowState
from ....components.runtime.streams import CudaStream, upload
from ....components.sampling.samplers import SamplingValues
from ....components.sampling.state import GuidanceState, HeadState, Sample
from ...branches import Branches
from ...drawing import draw_segment
from ...parts import FrameMaker
from . import config as constants
from .config import MagentaConfig
from .controls import Setting
from .weights import MagentaWeights

BRANCHES = 3  # the real controls, and up to two negatives
# Where each control's rows begin in its table. The top bin of a guidance token reads the next channel's first row.
TABLE_OFFSETS = constants.CONTROL_OFFSET + np.concatenate(
    [np.arange(constants.STYLE_LEVELS) * constants.STYLE_ROWS, np.cumsum([0, *constants.CHANNEL_ROWS[:-1]])]
)


@dataclass(frozen=True)
class Admission:
    """The controls follow as a `Setting`, before the first frame."""

    first_sampling: SamplingValues
    depth_sampling: SamplingValues
    branches: int


class MusicFrames(FrameMaker):
    """Cross-attention's keys and values depend on the controls alone, so they are worked out only when those change."""

    branch_counts = tuple(range(1, BRANCHES + 1))

    def __init__(
        self,
        config: MagentaConfig,
        weights: MagentaWeights,
        kernels: Kernels,
        cache: Cache,
        policy: GraphPolicy,
        cuda_stream: CudaStream,
        slots: int,
    ) -> None:
        self._config, self._weights, self._kernels, device = config, weights, kernels, cuda_stream.device
        temporal, window = config.temporal, weights.temporal.layers[0].attention.window
        assert window is not None
        self.rows, self._branches = RowState(slots, config.codebooks, device), Branches(slots, BRANCHES, device)
        self.cache = cache.allocate_ring(weights.temporal.cache_shape, BRANCHES * slots, window)
        self._depth_cache = weights.depth.new_cache(BRANCHES * slots, config.codebooks)  # scratch
        self._first_head = HeadState(slots, device, penalized_vocabulary=config.codes)
        self._depth_head = HeadState(slots, device)
        self._guidance = GuidanceState(slots, BRANCHES - 1, device, picks_candidates=False)
        self._code_offsets = constants.RESERVED_IDS + torch.arange(config.codebooks, device=device) * config.codes

        shape = (temporal.layers, 2, temporal.heads, temporal.head_dim)
        self._keys_values = weights.code_table.new_zeros(BRANCHES * slots, *shape)
        self._new_ids = torch.zeros(BRANCHES, len(TABLE_OFFSETS), dtype=torch.int64, device=device)
        self._new_keys_values = weights.code_table.new_zeros(BRANCHES, *shape)
        self._encode = Runner(self._encoding_step(), policy, cuda_stream)

    def admit(self, slot: int, prompt: Admission) -> int:
        self._branches.start(slot, prompt.branches, self.cache, self._depth_cache)
        self._first_head.start(slot, prompt.first_sampling)
        self._depth_head.start(slot, prompt.depth_sampling)
        return 0

    def amend(self, slot: int, prompt: Setting) -> None:
        caches = self._branches.caches_of(slot)
        if prompt.controls is not None:
            upload(self._new_ids[: len(prompt.controls)], prompt.controls + TABLE_OFFSETS)
            self._encode()
            self._keys_values[caches] = self._new_keys_values
        if prompt.flush:  # positions not yet written stay out of view
            cross_caches = self.cache.storage[self._config.temporal.layers :, :, caches]
            cross_caches.copy_(self._keys_values[caches].movedim(0, 2)[:, :, :, :, None])
        if prompt.scales is not None:
            self._guidance.set(slot, prompt.scales)
        for head, values in zip((self._first_head, self._depth_head), prompt.sampling or (), strict=False):
            head.steer(slot, values)

    def release(self) -> None:
        self._encode.release()

    def _encoding_step(self) -> Step:
        weights, kernels, ids = self._weights, self._kernels, self._new_ids[:, None]

        def encode() -> None:
            style = F.embedding(ids[:, :, : constants.STYLE_LEVELS], weights.style_table).sum(2)
            source = F.embedding(ids[:, :, constants.STYLE_LEVELS :], weights.control_table).mean(2)
            kernels.project(style, weights.style_projection, out=source, accumulate=True)
            out = self._new_keys_values.view(BRANCHES, 1, -1)
            kernels.project(source / 2, weights.source_keys_values, norm=weights.source_norm, out=out)

        return Step("controls", [Stage("encode", [Segment(encode)])])

    def step(self, span: Batch, branches: int = 1) -> Step:
        weights, kernels, temporal = self._weights, self._kernels, self._config.temporal
        wide = self._branches.new_span(span, branches)
        batch = len(wide.slots)
        hidden, x = weights.temporal.new_hidden(batch, 1), weights.depth.new_hidden(batch, 1)
        cross_qkv = hidden.new_zeros(temporal.layers, batch, 3, temporal.heads, temporal.head_dim)

        def embed() -> None:
            self.rows.locate(span)
            self._branches.locate(span, wide)
            ids = self.rows.codes.T[span.slots] + self._code_offsets
            ids = ids * (span.start[:, None] > 0)  # the frame before the first is all id 0
            hidden.view(len(ids), branches, -1).copy_(F.embedding(ids, weights.code_table).mean(1, keepdim=True))
            cross_qkv[:, :, 1:] = self._keys_values[wide.slots].transpose(0, 1)

        def hand_over() -> None:
            kernels.project(hidden, weights.to_depth, out=x)

        layers = weights.temporal.segments(kernels, hidden, self.cache, wide, cross_qkv.flatten(2)[:, :, None])
        stages = [
            Stage("embed", [Segment(embed)]),
            Stage("backbone", [*layers, Segment(hand_over, tensors_of(weights.to_depth))]),
        ]
        guidance, following = self._guidance if branches > 1 else None, x.view(len(span.slots), branches, -1)
        for codebook, (head, table) in enumerate(zip(weights.heads, [*weights.depth_tables, None], strict=True)):
            state = self._depth_head if codebook else self._first_head
            draw = Sample(
                self.rows, state, codebook, head.outputs, table=table, guidance=guidance, soft_cap=constants.SOFT_CAP
            )
            layers = weights.depth.segments(kernels, x, self._depth_cache, wide.at(codebook))
            code = draw_segment(kernels, x, weights.depth.norm, head, draw, span, following)
            stages.append(Stage(f"depth {codebook + 1}", [*layers, code]))
        return Step("frame", [*stages, Stage("advance", [Segment(self.rows.advance)])])
