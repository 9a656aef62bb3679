"""The sizes and tensors that a Mimi config describes, under the names that `transformers` gives them."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from ..layers.config import DecoderConfig
from ..loading.checkpoint import RawConfig
from ..loading.weights import Shapes, biased_shapes

STEPS_PER_FRAME = 2  # of the transformer
UPSAMPLE = "upsample.conv"
UNUSED_TENSORS = r"quantizer\."  # a flag for each table, and codebooks beyond the model's
FIXED = {"audio_channels": 1, "use_causal_conv": True, "use_conv_shortcut": False, "pad_mode": "constant"}
DEFAULTS: dict[str, Any] = {  # those of `transformers`, which are the published model's
    **FIXED,
    **{"sampling_rate": 24000, "upsampling_ratios": [8, 6, 5, 4], "upsample_groups": 512, "trim_right_ratio": 1},
    **{"num_filters": 64, "kernel_size": 7, "last_kernel_size": 3, "residual_kernel_size": 3, "compress": 2},
    **{"num_residual_layers": 1, "dilation_growth_rate": 2, "vector_quantization_hidden_dimension": 256},
    **{"codebook_size": 2048, "num_quantizers": 32, "num_semantic_quantizers": 1, "sliding_window": 250},
    **{"hidden_size": 512, "intermediate_size": 2048, "num_hidden_layers": 8, "num_attention_heads": 8},
    **{"num_key_value_heads": 8, "hidden_act": "gelu", "norm_eps": 1e-5, "rope_theta": 10_000},
}


class ConvConfig(NamedTuple):
    name: str
    inputs: int
    outputs: int
    taps: int
    stride: int = 1
    dilation: int = 1


class MimiEncoderConfig:
    """For the first `codebooks` codebooks of an encoder whose tensors' names begin with `prefix`."""

    def __init__(self, raw: RawConfig, prefix: str, codebooks: int, window: int | None) -> None:
        raw = raw.with_defaults(**DEFAULTS)
        for key, value in FIXED.items():
            raw.expect(key, value)
        self.sample_rate, self.codebook_size = raw.size("sampling_rate"), raw.size("codebook_size")
        self.code_width = raw.size("vector_quantization_hidden_dimension")
        self.samples_per_frame = math.prod(raw.sizes("upsampling_ratios")) * STEPS_PER_FRAME
        self.blocks = list(encoder_blocks(raw, f"{prefix}encoder.layers"))
        kinds = {"layer_scales": True, "gated": False, "layer_norms": True, "final_norm": False}
        self.transformer = DecoderConfig.from_config(raw, f"{prefix}encoder_transformer", window=window, **kinds)
        self.downsample = f"{prefix}downsample.conv"
        raw.size("num_quantizers", codebooks)
        semantic = min(raw.size("num_semantic_quantizers"), codebooks)
        self.quantizers = {  # each takes its codes from the same latent
            f"{prefix}quantizer.{kind}_residual_vector_quantizer": count
            for kind, count in (("semantic", semantic), ("acoustic", codebooks - semantic))
        }

    def shapes(self) -> Shapes:
        width = self.transformer.width
        shapes = self.transformer.shapes() | {f"{self.downsample}.weight": (width, width, 2 * STEPS_PER_FRAME)}
        shapes |= conv_shapes(conv for block in self.blocks for conv in block)
        for quantizer, table in self.codebook_names():
            shapes[f"{quantizer}.input_proj.weight"] = (self.code_width, width, 1)
            shapes[f"{table}.embed_sum"] = (self.codebook_size, self.code_width)
            shapes[f"{table}.cluster_usage"] = (self.codebook_size,)
        return shapes

    def codebook_names(self) -> list[tuple[str, str]]:
        """For each codebook, the names of its quantizer and of its table."""
        return [(name, f"{name}.layers.{n}.codebook") for name, count in self.quantizers.items() for n in range(count)]


class MimiConfig:
    """A whole Mimi. Its decoder is its encoder's mirror, and both see only their window, as in `transformers` 5."""

    def __init__(self, raw: RawConfig, codebooks: int) -> None:
        raw.expect("model_type", "mimi")
        raw = raw.with_defaults(**DEFAULTS)
        raw.expect("trim_right_ratio", 1)
        self.encoder = encoder = MimiEncoderConfig(raw, "", codebooks, raw.size("sliding_window"))
        self.sample_rate, self.samples_per_frame = encoder.sample_rate, encoder.samples_per_frame
        self.codebook_size = encoder.codebook_size
        self.transformer = replace(encoder.transformer, prefix="decoder_transformer")
        self.upsample_groups = raw.size("upsample_groups")
        self.upsampler = UpsamplerConfig(raw, "decoder.layers")

    def shapes(self) -> Shapes:
        width = self.transformer.width
        shapes = self.encoder.shapes() | self.transformer.shapes()
        shapes[f"{UPSAMPLE}.weight"] = (width, width // self.upsample_groups, 2 * STEPS_PER_FRAME)
        for name in self.encoder.quantizers:
            shapes[f"{name}.output_proj.weight"] = (width, self.encoder.code_width, 1)
        return shapes | self.upsampler.shapes()


class UpsamplerConfig:
    """The convolutions from the decoder's transformer to the sound. Their names begin with `layers`."""

    def __init__(self, raw: RawConfig, layers: str, transposed: str = "conv") -> None:
        strides = raw.sizes("upsampling_ratios")
        width, number = raw.size("num_filters") * 2 ** len(strides), 2
        self.entry = ConvConfig(f"{layers}.0.conv", raw.size("hidden_size"), width, raw.size("kernel_size"))
        self.stages: list[tuple[ConvConfig, list[tuple[ConvConfig, ConvConfig]]]] = []  # transposed, then units
        for stride in strides:
            units = _units(raw, layers, number + 1, width // 2)
            upsample = ConvConfig(f"{layers}.{number}.{transposed}", width, width // 2, 2 * stride, stride)
            self.stages.append((upsample, units))
            width, number = width // 2, number + len(units) + 2
        self.exit = ConvConfig(f"{layers}.{number}.conv", width, 1, raw.size("last_kernel_size"))

    def shapes(self) -> Shapes:
        shapes: Shapes = {}
        for up, _ in self.stages:
            shapes |= biased_shapes(up.name, up.inputs, up.outputs, up.taps, outputs=up.outputs)
        inner = (conv for _, units in self.stages for unit in units for conv in unit)
        return shapes | conv_shapes([self.entry, *inner, self.exit])


def conv_shapes(convs: Iterable[ConvConfig]) -> Shapes:
    shapes: Shapes = {}
    for conv in convs:
        shapes |= biased_shapes(conv.name, conv.outputs, conv.inputs, conv.taps)
    return shapes


def encoder_blocks(raw: RawConfig, layers: str) -> Iterator[tuple[ConvConfig, ...]]:
    """The encoder's. A block of two convolutions is a residual unit. The activations between take a number too."""
    width, number = raw.size("num_filters"), 1
    yield (ConvConfig(f"{layers}.0.conv", 1, width, raw.size("kernel_size")),)
    for stride in reversed(raw.sizes("upsampling_ratios")):
        units = _units(raw, layers, number, width)
        yield from units
        number += len(units) + 2
        yield (ConvConfig(f"{layers}.{number - 1}.conv", width, 2 * width, 2 * stride, stride),)
        width *= 2
    last = f"{layers}.{number + 1}.conv"
    yield (ConvConfig(last, width, raw.size("hidden_size"), raw.size("last_kernel_size")),)


def _units(raw: RawConfig, layers: str, first_number: int, width: int) -> list[tuple[ConvConfig, ConvConfig]]:
    inner, taps = width // raw.size("compress"), raw.size("residual_kernel_size")
    units = []
    for depth in range(raw.size("num_residual_layers")):
        unit, dilation = f"{layers}.{first_number + depth}.block", raw.size("dilation_growth_rate") ** depth
        widen = ConvConfig(f"{unit}.3.conv", inner, width, 1)
        units.append((ConvConfig(f"{unit}.1.conv", width, inner, taps, dilation=dilation), widen))
    return units
