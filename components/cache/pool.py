"""How many blocks the pool of a paged cache has."""

import math

import torch

from ..errors import InputError
from ..runtime.device import GIGABYTE
from .kv_cache import BLOCK_POSITIONS, KVCache, blocks_for

USUAL_STEPS, FEWEST_STEPS = 512, 192  # for each row: a long piece of speech, and one of ten seconds
LEAST_BYTES, MOST_BYTES = 4 * GIGABYTE, 8 * GIGABYTE  # for the usual steps


def pool_blocks(
    layout: KVCache, rows: int, branches: int, passes: int, gigabytes: float | None, device: torch.device
) -> int:
    """A pool has room for at least one sequence at its longest, and at most for them all.

    `layout` is one row's, and a step takes `passes` positions.
    """
    row_blocks, block_bytes = blocks_for(layout.capacity), layout.bytes_per_position * BLOCK_POSITIONS
    fewest = branches * row_blocks
    if gigabytes is None:
        card = torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else math.inf
        usual, least = (rows * steps * passes * layout.bytes_per_position for steps in (USUAL_STEPS, FEWEST_STEPS))
        size = max(min(max(usual, LEAST_BYTES), MOST_BYTES, card / 4), min(least, card / 2))
        blocks = max(int(size // block_bytes), fewest)
    elif (blocks := int(gigabytes * GIGABYTE / block_bytes + 1e-6)) < fewest:
        raise InputError(
            f"cache.pool_gb is {gigabytes:g}, and one sequence of {layout.capacity} positions can take "
            f"{fewest * block_bytes / GIGABYTE:.3g} GB. Raise it, or lower cache.capacity."
        )
    return min(blocks, rows * row_blocks)
