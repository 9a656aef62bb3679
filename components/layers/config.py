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

TABLE = "model.embed_tokens.weight"
"""This is the usual name of the token table in a checkpoint of `transformers`."""

HEAD = "lm_head.weight"
"""This is the usual name of the output head in a checkpoint of `transformers`."""


def attention_sizes(raw: RawConfig, *keys: str) -> tuple[int, int, int]:
    """Return the heads, the KV heads and the head size under these three keys, and check that they fit together."""
    heads, kv_heads, head_dim = map(raw.size, keys)
    if heads % kv_heads:
        raise raw.fault(keys[1], f"a divisor of the {heads} heads")
    if head_dim % 2:
        raise raw.fault(keys[2], "an even number")
    return heads, kv_heads, head_dim


@dataclass(frozen=True)
class LayerNames:
    """The names of a layer's tensors in a checkpoint. The defaults are Llama's.

    Where one name stands for several projections, the checkpoint stores them stacked.
    """

    attention_norm: str = "input_layernorm"
    """This names the norm before the attention."""

    attention: str = "self_attn"
    """This names the module that holds the attention's projections."""

    qkv: tuple[str, ...] = ("q_proj", "k_proj", "v_proj")
    """These name the projections of the query, the keys and the values."""

    attention_out: str = "o_proj"
    """This names the attention's output projection."""

    mlp_norm: str = "post_attention_layernorm"
    """This names the norm before the MLP."""

    mlp: str = "mlp"
    """This names the module that holds the MLP's projections. It is empty if they lie in the layer itself."""

    up: tuple[str, ...] = ("gate_proj", "up_proj")
    """These name the MLP's first projections, with the gate first."""

    down: str = "down_proj"
    """This names the MLP's last projection."""

    attention_scale: str = "self_attn_layer_scale.scale"
    """This names the vector that scales the attention's branch, in a stack with `layer_scales`."""

    mlp_scale: str = "mlp_layer_scale.scale"
    """This names the vector that scales the MLP's branch, in a stack with `layer_scales`."""


@dataclass(frozen=True)
class DecoderConfig:
    """The sizes and the kind of a stack of transformer layers, from which `load` makes a fused `Decoder`.

    Read one with `from_config`, and change its fields with `dataclasses.replace` where the stack is not like Llama's.
    """

    prefix: str
    """The names of the stack's tensors begin with this, as in `PREFIX.layers.0` and `PREFIX.norm`."""

    layers: int
    """The stack has this many layers."""

    width: int
    """The hidden state has this many channels."""

    heads: int
    """The query has this many heads."""

    kv_heads: int
    """The keys and the values have this many heads."""

    head_dim: int
    """Each head has this size."""

    mlp: int
    """The MLP has this many inner channels."""

    eps: float
    """The norms add this small number to the variance."""

    frequencies: tuple[float, ...]
    """RoPE turns each pair of a head by these radians for each position, as `rope_frequencies` gives them."""

    windows: tuple[int | None, ...]
    """Each layer has its sliding window here, or None if it sees the whole context."""

    attention_biases: str = ""
    """These letters, of `q`, `k`, `v` and `o`, name the attention's projections that have a bias."""

    head_norms: bool = False
    """If this is true, each head of the query and of the keys has a norm."""

    layer_scales: bool = False
    """If this is true, a vector scales each branch before it is added."""

    mlp_bias: bool = False
    """If this is true, the MLP's projections have biases."""

    gated: bool = True
    """If this is true, the MLP is SwiGLU. Otherwise it is a plain one with GELU."""

    layer_norms: bool = False
    """If this is true, the stack has layer norms in place of RMS norms."""

    final_norm: bool = True
    """If this is true, the stack ends with a norm."""

    scale: float | None = None
    """Attention's scores are multiplied by this number. None is one over the root of the head size."""

    names: LayerNames = LayerNames()
    """These `LayerNames` find each layer's tensors."""

    gelu: Activation = "gelu"
    """An MLP that is not gated has this activation, which is `"gelu"` or `"gelu_tanh"`."""

    interleaved_rope: bool = False
    """Set this if the checkpoint's RoPE pairs neighbours. Such a query and keys can have no bias or head norm."""

    @classmethod
    def from_config(cls, raw: RawConfig, prefix: str, *, window: int | None = None, **kinds: Any) -> "DecoderConfig":
        """Read a stack's sizes from the keys that `transformers` uses.

        `window` gives every layer a sliding window, and `kinds` are the fields that no config states, such as
        `head_norms`.
        """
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
        """These are the layers, the KV heads and the head size, as `AudioModel.cache_sizes` takes them."""
        return self.layers, self.kv_heads, self.head_dim

    def shapes(self) -> Shapes:
        """Return the name and the shape of each of the stack's tensors."""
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
        """Read the stack's weights, and return its `Decoder`.

        Load the backbone last, and give all the model's other weights as `resident`, so that its layers can be
        streamed.
        """
        frequencies = torch.tensor(self.frequencies * 2, dtype=torch.float32, device="cpu").to(reader.device)
        norm = reader.norm(f"{self.prefix}.norm", self.eps) if self.final_norm else None
        reader = reader.compact()
        placing = replace(reader, placement=None) if resident is None else reader

        def read(n: int, home: StreamedLayer | None) -> Layer:
            into = reader if home is None else replace(reader, allocate=home.allocate)
            return self._load_layer(into, n, frequencies, home)

        return Decoder(placing.read_backbone(self.layers, self._layer_shapes().values(), [resident, norm], read), norm)

    def with_own_attention(self, other: Decoder, reader: WeightReader) -> Decoder:
        """Return a stack that shares all of `other` but the attention's projections, which it reads by this config."""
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
