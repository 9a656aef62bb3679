"""Which of a codec's convolutions take the kernels of `wide_convolution`, and with what tiles.

The rules give the quickest tiles, or nearly, for each convolution of the built-in codecs on an H200.
"""

from typing import NamedTuple

import torch
from triton import cdiv

from ..base import ConvUnit

FEWEST_TOKENS = 256
FEWEST_PROGRAMS = 90  # with fewer, `gemm` is quicker, since it has smaller tiles and can part the inputs
WAVE = 264  # programs that run at once, two on each multiprocessor
CHUNK_BYTES = 128  # of a token's outputs, that are stored together
SPARE_BLOCKS = 1.06  # times the fewest blocks; so many are worth having for longer runs of steps


class WideTile(NamedTuple):
    """The share of a convolution that one program takes, and the resources that it has for that."""

    tokens: int
    outputs: int  # a power of two or, in bfloat16, one and a half times one
    inputs: int  # of one stage
    stages: int
    warps: int = 4

    @property
    def spans(self) -> tuple[int, int]:
        """The outputs are the sum of these two powers of two, of which the second may be 0."""
        first = 1 << self.outputs.bit_length() - 1
        return first, self.outputs - first

    @property
    def options(self) -> dict[str, int]:
        """These options of a launch leave room for two programs on a multiprocessor."""
        return {"num_warps": self.warps, "maxnreg": min(1024 // self.warps, 255)}

    def programs(self, tokens: int, outputs: int) -> int:
        return cdiv(tokens, self.tokens) * cdiv(outputs, self.outputs)

    def chunk(self, dtype: torch.dtype) -> int:
        """Return how many outputs are stored together."""
        return min(CHUNK_BYTES // dtype.itemsize, *filter(None, self.spans))

    def rows_and_steps(self, rows: int, steps: int) -> tuple[int, int]:
        """Return the sides of the block of tokens. It has as many steps as leave little of the blocks empty."""

        def blocks(block_steps: int) -> int:
            return cdiv(rows, self.tokens // block_steps) * cdiv(steps, block_steps)

        choices = (self.tokens, 32, 8, 1)
        most = SPARE_BLOCKS * min(map(blocks, choices))
        block_steps = next(size for size in choices if blocks(size) <= most)
        return self.tokens // block_steps, block_steps


# Each tile comes with the fewest programs that it is good for, and the first that has so many is taken.
BFLOAT16_TILES = [
    (WideTile(128, 128, 64, 3), FEWEST_PROGRAMS),
    (WideTile(128, 96, 32, 4), WAVE),
    (WideTile(128, 64, 64, 4), FEWEST_PROGRAMS),
]
WIDEST_TILE = WideTile(128, 192, 32, 5)  # it takes the place of another if it leaves less of its last wave empty
FLOAT32_TILES = [
    (WideTile(128, 128, 32, 3, warps=8), 3 * WAVE // 4),
    (WideTile(64, 128, 32, 4), FEWEST_PROGRAMS),
    (WideTile(128, 64, 32, 4), 3 * WAVE // 4),
    (WideTile(64, 64, 32, 4), FEWEST_PROGRAMS),
]
UNIT_TILES = [
    (WideTile(128, 192, 32, 5), 2 * WAVE),
    (WideTile(64, 192, 64, 3), FEWEST_PROGRAMS),
    (WideTile(256, 96, 32, 4), FEWEST_PROGRAMS),
]


def for_convolution(tokens: int, inputs: int, outputs: int, dtype: torch.dtype) -> WideTile | None:
    """Return the tile for `convolve_wide`, or None if that kernel does not suit the convolution."""
    tiles = {torch.bfloat16: BFLOAT16_TILES, torch.float32: FLOAT32_TILES}.get(dtype, [])
    fitting = (
        tile
        for tile, fewest in tiles
        if outputs % tile.outputs == 0 and inputs >= tile.inputs and tile.programs(tokens, outputs) >= fewest
    )
    chosen = next(fitting, None) if tokens >= FEWEST_TOKENS else None
    if chosen is None or dtype != torch.bfloat16 or outputs % WIDEST_TILE.outputs:
        return chosen
    return min(chosen, WIDEST_TILE, key=lambda tile: cdiv(tile.programs(tokens, outputs), WAVE) * tile.outputs)


def for_unit(tokens: int, unit: ConvUnit) -> WideTile | None:
    """Return the tile for `convolve_unit`, whose outputs are all the channels, or None to run the unit in two parts."""
    channels = unit.first.inputs
    if unit.first.weight.dtype != torch.bfloat16 or unit.first.outputs != channels:
        return None
    fitting = (
        tile for tile, fewest in UNIT_TILES if tile.outputs == channels and tile.programs(tokens, channels) >= fewest
    )
    return next(fitting, None)
