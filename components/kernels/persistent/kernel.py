"""The persistent kernel: any range of a backbone's layers, or of a depth loop's layers, heads and draws, in one launch.

Between two ordinary kernels memory is idle, since the second waits for the first. Here 128 programs stay on the card,
and each owns 1/128 of every projection's outputs. One warp of each streams its weights into shared memory without
pause (`ring.py`). The other eight go through the table of operations (`operations.py`), and pass their results to the
other programs through mailboxes in L2 (`mailboxes.py`). The launch is cooperative, so all programs run at once.

Every result is rounded to what its mailbox holds, so the bits do not depend on where launches begin and end.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from ...runtime.rows import Halt
from . import plan, ptx
from .attention import Context, attend
from .draw import Sampling, Sequences, deliver_noise, draw
from .mailboxes import FLAG_BYTES, Mail, box, deliver, has_stalled, receive
from .operations import DRAW, HEAD, LAYER, address, load_operation, number
from .projection import project
from .ring import copy_weight, first_cursor, init_ring

HALT_FAULT = gl.constexpr(int(Halt.FAULT))
HALT_STALLED = gl.constexpr(int(Halt.STALLED))
COPYING_REGISTERS = gl.constexpr(40)  # which leaves 232 for each computing thread

RUNTIME_ARGUMENTS = [  # Triton compiles no other form of the kernel for their values or their alignment
    *("first", "end", "first_box", "most_polls"),
    *("rows", "capacity", "window", "slots", "starts", "counts", "rope_starts", "pins"),
    *("sequence_count", "sequence_slots", "halts"),
    *("frames", "noise_keys", "temperatures", "top_ks", "top_ps", "guidance_weights", "filter_ks", "slot_count"),
]


@gluon.jit(do_not_specialize=RUNTIME_ARGUMENTS)
def run_operations(
    table, first, end, mailboxes, first_box, most_polls,
    rows, frequencies, capacity, window, slots, starts, counts, rope_starts, pins, block_table,
    sequence_count, sequence_slots, halts,
    frames, noise_keys, temperatures, top_ks, top_ps, guidance_weights, filter_ks, slot_count,
    PLAN: gl.constexpr, REVISION: gl.constexpr,
):  # fmt: skip
    """Run the operations from `first` up to `end`. `mailboxes` has the stall flag, and then those from `first_box`.

    The arguments from `rows` on are the fields of `Context`, `Sequences` and `Sampling`. `REVISION` is only for the key
    of Triton's cache.
    """
    layout: gl.constexpr = gl.SwizzledSharedLayout(1, 1, 1, [0])
    shared_memory = gl.allocate_shared_memory(gl.int32, [plan.SHARED_BYTES // 1024, 256], layout)
    init_ring(PLAN.ring_slots)

    stall_flag = mailboxes.to(gl.int64)
    mail = Mail(stall_flag + FLAG_BYTES - first_box, stall_flag, most_polls)
    context = Context(rows, frequencies, capacity, window, slots, starts, counts, rope_starts, pins, block_table)
    sequences = Sequences(sequence_count, sequence_slots, halts)
    sampling = Sampling(frames, noise_keys, temperatures, top_ks, top_ps, guidance_weights, filter_ks, slot_count)
    gl.warp_specialize(
        [
            (_compute, (table, first, end, mail, context, sequences, sampling, PLAN)),
            (_copy_weights, (table, first, end, PLAN)),
        ],
        worker_num_warps=[1],
        worker_num_regs=[COPYING_REGISTERS],
    )
    shared_memory._keep_alive()


@gluon.jit
def _copy_weights(table, first, end, PLAN: gl.constexpr):
    """The work of the copying warp: every weight of the launch, in the order in which `_compute` needs them."""
    cursor = first_cursor()
    operation = load_operation(table, first)
    for index in range(first, end):
        following = load_operation(table, gl.minimum(index + 1, end - 1))
        if number(operation, "kind") == LAYER:
            _prefetch_gains(operation, "attention_gain", PLAN.width)
            _prefetch_gains(operation, "mlp_gain", PLAN.width)
            if PLAN.attention.norm_eps is not None:
                _prefetch_gains(operation, "query_gain", PLAN.attention.head_dim)
                _prefetch_gains(operation, "key_gain", PLAN.attention.head_dim)
            cursor = _copy(cursor, operation, "qkv", PLAN)
            cursor = _copy(cursor, operation, "out", PLAN)
            cursor = _copy(cursor, operation, "up", PLAN)
            cursor = _copy(cursor, operation, "down", PLAN)
        if PLAN.head is not None:  # noqa: SIM102 (the outer test is made when compiling)
            if number(operation, "kind") == HEAD:
                cursor = _copy(cursor, operation, "head", PLAN)
        operation = following


@gluon.jit
def _prefetch_gains(operation, FIELD: gl.constexpr, COUNT: gl.constexpr):
    """Each program asks L2 for 64 of a norm's gains, which all will need about a layer from now."""
    gains = address(operation, FIELD)
    if (ptx.lane() == 0) & (gl.program_id(0) * 64 < COUNT):
        ptx.prefetch_to_l2(gains + gl.program_id(0) * 128)


@gluon.jit
def _copy(cursor, operation, NAME: gl.constexpr, PLAN: gl.constexpr):
    """Copy the weight of the projection that has this name in the plan."""
    PROJECTION: gl.constexpr = getattr(PLAN, NAME)
    if PROJECTION.weight_bytes == 1:  # a lane asks L2 for one tile's scales
        scale = address(operation, NAME + "_scale")
        row = (gl.program_id(0) * PROJECTION.tiles + ptx.lane() // PROJECTION.halves) * plan.TILE_ROWS
        if (ptx.lane() < PROJECTION.tiles * PROJECTION.halves) & (row < PROJECTION.outputs):
            ptx.prefetch_to_l2(scale + (ptx.lane() % PROJECTION.halves * PROJECTION.outputs + row) * 4)
    weight = address(operation, NAME + "_weight")
    in_flight = number(operation, "copies_in_flight")
    kept = number(operation, "chunks_kept_in_l2")
    if ptx.is_elected():  # always the same lane, and only its cursor moves
        cursor = copy_weight(cursor, weight, in_flight, kept, PROJECTION, PLAN.ring_slots)
    return cursor


@gluon.jit
def _compute(table, first, end, mail, context, sequences, sampling, PLAN: gl.constexpr):
    """The work of the computing warps. Each operation's row of the table is loaded while the one before it runs."""
    if PLAN.draw is not None:
        deliver_noise(mail, table, first, end, sequences, sampling, PLAN.draw)
    cursor = first_cursor()
    operation = load_operation(table, first)
    for index in range(first, end):
        following = load_operation(table, gl.minimum(index + 1, end - 1))
        if (index == first) | (number(operation, "reads_source") != 0):
            _deliver_source(mail, operation, PLAN.width)
        if number(operation, "kind") == LAYER:
            cursor = _run_layer(mail, cursor, operation, following, context, PLAN)
        if PLAN.head is not None:  # noqa: SIM102 (the outer test is made when compiling)
            if number(operation, "kind") == HEAD:
                cursor = project(mail, cursor, operation, PLAN, "head", "input_box", "output_box", GAIN="final_gain")
        if PLAN.draw is not None:  # noqa: SIM102 (the outer test is made when compiling)
            if number(operation, "kind") == DRAW:
                draw(mail, operation, sequences, sampling, PLAN)
        operation = following
    _store_target(mail, operation)
    _report_stall(mail, sequences)


@gluon.jit
def _run_layer(mail, cursor, operation, following, context, PLAN: gl.constexpr):
    cursor = project(mail, cursor, operation, PLAN, "qkv", "input_box", "qkv_box", GAIN="attention_gain")
    attend(mail, operation, following, context, PLAN.attention)
    cursor = project(mail, cursor, operation, PLAN, "out", "attended_box", "middle_box", RESIDUAL="input_box")
    cursor = project(mail, cursor, operation, PLAN, "up", "middle_box", "inner_box", GAIN="mlp_gain")
    return project(mail, cursor, operation, PLAN, "down", "inner_box", "output_box", RESIDUAL="middle_box")


@gluon.jit
def _own_offset():
    """The offset of the 16 bytes that this thread moves between a tensor and a mailbox."""
    return (gl.program_id(0) * plan.THREADS + ptx.thread()) * 16


@gluon.jit
def _deliver_source(mail, operation, WIDTH: gl.constexpr):
    """Fill an operation's first mailbox from its tensor."""
    source = address(operation, "source")
    input_box = box(mail, operation, "input_box")
    if _own_offset() < number(operation, "tokens") * WIDTH * 2:
        deliver(input_box + _own_offset(), ptx.load_relaxed(source + _own_offset(), True, ptx.four_times(0)))


@gluon.jit
def _store_target(mail, operation):
    """Copy the last operation's result from its mailbox to its tensor."""
    target = address(operation, "target")
    is_wanted = _own_offset() < number(operation, "target_bytes")
    received = receive(mail, (box(mail, operation, "output_box") + _own_offset(),), (is_wanted,))
    if is_wanted:
        ptx.store_relaxed(target + _own_offset(), received[0])


@gluon.jit
def _report_stall(mail, sequences):
    """If this program knows that a wait was given up, fail every sequence that the launch has worked for."""
    ptx.sync_compute_warps()
    if ptx.thread() < sequences.count:  # noqa: SIM102 (only these threads read the flag)
        if has_stalled(mail):
            halt = sequences.halts + gl.load(sequences.slots + ptx.thread())
            if (ptx.load_relaxed_word(halt) & ~HALT_FAULT) == 0:
                ptx.set_bits(halt, HALT_FAULT | HALT_STALLED)
