"""The operations that the machine code runs, as records that the host writes and the compiled code reads.

A record is a row of 64-bit words, with one word for each field. Where the host has a tensor, the compiled code has a
pointer to its first value, and None is a null pointer. A tensor's last axis is dense, and strides count values.

An operation is cut into `tasks`, which any threads may run in any order. No result depends on how it was cut.
"""

import enum
from typing import TYPE_CHECKING, Annotated, NamedTuple, TypeAlias

if TYPE_CHECKING:
    import torch

Floats: TypeAlias = Annotated["torch.Tensor | None", "float32"]
Longs: TypeAlias = Annotated["torch.Tensor | None", "int64"]
Integers: TypeAlias = Annotated["torch.Tensor | None", "int32"]
Bytes: TypeAlias = Annotated["torch.Tensor | None", "uint8"]  # values of a type that another field names

TILE_OUTPUTS = 4  # the rows of a matrix that are multiplied at once
MOST_BLOCK_TOKENS = 96  # in one task of a product
MOST_BLOCK_OUTPUTS = 256
SCRATCH_BYTES = 2**18  # of each thread; a product's largest block needs the most
MOST_GROUP_HEADS = 64  # query heads that share one head of keys

# The words that the threads of a team share. Those that they write at once are a cache line apart.
UNCLAIMED_WORD = 0  # how many tasks of the current operation no thread has taken
FINISHED_WORD = 16  # how many are done
OPERATION_WORD = 32  # the address of that operation
RUNNING_WORD = 33  # 1 while the leader is inside a launch
YIELD_WORD = 34  # the address of the system's function that gives up the core
TEAM_WORDS = 48


class WeightType(enum.IntEnum):
    FLOAT32 = 0
    BFLOAT16 = 1
    INT8 = 2  # its inputs are int16


class Curve(enum.IntEnum):
    """An activation function."""

    NONE = 0
    SILU = 1
    GELU = 2
    GELU_TANH = 3
    SWIGLU = 4
    ELU = 5
    SNAKE = 6


class OperationHeader(NamedTuple):
    """The words before each operation's own."""

    kind: int  # its place in `OPERATIONS`
    size: int  # bytes from this header to the next
    tasks: int


HEADER_BYTES = 8 * len(OperationHeader._fields)


class Activations(NamedTuple):
    """A float32 tensor of `[rows, steps, channels]`. Its tokens are numbered row by row."""

    values: Floats
    steps: int
    row_stride: int
    step_stride: int


class ChannelCurve(NamedTuple):
    """An activation function with any values that it has for each channel."""

    curve: int
    channels: int
    frequency: Floats
    amplitude: Floats


class Normalize(NamedTuple):
    """It writes the norm of `x` to `out`, or adds it. With a `shift` it is a layer norm."""

    x: Activations
    out: Activations
    tokens: int
    width: int
    gain: Floats
    shift: Floats
    eps: float
    accumulates: bool


class Activate(NamedTuple):
    """It writes an activation function of `x` to `out`."""

    x: Activations
    out: Activations
    tokens: int
    function: ChannelCurve


class RoundInputs(NamedTuple):
    """It rounds each token to int16, for a product with int8 weights."""

    x: Activations
    tokens: int
    width: int
    rounded: Bytes  # int16 [tokens, width]
    scales: Floats  # [tokens]: what one step of each token is worth


class Product(NamedTuple):
    """It multiplies tokens by a matrix. Each task has one block of tokens and outputs.

    The sums are scaled, get the bias and the `activation`, and are added to `addend`. That value goes to `kept`, and
    `then` of it goes to `out`.
    """

    x: Bytes
    x_row_bytes: int
    x_step_bytes: int
    token_scales: Floats
    weight: Bytes
    weight_type: int
    weight_row_bytes: int
    scale: Floats
    bias: Floats
    tokens: int
    inputs: int
    outputs: int  # with SwiGLU, the matrix has twice as many rows
    taps: int
    dilation: int
    block_tokens: int
    block_outputs: int
    activation: int
    addend: Activations
    kept: Activations
    then: ChannelCurve
    out: Activations


class SwapHistory(NamedTuple):
    """It puts each row's history before its new steps, and keeps the newest steps as the next history."""

    extended: Activations
    history: Activations  # a row for each slot, with a step for each one of the context
    channels: int
    slots: Longs
    counts: Longs
    steps_per_token: int


class PassTokens(NamedTuple):
    """Where the tokens of a pass belong, as `Batch` says."""

    tokens: int  # with the padding
    rows: int
    slots: Longs
    start: Longs
    counts: Longs
    rope_start: Longs
    offsets: Longs  # of a packed pass


class CachedKeys(NamedTuple):
    """One layer's keys and values, as `LayerCache` has them."""

    keys: Floats
    values: Floats
    home_stride: int  # from one slot to the next or, with a block table, from one block to the next
    head_stride: int
    place_stride: int
    capacity: int
    window: int
    pinned: Longs
    block_table: Integers
    table_stride: int
    block_positions: int


class HeadSizes(NamedTuple):
    heads: int
    kv_heads: int
    head_dim: int


class StoreKeys(NamedTuple):
    """It applies the head norms and RoPE, writes the queries out, and stores the keys and values."""

    qkv: Activations
    queries: Activations
    sizes: HeadSizes
    batch: PassTokens
    cache: CachedKeys
    frequencies: Floats
    query_gain: Floats
    key_gain: Floats
    eps: float


class Attend(NamedTuple):
    """It mixes the values that each query sees. Padding gets zeros."""

    queries: Activations
    out: Activations
    sizes: HeadSizes
    batch: PassTokens
    cache: CachedKeys
    scale: float
    reach: int  # the model's own window
    sink: Floats


class DrawCode(NamedTuple):
    """It draws a code for each row, and has one task for each. The fields are those of `Sample` and its states."""

    logits: Activations
    scores: Floats  # scratch of [rows, 2, vocabulary]
    vocabulary: int
    slots: Longs
    frames: Longs
    min_frames: Longs
    noise_key: Longs
    halt: Longs
    codes: Longs
    temperature: Floats
    top_k: Longs
    top_p: Floats
    penalty: Floats
    penalty_window: Longs
    tally: Longs
    tally_stride: int
    codebook: int
    open_ids: int
    end_ids: Longs
    ends: int
    table: Bytes
    table_type: int  # float32 or bfloat16
    table_row_bytes: int
    table_rows: int
    width: int
    next_input: Activations  # a step for each branch
    adds: bool


Record = Normalize | Activate | RoundInputs | Product | SwapHistory | StoreKeys | Attend | DrawCode
OPERATIONS = (Normalize, Activate, RoundInputs, Product, SwapHistory, StoreKeys, Attend, DrawCode)
