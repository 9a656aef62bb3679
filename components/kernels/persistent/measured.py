"""Where the persistent kernel was measured to be faster than the other kernels, and how it streams weights best.

`python -m benchmarks.persistent_stacks` makes the comparison. Add a card or a stack here only after running it.
"""

from typing import NamedTuple

from .plan import Plan
from .program import Streaming

CARDS = ("NVIDIA H200",)
LONGEST_CONTEXT = 2048  # positions that a row's cache can show a token
KEPT_BYTES = 22e6  # of a depth loop's weights, in L2; with more, they push out one another and the mailboxes
SMALL_LAYER_BYTES = 40e6


class Stack(NamedTuple):
    is_depth: bool
    width: int
    heads: int
    kv_heads: int
    head_dim: int
    mlp: int


STACKS = (  # each was faster for up to eight tokens, in bfloat16 and with int8 weights
    Stack(is_depth=False, width=1024, heads=16, kv_heads=8, head_dim=128, mlp=3072),
    Stack(is_depth=False, width=1024, heads=16, kv_heads=8, head_dim=128, mlp=6144),
    Stack(is_depth=False, width=2048, heads=16, kv_heads=8, head_dim=128, mlp=6144),
    Stack(is_depth=False, width=2048, heads=32, kv_heads=8, head_dim=64, mlp=8192),
    Stack(is_depth=True, width=1024, heads=16, kv_heads=8, head_dim=128, mlp=3072),
    Stack(is_depth=True, width=1024, heads=8, kv_heads=8, head_dim=128, mlp=3072),
    Stack(is_depth=True, width=1024, heads=8, kv_heads=2, head_dim=128, mlp=8192),
)


def is_measured_faster(card: str, plan: Plan, tokens: int, context: int) -> bool:
    """`context` is the most positions that a token can see."""
    attention = plan.attention
    is_depth = attention.depth_positions is not None
    stack = Stack(is_depth, plan.width, attention.heads, attention.kv_heads, attention.head_dim, plan.up.outputs)
    return card in CARDS and stack in STACKS and context <= LONGEST_CONTEXT


def streaming_for(plan: Plan, layers: int) -> Streaming:
    """A small layer's time is mostly its waits, which more copies in flight would lengthen."""
    layer_bytes = sum(each.outputs * each.halves * each.row_bytes for each in (plan.qkv, plan.out, plan.up, plan.down))
    copies_in_flight = 2 if layer_bytes < SMALL_LAYER_BYTES else 3
    if plan.attention.depth_positions is None:
        return Streaming(copies_in_flight)
    return Streaming(copies_in_flight, chunks_kept_in_l2=min(round(16 * KEPT_BYTES / (layers * layer_bytes)), 16))
