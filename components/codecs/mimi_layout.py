"""The sizes and tensors that a Mimi config describes, under the names that `transformers` gives them."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from stepgraph.components.loading.config import Config
from stepgraph.components.loading.weights import Shapes, biased_shapes
from stepgraph.components.models.decoder_layout import DecoderLayout

STEPS_PER_FRAME = 2  # of the transformer
UPSAMPLE = "upsample.conv"
UNUSED_TENSORS = r"quantizer\."  # a flag for each table, and codebooks beyond the model's
FIXED = {"audio_channels": 1, "use_causal_conv": True, "use_conv_shortcut": False, "pad_mode": "constant"}


class ConvLayout(NamedTuple):
    name: str
    inputs: int
    outputs: int
    taps: int
    stride: int = 1
    dilation: int = 1


class MimiEncoderLayout:
    """For the first `codebooks` codebooks of an encoder whose tensors' names begin with `prefix`."""

    def __init__(self, config: Config, prefix: str, codebooks: int, window: int | None) -> None:
        for key, value in FIXED.items():
            config.with_defaults(**FIXED).expect(key, value)
        self.sample_rate, self.codebook_size = config.size("sampling_rate"), config.size("codebook_size")
        self.code_width = config.size("vector_quantization_hidden_dimension")
        self.samples_per_frame = math.prod(config.sizes("upsampling_ratios")) * STEPS_PER_FRAME
        self.blocks = list(_blocks(config, f"{prefix}encoder.layers"))
        self.transformer = DecoderLayout.from_config(
            config,
            f"{prefix}encoder_transformer",
            head_norms=False,
            layer_scales=True,
            window=window,
            gated=False,
            layer_norms=True,
            final_norm=False,
        )
        self.downsample = f"{prefix}downsample.conv"
        config.size("num_quantizers", codebooks)
        semantic = min(config.size("num_semantic_quantizers"), codebooks)
        self.quantizers = {  # each takes its codes from the same latent
            f"{prefix}quantizer.{kind}_residual_vector_quantizer": count
            for kind, count in (("semantic", semantic), ("acoustic", codebooks - semantic))
        }

    def shapes(self) -> Shapes:
        width = self.transformer.width
        shapes = self.transformer.shapes() | {f"{self.downsample}.weight": (width, width, 2 * STEPS_PER_FRAME)}
        for conv in (conv for block in self.blocks for conv in block):
            shapes |= biased_shapes(conv.name, conv.outputs, conv.inputs, conv.taps)
        for quantizer, table in self.codebook_names():
            shapes[f"{quantizer}.input_proj.weight"] = (self.code_width, width, 1)
            shapes[f"{table}.embed_sum"] = (self.codebook_size, self.code_width)
            shapes[f"{table}.cluster_usage"] = (self.codebook_size,)
        return shapes

    def codebook_names(self) -> list[tuple[str, str]]:
        """For each codebook, the names of its quantizer and of its table."""
        return [(name, f"{name}.layers.{n}.codebook") for name, count in self.quantizers.items() for n in range(count)]


class MimiLayout:
    """A whole Mimi. Its decoder is its encoder's mirror, and both see only their window, as in `transformers` 5."""

    def __init__(self, config: Config, codebooks: int) -> None:
        config.expect("model_type", "mimi")
        config.with_defaults(trim_right_ratio=1).expect("trim_right_ratio", 1)
        self.encoder = encoder = MimiEncoderLayout(config, "", codebooks, config.size("sliding_window"))
        self.sample_rate, self.samples_per_frame = encoder.sample_rate, encoder.samples_per_frame
        self.codebook_size, self.frames_per_second = encoder.codebook_size, self.sample_rate / self.samples_per_frame
        self.transformer = replace(encoder.transformer, prefix="decoder_transformer")
        self.upsample_groups = config.size("upsample_groups")
        strides, layers = config.sizes("upsampling_ratios"), "decoder.layers"
        width, number = config.size("num_filters") * 2 ** len(strides), 2
        self.entry = ConvLayout(f"{layers}.0.conv", self.transformer.width, width, config.size("kernel_size"))
        self.stages: list[tuple[ConvLayout, list[tuple[ConvLayout, ConvLayout]]]] = []  # transposed, then units
        for stride in strides:
            units = _units(config, layers, number + 1, width // 2)
            self.stages.append((ConvLayout(f"{layers}.{number}.conv", width, width // 2, 2 * stride, stride), units))
            width, number = width // 2, number + len(units) + 2
        self.exit = ConvLayout(f"{layers}.{number}.conv", width, 1, config.size("last_kernel_size"))

    def shapes(self) -> Shapes:
        width = self.transformer.width
        shapes = self.encoder.shapes() | self.transformer.shapes()
        shapes[f"{UPSAMPLE}.weight"] = (width, width // self.upsample_groups, 2 * STEPS_PER_FRAME)
        shapes |= {
            f"{name}.output_proj.weight": (width, self.encoder.code_width, 1) for name in self.encoder.quantizers
        }
        for up, _ in self.stages:
            shapes |= biased_shapes(up.name, up.inputs, up.outputs, up.taps, outputs=up.outputs)
        for conv in (self.entry, *(conv for _, units in self.stages for unit in units for conv in unit), self.exit):
            shapes |= biased_shapes(conv.name, conv.outputs, conv.inputs, conv.taps)
        return shapes


def _blocks(config: Config, layers: str) -> Iterator[tuple[ConvLayout, ...]]:
    """The encoder's. A block of two convolutions is a residual unit. The activations between take a number too."""
    width, number = config.size("num_filters"), 1
    yield (ConvLayout(f"{layers}.0.conv", 1, width, config.size("kernel_size")),)
    for stride in reversed(config.sizes("upsampling_ratios")):
        units = _units(config, layers, number, width)
        yield from units
        number += len(units) + 2
        yield (ConvLayout(f"{layers}.{number - 1}.conv", width, 2 * width, 2 * stride, stride),)
        width *= 2
    last = f"{layers}.{number + 1}.conv"
    yield (ConvLayout(last, width, config.size("hidden_size"), config.size("last_kernel_size")),)


def _units(config: Config, layers: str, first_number: int, width: int) -> list[tuple[ConvLayout, ConvLayout]]:
    inner, taps = width // config.size("compress"), config.size("residual_kernel_size")
    units = []
    for depth in range(config.size("num_residual_layers")):
        unit, dilation = f"{layers}.{first_number + depth}.block", config.size("dilation_growth_rate") ** depth
        widen = ConvLayout(f"{unit}.3.conv", inner, width, 1)
        units.append((ConvLayout(f"{unit}.1.conv", width, inner, taps, dilation=dilation), widen))
    return units
