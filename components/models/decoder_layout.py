"""Filling the decoder core from a checkpoint that names its sizes and tensors as `transformers` does."""

from dataclasses import dataclass

import torch

from stepgraph.components.kernels.operands import Attention, Linear, Norm
from stepgraph.components.loading.config import Config
from stepgraph.components.loading.weights import Shapes, WeightReader
from stepgraph.components.models.decoder import Decoder, Layer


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
    rope_base: float
    attention_bias: bool
    head_norms: bool
    layer_scales: bool  # a vector on each branch, before it is added
    window: int | None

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
        # transformers 5 moves the base when it saves a config again.
        rope = config.section("rope_parameters") if "rope_parameters" in config else config
        return cls(
            prefix=prefix,
            layers=config.size("num_hidden_layers"),
            width=config.size("hidden_size"),
            heads=heads,
            kv_heads=kv_heads,
            head_dim=head_dim,
            mlp=config.size("intermediate_size"),
            eps=config.number("rms_norm_eps"),
            rope_base=rope.number("rope_theta"),
            attention_bias=bool(config.get("attention_bias")),
            head_norms=head_norms,
            layer_scales=layer_scales,
            window=window,
        )

    def shapes(self) -> Shapes:
        width, queries, keys = self.width, self.heads * self.head_dim, self.kv_heads * self.head_dim
        layer: Shapes = {
            "input_layernorm.weight": (width,),
            "post_attention_layernorm.weight": (width,),
            "mlp.gate_proj.weight": (self.mlp, width),
            "mlp.up_proj.weight": (self.mlp, width),
            "mlp.down_proj.weight": (width, self.mlp),
        }
        projections = {"q": (queries, width), "k": (keys, width), "v": (keys, width), "o": (width, queries)}
        for letter, shape in projections.items():
            layer[f"self_attn.{letter}_proj.weight"] = shape
            if self.attention_bias:
                layer[f"self_attn.{letter}_proj.bias"] = shape[:1]
        if self.head_norms:
            layer |= {f"self_attn.{letter}_norm.weight": (self.head_dim,) for letter in "qk"}
        if self.layer_scales:
            layer |= {f"{branch}_layer_scale.scale": (width,) for branch in ("self_attn", "mlp")}
        shapes = {
            f"{self.prefix}.layers.{n}.{name}": shape for n in range(self.layers) for name, shape in layer.items()
        }
        return shapes | {f"{self.prefix}.norm.weight": (width,)}

    def load(self, reader: WeightReader) -> Decoder:
        exponents = torch.arange(0, self.head_dim, 2, dtype=torch.float32) / self.head_dim
        frequencies = (1.0 / self.rope_base**exponents).repeat(2).to(reader.device)
        layers = [self._load_layer(reader, f"{self.prefix}.layers.{n}", frequencies) for n in range(self.layers)]
        return Decoder(layers, Norm(reader.read(f"{self.prefix}.norm.weight"), self.eps), self.window)

    def _load_layer(self, reader: WeightReader, prefix: str, frequencies: torch.Tensor) -> Layer:
        def norm(name: str) -> Norm:
            return Norm(reader.read(f"{prefix}.{name}.weight"), self.eps)

        def branch_end(branch: str, name: str) -> Linear:
            scale = f"{prefix}.{branch}_layer_scale.scale" if self.layer_scales else None
            return reader.linear(f"{prefix}.{branch}.{name}", scale=scale)

        head_norms = (norm("self_attn.q_norm"), norm("self_attn.k_norm")) if self.head_norms else (None, None)
        scale = self.head_dim**-0.5
        return Layer(
            attention_norm=norm("input_layernorm"),
            qkv=reader.linear(*(f"{prefix}.self_attn.{letter}_proj" for letter in "qkv")),
            attention=Attention(self.heads, self.kv_heads, self.head_dim, scale, frequencies, *head_norms),
            attention_out=branch_end("self_attn", "o_proj"),
            mlp_norm=norm("post_attention_layernorm"),
            gate_up=reader.linear(f"{prefix}.mlp.gate_proj", f"{prefix}.mlp.up_proj"),
            down=branch_end("mlp", "down_proj"),
        )
