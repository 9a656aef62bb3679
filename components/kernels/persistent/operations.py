"""The table of operations that drives the persistent kernel: one row of integers for each layer, head and draw.

A warp reads a row with one load, so that each of its lanes has one field.
"""

from dataclasses import astuple, dataclass, fields
from typing import ClassVar

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from . import ptx

FIELDS = gl.constexpr(32)


@dataclass(frozen=True)
class Operation:
    """An operation receives its tokens in one mailbox, and delivers its result to the next operation's.

    Mailboxes are given as offsets in bytes, and tensors as addresses, with 0 for one that is absent.
    """

    kind: ClassVar[int]

    tokens: int
    input_box: int
    output_box: int
    source: int  # a launch that begins here finds the tokens in this tensor
    reads_source: int  # 1 if the operation before this one does not deliver them, so that every launch does
    target: int  # a launch that ends here leaves the result in this tensor
    target_bytes: int
    copies_in_flight: int
    chunks_kept_in_l2: int  # of every 16

    def row(self) -> list[int]:
        values = [self.kind, *astuple(self)]
        return values + [0] * (FIELDS.value - len(values))


@dataclass(frozen=True)
class LayerOperation(Operation):
    """Its tokens are `[steps, rows]`. With int8 weights, each projection has its scales."""

    kind = 0

    steps: int
    position: int  # of the first step, in a depth stack
    sliding_window: int
    qkv_box: int
    splits_box: int
    attended_box: int
    middle_box: int  # the residual stream between attention and the MLP
    inner_box: int
    attention_gain: int
    qkv_weight: int
    qkv_scale: int
    query_gain: int
    key_gain: int
    keys: int
    values: int
    out_weight: int
    out_scale: int
    mlp_gain: int
    up_weight: int
    up_scale: int
    down_weight: int
    down_scale: int


@dataclass(frozen=True)
class HeadOperation(Operation):
    """The final norm and a projection to float32 logits."""

    kind = 1

    final_gain: int
    head_weight: int
    head_scale: int


@dataclass(frozen=True)
class DrawOperation(Operation):
    """It draws a code for each sequence, and delivers the code's row of `table` for each branch, if there is one."""

    kind = 2

    noise_box: int
    codebook: int
    codes: int  # int64 [slots]
    open_ids: int
    table: int


LAYER = gl.constexpr(LayerOperation.kind)
HEAD = gl.constexpr(HeadOperation.kind)
DRAW = gl.constexpr(DrawOperation.kind)
PLACES = {"kind": 0} | {  # of the fields in a row; no two kinds of operation use one name for different places
    field.name: place
    for kind in (LayerOperation, HeadOperation, DrawOperation)
    for place, field in enumerate(fields(kind), 1)
}


@gluon.constexpr_function
def _place_of(field):
    return PLACES[field]


@gluon.jit
def load_operation(table, index):
    return gl.load(table + index * FIELDS + ptx.lane())


@gluon.jit
def number(operation, FIELD: gl.constexpr):
    """A field that fits 32 bits. All lanes of the warp must ask together."""
    return ptx.from_lane(operation.to(gl.int32), _place_of(FIELD))


@gluon.jit
def address(operation, FIELD: gl.constexpr):
    """A field of 64 bits. All lanes of the warp must ask together."""
    high = number(operation >> 32, FIELD).to(gl.int64)
    return high << 32 | number(operation, FIELD).to(gl.uint32).to(gl.int64)
