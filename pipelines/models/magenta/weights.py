"""Filling the decoder core from Magenta RealTime 2's tensors, which are JAX's: a kernel's inputs come first."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

from ....components.graph.placement import Placement, StreamedLayer, load_layers
from ....components.kernels.operands import Attention, Linear, Norm, bytes_of
from ....components.layers.decoder import CrossAttention, Decoder, Layer
from ....components.loading.weights import WeightReader
from ...network import Head
from .config import (
    DEPTH_BODY,
    EMBEDDING,
    ENCODER,
    EPS,
    OTHER_CONTROLS,
    RESERVED_IDS,
    SOFT_CAP,
    STYLE,
    MagentaConfig,
    StackConfig,
)
from .network import MusicNetwork

LOG2_E = 1.442695041  # so that a stored scale of 0 means 1


def read_network(config: MagentaConfig, window: int, reader: WeightReader, placement: Placement) -> MusicNetwork:
    """`window` counts a frame's own position."""

    def linear(weight: torch.Tensor, bias: torch.Tensor | None = None) -> Linear:
        return Linear(weight.to(reader.dtype).contiguous(), bias)

    def layer_norm(name: str) -> Norm:
        return Norm(reader.read(f"{name}/scale"), EPS, reader.read(f"{name}/bias"))

    temporal, codebooks = config.temporal, (config.codebooks, config.codes)
    table = reader.exact(EMBEDDING) * math.sqrt(temporal.width)
    adapter = reader.exact(f"{DEPTH_BODY}/depth_input_adapter/kernel")
    heads = reader.read(f"{DEPTH_BODY}/to_logits/kernel").T[RESERVED_IDS:].unflatten(0, codebooks)
    biases = reader.read(f"{DEPTH_BODY}/to_logits/bias")[RESERVED_IDS:].clone().unflatten(0, codebooks)
    keys_values = (_keys_values(reader, f"{prefix}/cross_attention").to(reader.dtype) for prefix in temporal.prefixes)
    depth_layers = [_read_layer(config.depth, None, reader, n, None) for n in range(config.depth.layers)]
    depth = Decoder(depth_layers, layer_norm(f"{DEPTH_BODY}/final_ln"))
    tables = [*(table[RESERVED_IDS : -config.codes] @ adapter).to(reader.dtype).split(config.codes), None]
    resident: dict[str, Any] = {
        "heads": [
            Head(reader.packed(*own), "depth" if n else "main", depth=depth, next_input=tables[n], soft_cap=SOFT_CAP)
            for n, own in enumerate(zip(heads, biases, strict=True))
        ],
        "style_table": reader.read(f"{STYLE}/mulan_dequantizer/embedding"),
        "style_projection": linear(reader.read(f"{STYLE}/depth_input_adapter/kernel").T),
        "control_table": reader.read(OTHER_CONTROLS),
        "source_norm": layer_norm(f"{ENCODER}/encoder_ln"),
        "source_keys_values": linear(torch.cat(list(keys_values))),
        "code_table": table.to(reader.dtype),
        "depth_projection": linear(adapter.T),
    }
    del table, adapter, heads
    width, inner, mlp = temporal.width, temporal.heads * temporal.head_dim, temporal.mlp
    shapes = [(3 * inner, width), (inner, width), (width, inner), (width, inner), (mlp, width), (width, mlp)]
    vectors, matrices = reader.layer_bytes([(7 * width + mlp + 4 * inner,), *shapes])
    placement.keep(bytes_of(list(resident.values())) + temporal.layers * vectors)
    layers = load_layers(placement.place([matrices] * temporal.layers), partial(_read_layer, temporal, window, reader))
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
