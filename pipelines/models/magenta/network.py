"""Magenta RealTime 2 on the device. Its tensors are JAX's: a kernel's inputs come first."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from ....components.cache.kv_cache import KVCache
from ....components.graph.placement import StreamedLayer
from ....components.graph.step import Segment, Stage, Step
from ....components.kernels.base import Attention, Kernels, Linear, Norm
from ....components.layers.decoder import CrossAttention, Decoder, Layer
from ....components.loading.weights import WeightReader
from ....components.runtime.rows import Batch
from ....components.runtime.streams import upload
from ...contract.network import Head, Network, SlotResources
from . import config as constants
from .config import DEPTH_BODY, ENCODER, EPS, RESERVED_IDS, STYLE, STYLE_LEVELS, MagentaConfig, StackConfig
from .controls import NewControls

BRANCHES = 3  # the real controls, and up to two negatives
# Where each control's rows begin in its table. The top bin of a guidance token reads the next channel's first row.
TABLE_OFFSETS = constants.CONTROL_OFFSET + np.concatenate(
    [np.arange(STYLE_LEVELS) * constants.STYLE_ROWS, np.cumsum([0, *constants.CHANNEL_ROWS[:-1]])]
)
LOG2_E = 1.442695041  # so that a stored scale of 0 means 1


@dataclass(eq=False, kw_only=True)
class MusicNetwork(Network):
    """Cross-attention's keys and values depend on the controls alone, so they are worked out only when those change."""

    style_table: torch.Tensor
    style_projection: Linear
    control_table: torch.Tensor  # of all controls but the style
    source_norm: Norm
    source_keys_values: Linear  # every temporal layer's, stacked
    code_table: torch.Tensor  # scaled, with the reserved ids first

    def allocate(self, resources: SlotResources) -> None:
        layers, table, codes = self.backbone.layers, self.code_table, resources.rows.codes
        shape = (len(layers), 2, layers[0].attention.heads, layers[0].attention.head_dim)
        self._cache = resources.cache
        self._code_offsets = RESERVED_IDS + torch.arange(len(codes), device=table.device) * self.heads[0].linear.outputs
        self._keys_values = table.new_zeros(BRANCHES * resources.rows.slots, *shape)
        self._new_ids = codes.new_zeros(BRANCHES, 1, len(TABLE_OFFSETS))
        self._new_keys_values = table.new_zeros(BRANCHES, *shape)
        encode = Segment(partial(self._run_encoder, resources.ops))
        self._encode = resources.capture(Step("controls", [Stage("encode", [encode])]))

    def update(self, slot: int, extra: NewControls) -> None:
        rows = slice(BRANCHES * slot, BRANCHES * (slot + 1))
        if extra.controls is not None:
            upload(self._new_ids[: len(extra.controls), 0], extra.controls + TABLE_OFFSETS)
            self._encode()
            self._keys_values[rows] = self._new_keys_values
        if extra.flush:  # positions not yet written stay out of view
            cross_layers = slice(len(self.backbone.layers), None)
            self._cache.fill(cross_layers, rows, self._keys_values[rows].movedim(0, 2))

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


def read_network(config: MagentaConfig, window: int, reader: WeightReader) -> MusicNetwork:
    """`window` counts a frame's own position."""
    reader = reader.compact()

    def linear(weight: torch.Tensor, bias: torch.Tensor | None = None) -> Linear:
        return Linear(weight.to(reader.dtype).contiguous(), bias)

    def layer_norm(name: str) -> Norm:
        return Norm(reader.read(f"{name}/scale"), EPS, reader.read(f"{name}/bias"))

    temporal, codebooks = config.temporal, (config.codebooks, config.codes)
    table = reader.exact(constants.EMBEDDING) * math.sqrt(temporal.width)
    adapter = reader.exact(f"{DEPTH_BODY}/depth_input_adapter/kernel")
    heads = reader.read(f"{DEPTH_BODY}/to_logits/kernel").T[RESERVED_IDS:].unflatten(0, codebooks)
    biases = reader.read(f"{DEPTH_BODY}/to_logits/bias")[RESERVED_IDS:].clone().unflatten(0, codebooks)
    keys_values = (_keys_values(reader, f"{prefix}/cross_attention").to(reader.dtype) for prefix in temporal.prefixes)
    depth_layers = [_read_layer(config.depth, None, reader, n, None) for n in range(config.depth.layers)]
    depth = Decoder(depth_layers, layer_norm(f"{DEPTH_BODY}/final_ln"))
    tables = [*(table[RESERVED_IDS : -config.codes] @ adapter).to(reader.dtype).split(config.codes), None]
    resident: dict[str, Any] = {
        "heads": [
            Head(
                reader.packed(*own),
                "depth" if n else "main",
                depth=depth,
                next_input=tables[n],
                soft_cap=constants.SOFT_CAP,
            )
            for n, own in enumerate(zip(heads, biases, strict=True))
        ],
        "style_table": reader.read(f"{STYLE}/mulan_dequantizer/embedding"),
        "style_projection": linear(reader.read(f"{STYLE}/depth_input_adapter/kernel").T),
        "control_table": reader.read(constants.OTHER_CONTROLS),
        "source_norm": layer_norm(f"{ENCODER}/encoder_ln"),
        "source_keys_values": linear(torch.cat(list(keys_values))),
        "code_table": table.to(reader.dtype),
        "depth_projection": linear(adapter.T),
    }
    del table, adapter, heads
    width, inner, mlp = temporal.width, temporal.heads * temporal.head_dim, temporal.mlp
    matrices = [(3 * inner, width), (inner, width), (width, inner), (width, inner), (mlp, width), (width, mlp)]
    shapes = [(7 * width + mlp + 4 * inner,), *matrices]  # the first stands for all of a layer's vectors
    read_layer = partial(_read_layer, temporal, window, reader)
    layers = reader.read_backbone(temporal.layers, shapes, list(resident.values()), read_layer)
    return MusicNetwork(backbone=Decoder(layers, None), **resident)


def _read_layer(
    stack: StackConfig, window: int | None, reader: WeightReader, n: int, home: StreamedLayer | None
) -> Layer:
    prefix = stack.prefixes[n]
    linear = (reader if home is None else replace(reader, allocate=home.allocate)).packed

    def norm(branch: str, side: str) -> Norm:
        return Norm(reader.read(f"{prefix}/{branch}/{side}_norm/scale"), EPS)

    def attention(branch: str) -> Attention:
        names = [f"{prefix}/{branch}/attention/sink_{kind}_embeddings" for kind in ("key", "value")]
        sink = reader.read(*names) if stack.source_width else None
        no_turning = torch.zeros(stack.head_dim, device=reader.device)
        return Attention(stack.heads, stack.heads, stack.head_dim, 1.0, no_turning, window=window, sink=sink)

    def queries(branch: str) -> torch.Tensor:
        return reader.exact(f"{prefix}/{branch}/attention/query_projection/kernel").flatten(1).T

    def output(branch: str) -> Linear:
        return linear(reader.read(f"{prefix}/{branch}/output_projection/kernel").flatten(1))  # its outputs come first

    def dense(name: str) -> Linear:
        return linear(reader.read(f"{prefix}/ffn/{name}/kernel").T, reader.read(f"{prefix}/ffn/{name}/bias"))

    own, other, cross = "self_attention", "cross_attention", None
    if stack.source_width:
        cross = CrossAttention(
            norm(other, "pre"), linear(queries(other)), attention(other), output(other), norm(other, "post")
        )
    return Layer(
        attention_norm=norm(own, "pre"),
        qkv=linear(torch.cat([queries(own), _keys_values(reader, f"{prefix}/{own}")])),
        attention=attention(own),
        attention_out=output(own),
        after_attention=norm(own, "post"),
        cross=cross,
        mlp_norm=norm("ffn", "pre"),
        up=dense("ffn_layer1"),
        activation="gelu_tanh",
        down=dense("ffn_layer2"),
        after_mlp=norm("ffn", "post"),
        streamed=home,
    )


def _keys_values(reader: WeightReader, branch: str) -> torch.Tensor:
    """Stacked, in float32. The query's learned scale goes into the keys, since the sink's key must not have it."""
    keys, values = (reader.exact(f"{branch}/attention/{kind}_projection/kernel") for kind in ("key", "value"))
    scale = LOG2_E * F.softplus(reader.exact(f"{branch}/attention/per_dim_scale")) / math.sqrt(keys.shape[2])
    return torch.cat([(keys * scale).flatten(1).T, values.flatten(1).T])
