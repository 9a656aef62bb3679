"""Filling the decoder core from a checkpoint that names its sizes and tensors as `transformers` does."""

import math
from dataclasses import dataclass

import torch

from stepgraph.components.graph.placement import Placement, StreamedLayer
from stepgraph.components.kernels.operands import Attention, Linear, Norm
from stepgraph.components.loading.config import Config
from stepgraph.components.loading.weights import Shapes, WeightReader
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

    @classmethod
    def from_config(
        cls, config: Config, prefix: str, *, head_norms: bool, layer_scales: bool = False, window: int | None = None
    ) -> "DecoderLayout":
        config.expect("hidden_act", "silu")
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
            eps=config.number("rms_norm_eps"),
            frequencies=rope_frequencies(config, head_dim),
            attention_biases="qkvo" if config.get("attention_bias") else "",
            head_norms=head_norms,
            layer_scales=layer_scales,
            windows=(window,) * layers,
        )

    def shapes(self) -> Shapes:
        layer = self._layer_shapes()
        shapes = {
            f"{self.prefix}.layers.{n}.{name}": shape for n in range(self.layers) for name, shape in layer.items()
        }
        return shapes | {f"{self.prefix}.norm.weight": (self.width,)}

    def _layer_shapes(self) -> Shapes:
        width, queries, keys = self.width, self.heads * self.head_dim, self.kv_heads * self.head_dim
        layer: Shapes = {"input_layernorm.weight": (width,), "post_attention_layernorm.weight": (width,)}
        attention = {"q": (queries, width), "k": (keys, width), "v": (keys, width), "o": (width, queries)}
        mlp = {"gate": (self.mlp, width), "up": (self.mlp, width), "down": (width, self.mlp)}
        for branch, projections in (("self_attn", attention), ("mlp", mlp)):
            for name, shape in projections.items():
                layer[f"{branch}.{name}_proj.weight"] = shape
                if self.mlp_bias if branch == "mlp" else name in self.attention_biases:
                    layer[f"{branch}.{name}_proj.bias"] = shape[:1]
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
        return Decoder(layers, Norm(reader.read(f"{self.prefix}.norm.weight"), self.eps))

    def _load_layer(self, reader: WeightReader, n: int, frequencies: torch.Tensor, home: StreamedLayer | None) -> Layer:
        prefix = f"{self.prefix}.layers.{n}"

        def norm(name: str) -> Norm:
            return Norm(reader.read(f"{prefix}.{name}.weight"), self.eps)

        def branch_end(branch: str, name: str) -> Linear:
            scale = f"{prefix}.{branch}_layer_scale.scale" if self.layer_scales else None
            return reader.linear(f"{prefix}.{branch}.{name}", scale=scale)

        query_norm, key_norm = (norm(f"self_attn.{letter}_norm") if self.head_norms else None for letter in "qk")
        sizes = self.heads, self.kv_heads, self.head_dim
        return Layer(
            attention_norm=norm("input_layernorm"),
            qkv=reader.linear(*(f"{prefix}.self_attn.{letter}_proj" for letter in "qkv")),
            attention=Attention(*sizes, self.head_dim**-0.5, frequencies, query_norm, key_norm, self.windows[n]),
            attention_out=branch_end("self_attn", "o_proj"),
            mlp_norm=norm("post_attention_layernorm"),
            gate_up=reader.linear(f"{prefix}.mlp.gate_proj", f"{prefix}.mlp.up_proj"),
            down=branch_end("mlp", "down_proj"),
            streamed=home,
        )
