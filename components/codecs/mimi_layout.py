"""The sizes and tensors that a Mimi config describes, under the names that `transformers` gives them."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from stepgraph.components.loading.config import Config
from stepgraph.components.loading.weights import Shapes, biased_shapes
from stepgraph.components.models.decoder_layout import DecoderLayout

STEPS_PER_FRAME = 2  # of the transformer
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
        for quantizer, count in self.quantizers.items():
            shapes[f"{quantizer}.input_proj.weight"] = (self.code_width, width, 1)
            for n in range(count):
                shapes[f"{quantizer}.layers.{n}.codebook.embed_sum"] = (self.codebook_size, self.code_width)
                shapes[f"{quantizer}.layers.{n}.codebook.cluster_usage"] = (self.codebook_size,)
        return shapes


def _blocks(config: Config, layers: str) -> Iterator[tuple[ConvLayout, ...]]:
    """A block of two convolutions is a residual unit. The activations between blocks take a number too."""
    width, number = config.size("num_filters"), 1
    yield (ConvLayout(f"{layers}.0.conv", 1, width, config.size("kernel_size")),)
    for stride in reversed(config.sizes("upsampling_ratios")):
        for depth in range(config.size("num_residual_layers")):
            unit, inner = f"{layers}.{number}.block", width // config.size("compress")
            taps, dilation = config.size("residual_kernel_size"), config.size("dilation_growth_rate") ** depth
            yield (
                ConvLayout(f"{unit}.1.conv", width, inner, taps, dilation=dilation),
                ConvLayout(f"{unit}.3.conv", inner, width, 1),
            )
            number += 1
        yield (ConvLayout(f"{layers}.{number + 1}.conv", width, 2 * width, 2 * stride, stride),)
        width, number = 2 * width, number + 2
    last = f"{layers}.{number + 1}.conv"
    yield (ConvLayout(last, width, config.size("hidden_size"), config.size("last_kernel_size")),)
