"""Filling the decoder core from a checkpoint that names its sizes and tensors as `transformers` does."""

import math
from dataclasses import dataclass

import torch

from stepgraph.components.graph.placement import Placement, StreamedLayer
from stepgraph.components.kernels.operands import Attention, Linear, Norm
from stepgraph.components.loading.config import Config
from stepgraph.components.loading.weights import Shapes, WeightReader, biased_shapes
from stepgraph.components.models.decoder import Decoder, Layer
from stepgraph.components.models.rope import rope_frequencies


@dataclass(frozen=True)
class DecoderLayout:
    prefix: str  # of the tensors' names
    layers: int
    width: int
    heads: int
    kv_heads: int
    head_dim: int
    mlp: int
    eps: float
    frequencies: tuple[float, ...]
    attention_biases: str  # the letters of the projections that have one
    head_norms: bool
    layer_scales: bool  # a vector on each branch, before it is added
    windows: tuple[int | None, ...]  # each layer's sliding window
    mlp_bias: bool = False
    gated: bool = True  # else the MLP is plain GELU
    layer_norms: bool = False  # in place of RMS norms
    final_norm: bool = True

    @classmethod
    def from_config(
        cls,
        config: Config,
        prefix: str,
        *,
        head_norms: bool,
        layer_scales: bool = False,
        window: int | None = None,
        gated: bool = True,
        layer_norms: bool = False,
        final_norm: bool = True,
    ) -> "DecoderLayout":
        config.expect("hidden_act", "silu" if gated else "gelu")
        heads, kv_heads = config.size("num_attention_heads"), config.size("num_key_value_heads")
        head_dim = config.size("head_dim")
        if heads % kv_heads:
            raise config.fault("num_key_value_heads", f"a divisor of the {heads} heads")
        if head_dim % 2:
            raise config.fault("head_dim", "an even number")
        layers = config.size("num_hidden_layers")
        return cls(
            prefix=prefix,
            layers=layers,
            width=config.size("hidden_size"),
            heads=heads,
            kv_heads=kv_heads,
            head_dim=head_dim,
            mlp=config.size("intermediate_size"),
            eps=config.number("norm_eps" if layer_norms else "rms_norm_eps"),
            frequencies=rope_frequencies(config, head_dim),
            attention_biases="qkvo" if config.get("attention_bias") else "",
            head_norms=head_norms,
            layer_scales=layer_scales,
            windows=(window,) * layers,
            gated=gated,
            layer_norms=layer_norms,
            final_norm=final_norm,
        )

    def shapes(self) -> Shapes:
        layer = self._layer_shapes()
        shapes = {
            f"{self.prefix}.layers.{n}.{name}": shape for n in range(self.layers) for name, shape in layer.items()
        }
        return shapes | (self._norm_shapes(f"{self.prefix}.norm") if self.final_norm else {})

    @property
    def _mlp_names(self) -> tuple[tuple[str, ...], str]:
        """Of the projections up, and of the one down."""
        return (("gate_proj", "up_proj"), "down_proj") if self.gated else (("fc1",), "fc2")

    def _norm_shapes(self, name: str) -> Shapes:
        return biased_shapes(name, self.width) if self.layer_norms else {f"{name}.weight": (self.width,)}

    def _layer_shapes(self) -> Shapes:
        width, queries, keys = self.width, self.heads * self.head_dim, self.kv_heads * self.head_dim
        layer = self._norm_shapes("input_layernorm") | self._norm_shapes("post_attention_layernorm")
        attention = {"q": (queries, width), "k": (keys, width), "v": (keys, width), "o": (width, queries)}
        ups, down = self._mlp_names
        projections = [
            *((f"self_attn.{key}_proj", shape, key in self.attention_biases) for key, shape in attention.items()),
            *((f"mlp.{up}", (self.mlp, width), self.mlp_bias) for up in ups),
            (f"mlp.{down}", (width, self.mlp), self.mlp_bias),
        ]
        for name, shape, biased in projections:
            layer |= biased_shapes(name, *shape) if biased else {f"{name}.weight": shape}
        if self.head_norms:
            layer |= {f"self_attn.{letter}_norm.weight": (self.head_dim,) for letter in "qk"}
        if self.layer_scales:
            layer |= {f"{branch}_layer_scale.scale": (width,) for branch in ("self_attn", "mlp")}
        return layer

    def load(self, reader: WeightReader, placement: Placement | None = None) -> Decoder:
        """With a `placement` this is the pipeline's backbone: load it last, once all else has been counted."""
        frequencies = torch.tensor(self.frequencies * 2, dtype=torch.float32, device="cpu").to(reader.device)
        homes: list[StreamedLayer | None] = [None] * self.layers
        if placement is not None:
            itemsize = reader.dtype.itemsize
            placement.keep(sum(shape[0] for shape in self.shapes().values() if len(shape) == 1) * itemsize)
            matrices = [math.prod(shape) * itemsize for shape in self._layer_shapes().values() if len(shape) > 1]
            homes = placement.place([matrices] * self.layers)
        layers = []
        for n, home in enumerate(homes):
            into = reader if home is None else WeightReader(reader.source, reader.device, reader.dtype, home.allocate)
            layers.append(self._load_layer(into, n, frequencies, home))
            if home is not None:
                home.store()
        return Decoder(layers, reader.norm(f"{self.prefix}.norm", self.eps) if self.final_norm else None)

    def _load_layer(self, reader: WeightReader, n: int, frequencies: torch.Tensor, home: StreamedLayer | None) -> Layer:
        prefix = f"{self.prefix}.layers.{n}"

        def norm(name: str) -> Norm:
            return reader.norm(f"{prefix}.{name}", self.eps)

        def branch_end(branch: str, name: str) -> Linear:
            scale = f"{prefix}.{branch}_layer_scale.scale" if self.layer_scales else None
            return reader.linear(f"{prefix}.{branch}.{name}", scale=scale)

        query_norm, key_norm = (norm(f"self_attn.{letter}_norm") if self.head_norms else None for letter in "qk")
        sizes = self.heads, self.kv_heads, self.head_dim
        ups, down = self._mlp_names
        return Layer(
            attention_norm=norm("input_layernorm"),
            qkv=reader.linear(*(f"{prefix}.self_attn.{letter}_proj" for letter in "qkv")),
            attention=Attention(*sizes, self.head_dim**-0.5, frequencies, query_norm, key_norm, self.windows[n]),
            attention_out=branch_end("self_attn", "o_proj"),
            mlp_norm=norm("post_attention_layernorm"),
            up=reader.linear(*(f"{prefix}.mlp.{up}" for up in ups)),
            activation="swiglu" if self.gated else "gelu",
            down=branch_end("mlp", down),
            streamed=home,
        )
