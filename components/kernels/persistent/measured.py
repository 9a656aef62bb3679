"""Where the persistent kernel was measured to be faster than the other kernels, and how it streams weights best.

`python -m benchmarks.persistent_stacks` makes the comparison. Add a card or a stack here only after running it.
"""

from typing import NamedTuple

from .plan import KernelPlan
from .program import Streaming

CARDS = ("NVIDIA H200", "NVIDIA H100 80GB HBM3")
LONGEST_CONTEXT = 2048  # positions that a token can see; by 8,000 the other kernels have caught up
KEPT_BYTES = 22e6  # of a depth loop's weights, in L2; asking it to keep more was slower
SMALL_LAYER_WEIGHTS = 20e6


class Stack(NamedTuple):
    is_depth: bool
    width: int
    heads: int
    kv_heads: int
    head_dim: int
    mlp: int


FASTER_FOR_TOKENS = {  # in bfloat16 and with int8 weights
    Stack(is_depth=False, width=1024, heads=16, kv_heads=8, head_dim=128, mlp=3072): range(1, 9),
    Stack(is_depth=False, width=1024, heads=16, kv_heads=8, head_dim=128, mlp=6144): range(1, 9),
    Stack(is_depth=False, width=2048, heads=16, kv_heads=8, head_dim=128, mlp=6144): range(1, 9),
    Stack(is_depth=False, width=2048, heads=16, kv_heads=2, head_dim=128, mlp=6144): range(1, 9),
    Stack(is_depth=False, width=2048, heads=32, kv_heads=8, head_dim=64, mlp=8192): range(1, 9),
    Stack(is_depth=True, width=1024, heads=16, kv_heads=8, head_dim=128, mlp=3072): range(1, 9),
    Stack(is_depth=True, width=1024, heads=8, kv_heads=8, head_dim=128, mlp=3072): range(2, 9),  # timed with guidance
    Stack(is_depth=True, width=1024, heads=8, kv_heads=2, head_dim=128, mlp=8192): range(1, 9),
}


def is_measured_faster(card: str, plan: KernelPlan, tokens: int, context: int) -> bool:
    """`context` is the most positions that a token can see."""
    attention = plan.attention
    is_depth = attention.depth_positions is not None
    stack = Stack(is_depth, plan.width, attention.heads, attention.kv_heads, attention.head_dim, plan.up.outputs)
    return card in CARDS and tokens in FASTER_FOR_TOKENS.get(stack, ()) and context <= LONGEST_CONTEXT


def streaming_for(plan: KernelPlan, layers: int) -> Streaming:
    """A small layer's time is mostly its waits, which more copies in flight would lengthen."""
    layer_weights = sum(projection.weights for projection in (plan.qkv, plan.out, plan.up, plan.down))
    copies_in_flight = 2 if layer_weights < SMALL_LAYER_WEIGHTS else 3
    if plan.attention.depth_positions is None:
        return Streaming(copies_in_flight)
    kept_share = min(KEPT_BYTES / (layers * layer_weights * plan.qkv.weight_bytes), 1)
    return Streaming(copies_in_flight, chunks_kept_in_l2=round(16 * kept_share))
