"""What the persistent kernel is compiled for: a stack's sizes, and how its programs and their memory are divided."""

from dataclasses import dataclass, is_dataclass

from triton import cdiv, next_power_of_2
from triton.language import constexpr

PROGRAMS = 128  # each stays on a multiprocessor of its own
WARPS = 8  # that compute, in each program; one more copies the weights
THREADS = 32 * WARPS
MOST_TOKENS = 8
GROUP_TOKENS = 4  # that one product on tensor cores serves

TILE_ROWS = 8  # a tile is this many rows of a weight
STRIPE = 64 * WARPS  # inputs that the warps multiply at once
CHUNK_ROW_BYTES = 2048  # a chunk is this much of each row of a tile, and fills one slot of the ring
SLOT_BYTES = TILE_ROWS * CHUNK_ROW_BYTES
OPERAND_REGISTERS = 160  # of a thread's 232, those for a projection's inputs and for the weights that await them
MOST_HELD_REGISTERS = 96

# Offsets in shared memory, in bytes.
FULL_BARRIERS = 0  # one for each slot of the ring
EMPTY_BARRIERS = 128
STATISTICS = 256  # a few floats from each warp: sums of squares, or a softmax's best score and total
SCRATCH = 512  # each warp's partial sums
SHARED_BYTES = 225 * 1024  # of 227, since the compiler needs a little for the reductions of a draw

MOST_HEAD_LOADS = 8  # keys that a thread holds at once, each with its value
EARLY_HEAD_LOADS = 4  # as many in a backbone's first round; past those, another split is quicker than more loads


@dataclass(frozen=True)
class ProjectionPlan:
    """Each program has `tiles` consecutive tiles of the outputs, and each of its warps an eighth of their inputs."""

    outputs: int
    inputs: int
    weight_bytes: int  # 2 for bfloat16, and 1 for int8
    token_groups: int
    gated: bool = False  # the weight has as many rows again, for `up`

    @property
    def tiles(self) -> int:
        return cdiv(self.outputs, TILE_ROWS * PROGRAMS)

    @property
    def halves(self) -> int:
        return 2 if self.gated else 1

    @property
    def row_bytes(self) -> int:
        return self.inputs * self.weight_bytes

    @property
    def weights(self) -> int:
        return self.outputs * self.halves * self.inputs

    @property
    def row_pitch(self) -> int:
        """The bytes from one row of a chunk to the next, in the ring."""
        return min(self.row_bytes, CHUNK_ROW_BYTES)

    @property
    def stripes(self) -> int:
        return cdiv(self.inputs, STRIPE)

    @property
    def chunk_stripes(self) -> int:
        return CHUNK_ROW_BYTES // (STRIPE * self.weight_bytes)

    @property
    def tile_chunks(self) -> int:
        return cdiv(self.stripes, self.chunk_stripes)

    @property
    def chunks(self) -> int:
        """A program's chunks come tile by tile. With a gate, each tile is followed by the same one of `up`."""
        return self.tiles * self.halves * self.tile_chunks

    @property
    def held_chunks(self) -> int:
        """How many chunks go into registers before the inputs arrive. A stripe of weights takes eight, as bfloat16."""
        registers = min(OPERAND_REGISTERS - 4 * self.stripes * self.token_groups, MOST_HELD_REGISTERS)
        return min(registers // (8 * min(self.chunk_stripes, self.stripes)), self.chunks)

    @property
    def warp_sums_bytes(self) -> int:
        """The size of one warp's sums for one tile: float32 `[tokens, TILE_ROWS]`."""
        return self.token_groups * GROUP_TOKENS * TILE_ROWS * 4

    @property
    def scratch_bytes(self) -> int:
        return self.tiles * self.halves * WARPS * self.warp_sums_bytes


@dataclass(frozen=True)
class AttentionPlan:
    """A thread has eight elements of a head, so `lanes` threads make a team that handles one position at a time."""

    heads: int
    kv_heads: int
    head_dim: int
    scale: float
    norm_eps: float | None  # of the head norms, if there are any
    depth_positions: int | None  # None for a backbone, whose rows each have their own length

    @property
    def lanes(self) -> int:
        return self.head_dim // 8

    @property
    def teams(self) -> int:
        return THREADS // self.lanes

    @property
    def early_loads(self) -> int:
        """How many positions a team loads before the query arrives. In a depth stack that is all of them."""
        return EARLY_HEAD_LOADS if self.depth_positions is None else cdiv(self.depth_positions, self.teams)

    @property
    def scratch_bytes(self) -> int:
        return WARPS * self.head_dim * 4


@dataclass(frozen=True)
class DrawPlan:
    vocabulary: int
    branches: int
    adds: bool  # as in `Sample`

    @property
    def padded_vocabulary(self) -> int:
        """A thread has four ids, or a multiple of that."""
        return max(next_power_of_2(self.vocabulary), 4 * THREADS)


@dataclass(frozen=True)
class KernelPlan:
    width: int
    norm_eps: float
    qkv: ProjectionPlan
    attention: AttentionPlan
    out: ProjectionPlan
    up: ProjectionPlan
    down: ProjectionPlan
    head: ProjectionPlan | None
    draw: DrawPlan | None

    @property
    def projections(self) -> list[ProjectionPlan]:
        return [self.qkv, self.out, self.up, self.down, *([] if self.head is None else [self.head])]

    @property
    def ring_slots(self) -> int:
        """The ring lies at the end of shared memory, and takes all that the scratch leaves."""
        scratch_bytes = max(self.attention.scratch_bytes, *(each.scratch_bytes for each in self.projections))
        return (SHARED_BYTES - SCRATCH - scratch_bytes) // SLOT_BYTES


@dataclass(frozen=True)
class Constants:
    """A plan as the kernel reads it. Each value comes as a `constexpr`, which Gluon needs to unroll a loop."""

    plan: object

    def __getattr__(self, name: str) -> constexpr:
        value = getattr(super().__getattribute__("plan"), name)
        return constexpr(Constants(value) if is_dataclass(value) else value)
