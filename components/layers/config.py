"""Filling the decoder core from a checkpoint. Names and config keys are those of `transformers` by default."""

from dataclasses import dataclass, replace
from typing import Any

import torch

from ..graph.placement import StreamedLayer
from ..kernels.base import Activation, Attention, Linear, Norm
from ..loading.checkpoint import RawConfig
from ..loading.weights import Shapes, WeightReader, biased_shapes
from .decoder import Decoder, Layer
from .rope import rope_frequencies, split_rope_pairs

TABLE, HEAD = "model.embed_tokens.weight", "lm_head.weight"


def attention_sizes(raw: RawConfig, *keys: str) -> tuple[int, int, int]:
    """From the keys for the heads, the KV heads and the head size."""
    heads, kv_heads, head_dim = map(raw.size, keys)
    if heads % kv_heads:
        raise raw.fault(keys[1], f"a divisor of the {heads} heads")
    if head_dim % 2:
        raise raw.fault(keys[2], "an even number")
    return heads, kv_heads, head_dim


@dataclass(frozen=True)
class LayerNames:
    """Of a layer's tensors. Where one name stands for several projections, they are stored stacked."""

    attention_norm: str = "input_layernorm"
    attention: str = "self_attn"
    qkv: tuple[str, ...] = ("q_proj", "k_proj", "v_proj")
    attention_out: str = "o_proj"
    mlp_norm: str = "post_attention_layernorm"
    mlp: str = "mlp"  # empty if its projections lie in the layer itself
    up: tuple[str, ...] = ("gate_proj", "up_proj")
    down: str = "down_proj"
    attention_scale: str = "self_attn_layer_scale.scale"
    mlp_scale: str = "mlp_layer_scale.scale"


@dataclass(frozen=True)
class DecoderConfig:
    prefix: str  # of the tensors' names
    layers: int
    width: int
    heads: int
    kv_heads: int
    head_dim: int
    mlp: int
    eps: float
    frequencies: tuple[float, ...]
    windows: tuple[int | None, ...]  # each layer's sliding window
    attention_biases: str = ""  # the letters of the projections that have one
    head_norms: bool = False
    layer_scales: bool = False  # a vector on each branch, before it is added
    mlp_bias: bool = False
    gated: bool = True  # else the MLP is plain GELU
    layer_norms: bool = False  # in place of RMS norms
    final_norm: bool = True
    scale: float | None = None  # of attention's scores; None is one over the root of the head size
    names: LayerNames = LayerNames()
    gelu: Activation = "gelu"  # or "gelu_tanh", of an MLP that is not gated
    interleaved_rope: bool = False  # the checkpoint's RoPE pairs neighbours; such projections have no bias or head norm

    @classmethod
    def from_config(cls, raw: RawConfig, prefix: str, *, window: int | None = None, **kinds: Any) -> "DecoderConfig":
        """`kinds` are the fields that no config states, such as `head_norms`."""
        gated, width, layers = kinds.get("gated", True), raw.size("hidden_size"), raw.size("num_hidden_layers")
        raw.expect("hidden_act", "silu" if gated else "gelu")
        heads = raw.size("num_attention_heads")
        raw = raw.with_defaults(head_dim=width // heads, num_key_value_heads=heads)
        sizes = attention_sizes(raw, "num_attention_heads", "num_key_value_heads", "head_dim")
        return cls(
            *(prefix, layers, width, *sizes, raw.size("intermediate_size")),
            eps=raw.number("norm_eps" if kinds.get("layer_norms") else "rms_norm_eps"),
            frequencies=rope_frequencies(raw, sizes[2]),
            windows=(window,) * layers,
            attention_biases="qkvo" if raw.get("attention_bias") else "",
            mlp_bias=bool(raw.get("mlp_bias")),
            names=LayerNames() if gated else LayerNames(up=("fc1",), down="fc2"),
            **kinds,
        )

    @property
    def cache_sizes(self) -> tuple[int, int, int]:
        return self.layers, self.kv_heads, self.head_dim

    def shapes(self) -> Shapes:
        layer = self._layer_shapes()
        shapes = {
            f"{self.prefix}.layers.{n}.{name}": shape for n in range(self.layers) for name, shape in layer.items()
        }
        return shapes | (self._norm_shapes(f"{self.prefix}.norm") if self.final_norm else {})

    def _norm_shapes(self, name: str) -> Shapes:
        return biased_shapes(name, self.width) if self.layer_norms else {f"{name}.weight": (self.width,)}

    def _layer_shapes(self) -> Shapes:
        width, queries, keys = self.width, self.heads * self.head_dim, self.kv_heads * self.head_dim
        names = self.names
        layer = self._norm_shapes(names.attention_norm) | self._norm_shapes(names.mlp_norm)
        for branch, parts, outputs, inputs in [
            (names.attention, names.qkv, [queries, keys, keys], width),
            (names.attention, [names.attention_out], [width], queries),
            (names.mlp, names.up, [self.mlp] * (1 + self.gated), width),
            (names.mlp, [names.down], [width], self.mlp),
        ]:
            for part, size in zip(parts, outputs if len(parts) > 1 else [sum(outputs)], strict=True):
                name = _dotted(branch, part)
                biased = self.mlp_bias if branch == names.mlp else part[0] in self.attention_biases
                layer |= biased_shapes(name, size, inputs) if biased else {f"{name}.weight": (size, inputs)}
        if self.head_norms:
            layer |= {f"{names.attention}.{letter}_norm.weight": (self.head_dim,) for letter in "qk"}
        if self.layer_scales:
            layer |= dict.fromkeys((names.attention_scale, names.mlp_scale), (width,))
        return layer

    def load(self, reader: WeightReader, resident: object = None) -> Decoder:
        """Read a backbone last, and give all the other weights as `resident`: its layers may then be streamed."""
        frequencies = torch.tensor(self.frequencies * 2, dtype=torch.float32, device="cpu").to(reader.device)
        norm = reader.norm(f"{self.prefix}.norm", self.eps) if self.final_norm else None
        reader = reader.compact()
        placing = replace(reader, placement=None) if resident is None else reader

        def read(n: int, home: StreamedLayer | None) -> Layer:
            into = reader if home is None else replace(reader, allocate=home.allocate)
            return self._load_layer(into, n, frequencies, home)

        return Decoder(placing.read_backbone(self.layers, self._layer_shapes().values(), [resident, norm], read), norm)

    def with_own_attention(self, other: Decoder, reader: WeightReader) -> Decoder:
        """A stack that shares all of `other` but the attention's projections, which are this config's."""
        reader = reader.compact()
        layers = [replace(layer, **self._attention_projections(reader, n)) for n, layer in enumerate(other.layers)]
        return replace(other, layers=layers)

    def _load_layer(self, reader: WeightReader, n: int, frequencies: torch.Tensor, home: StreamedLayer | None) -> Layer:
        prefix, names = f"{self.prefix}.layers.{n}", self.names

        def norm(name: str) -> Norm:
            return reader.norm(f"{prefix}.{name}", self.eps)

        query_norm, key_norm = (
            norm(f"{names.attention}.{letter}_norm") if self.head_norms else None for letter in "qk"
        )
        sizes, scale = (self.heads, self.kv_heads, self.head_dim), self.scale or self.head_dim**-0.5
        return Layer(
            attention_norm=norm(names.attention_norm),
            **self._attention_projections(reader, n),
            attention=Attention(*sizes, scale, frequencies, query_norm, key_norm, self.windows[n]),
            mlp_norm=norm(names.mlp_norm),
            up=reader.linear(*(_dotted(prefix, names.mlp, name) for name in names.up)),
            activation="swiglu" if self.gated else self.gelu,
            down=self._branch_end(reader, prefix, _dotted(names.mlp, names.down), names.mlp_scale),
            streamed=home,
        )

    def _attention_projections(self, reader: WeightReader, n: int) -> dict[str, Any]:
        prefix, names = f"{self.prefix}.layers.{n}", self.names
        qkv = [f"{prefix}.{names.attention}.{name}" for name in names.qkv]
        out = f"{names.attention}.{names.attention_out}"
        return {
            "qkv": self._with_split_pairs(reader, qkv) if self.interleaved_rope else reader.linear(*qkv),
            "attention_out": self._branch_end(reader, prefix, out, names.attention_scale),
        }

    def _with_split_pairs(self, reader: WeightReader, names: list[str]) -> Linear:
        """Read a QKV projection, with the outputs of each query and key in the core's order."""
        weight = reader.read(*(f"{name}.weight" for name in names))
        rotated = weight[: (self.heads + self.kv_heads) * self.head_dim].unflatten(0, (-1, self.head_dim))
        rotated.copy_(split_rope_pairs(rotated, 1))
        return reader.packed(weight)

    def _branch_end(self, reader: WeightReader, prefix: str, name: str, scale: str) -> Linear:
        return reader.linear(f"{prefix}.{name}", scale=f"{prefix}.{scale}" if self.layer_scales else None)


def _dotted(*parts: str) -> str:
    return ".".join(filter(None, parts))
