"""The sizes and tensors of SpectroStream's decoder, which is stored in Magenta RealTime 2's own file."""

from typing import Any, NamedTuple

from ..loading.config import RawConfig
from ..loading.weights import FoundShapes, Shapes

DECODER, QUANTIZER = "params/soundstream/decoder", "params/soundstream/quantizer/embedding"
INPUT, OUTPUT = f"{DECODER}/input_layer", f"{DECODER}/output_layer/base_conv_last"
SAMPLE_RATE, FRAMES_PER_SECOND, SIDES = 48000, 25, 2
FIRST_BINS, BINS = 5, 480  # a hop is as many samples as there are bins, and a window twice as many


class Unit(NamedTuple):
    """A residual unit. Pairs are time, then frequency."""

    name: str
    first: str  # the name of its first convolution, which is transposed if it has a stride
    kernel: tuple[int, int]
    strides: tuple[int, int]


UNITS = (
    Unit(f"{DECODER}/input_layers_residual_unit", "conv2d_3x3_a", (3, 3), (1, 1)),
    *(
        Unit(f"{DECODER}/decoder_{n}", f"conv2dtranspose_{kernel[0]}x{kernel[1]}", kernel, strides)
        for n, (kernel, strides) in enumerate(
            [((4, 3), (2, 1)), ((4, 4), (2, 2)), *[((3, 4), (1, 2))] * 2, ((3, 6), (1, 3)), *[((3, 4), (1, 2))] * 2]
        )
    ),
)
SPLIT_BEFORE = 2  # the unit from which the two halves of the channels are left and right, and share their weights


class SpectroStreamConfig:
    def __init__(self, raw: RawConfig) -> None:
        self.codebooks, self.codes = raw.size("codebooks"), raw.size("codes")
        self._levels, self._code_width = raw.size("quantizer_levels", self.codebooks), raw.size("code_width")
        self._channels = raw.sizes("codec_channels")  # after each unit

    def shapes(self) -> Shapes:
        inputs = self._channels[0]
        wide = FIRST_BINS * inputs
        kernels = {
            f"{INPUT}/conv1x1_first": (1, 1, self._code_width, wide),
            f"{INPUT}/shortcut_layer/conv1x1_b1": (1, 1, self._code_width, wide),
            f"{INPUT}/shortcut_layer/conv1x1_b2": (1, 1, wide, wide),
            OUTPUT: (7, 7, self._channels[-1], 2),
        }
        for n, (unit, outputs) in enumerate(zip(UNITS, self._channels, strict=True)):
            inputs //= SIDES if n == SPLIT_BEFORE else 1
            kernels[f"{unit.name}/{unit.first}"] = (*unit.kernel, inputs, outputs)
            kernels[f"{unit.name}/conv2d_3x3"] = (3, 3, outputs, outputs)
            if inputs != outputs:
                kernels[f"{unit.name}/shortcut_layer/conv1x1"] = (1, 1, inputs, outputs)
            inputs = outputs
        shapes: Shapes = {QUANTIZER: (self._levels, self.codes, self._code_width)}
        for name, shape in kernels.items():
            shapes |= {f"{name}/conv/kernel": shape, f"{name}/conv/bias": shape[3:]}
        return shapes


def codec_sizes_of(found: FoundShapes) -> dict[str, Any]:
    levels, _, code_width = found(QUANTIZER, 3)
    channels = [found(f"{unit.name}/conv2d_3x3/conv/kernel", 4)[3] for unit in UNITS]
    return {"quantizer_levels": levels, "code_width": code_width, "codec_channels": channels}
