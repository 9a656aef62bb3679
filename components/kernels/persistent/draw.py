"""A draw in the persistent kernel. One program draws for each sequence, by the same code as the sampling kernel."""

from typing import NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from ..fused import sampling_parts as shared
from . import plan, ptx
from .mailboxes import box, deliver, receive
from .operations import DRAW, address, load_operation, number

ID_LAYOUT = gl.constexpr(gl.BlockedLayout([4], [32], [plan.WARPS], [0]))  # as `receive` deals out the logits
IDS_PER_LOAD = gl.constexpr(4 * plan.THREADS)


class Sampling(NamedTuple):
    """The fields of a `Sample` that all draws of a loop share. The tensors are by slot."""

    frames: gl.tensor
    noise_keys: gl.tensor
    temperatures: gl.tensor
    top_ks: gl.tensor
    top_ps: gl.tensor
    guidance_weights: gl.tensor
    filter_ks: gl.tensor
    slot_count: gl.tensor


class Sequences(NamedTuple):
    """The sequences of a batch, each of which has one row or several."""

    count: gl.tensor
    slots: gl.tensor
    halts: gl.tensor  # by slot


@gluon.jit
def deliver_noise(mail, table, first, end, sequences, sampling, DRAWS: gl.constexpr):
    """Work out the noise of all the launch's draws, spread over the programs, while the first weights are on their way.

    A program that did it just before its draw would keep all the others waiting.
    """
    for unit in range(gl.program_id(0), (end - first) * sequences.count, plan.PROGRAMS):
        operation = load_operation(table, first + unit // sequences.count)
        if number(operation, "kind") == DRAW:
            sequence = unit % sequences.count
            slot = gl.load(sequences.slots + sequence)
            noise_key = gl.load(sampling.noise_keys + slot)
            frame = gl.load(sampling.frames + slot)
            codebook = number(operation, "codebook")
            noise_box = box(mail, operation, "noise_box") + sequence * DRAWS.vocabulary * 4
            for first_id in range(ptx.thread() * 4, DRAWS.vocabulary, IDS_PER_LOAD):
                words = ()
                for i in gl.static_range(4):
                    words += (ptx.as_word(shared.gumbel_noise(noise_key, frame, codebook, first_id + i)),)
                deliver(noise_box + first_id * 4, words)


@gluon.jit
def draw(mail, operation, sequences, sampling, PLAN: gl.constexpr):
    """Receive float32 `[sequences, branches, vocabulary]`, and deliver `[sequences, branches, width]`."""
    DRAWS: gl.constexpr = PLAN.draw
    sequence = plan.PROGRAMS - 1 - gl.program_id(0)  # attention has the first programs
    if sequence < sequences.count:
        slot = gl.load(sequences.slots + sequence)
        is_running = ptx.load_relaxed_word(sequences.halts + slot) == 0
        code, is_broken = _choose(mail, operation, sampling, sequence, slot, DRAWS)
        ptx.sync_compute_warps()  # the scratch is free again
        table = address(operation, "table")
        if table != 0:
            _deliver_embedding(mail, operation, table + code * PLAN.width * 2, sequence, PLAN.width, DRAWS)
        codes = address(operation, "codes").to(gl.pointer_type(gl.int64))
        gl.store(codes + slot, code, is_running)
        if is_broken & is_running & (ptx.thread() == 0):
            ptx.set_bits(sequences.halts + slot, shared.HALT_FAULT)


@gluon.jit
def _choose(mail, operation, sampling, sequence, slot, DRAWS: gl.constexpr):
    """A sequence's code, and whether its logits were broken."""
    ids = gl.arange(0, DRAWS.padded_vocabulary, ID_LAYOUT)
    temperature = gl.load(sampling.temperatures + slot)
    top_k = gl.load(sampling.top_ks + slot).to(gl.int32)
    top_p = gl.load(sampling.top_ps + slot)
    weights, filter_k = shared.guidance_of(
        slot, sampling.guidance_weights, sampling.filter_ks, sampling.slot_count, DRAWS.branches
    )
    barred = ids >= number(operation, "open_ids")

    ROW_BYTES: gl.constexpr = DRAWS.vocabulary * 4
    rows = (box(mail, operation, "noise_box") + sequence * ROW_BYTES,)
    for branch in gl.static_range(DRAWS.branches):
        rows += (box(mail, operation, "input_box") + (sequence * DRAWS.branches + branch) * ROW_BYTES,)
    received = _receive_rows(mail, rows, ids, DRAWS)
    jitter = temperature * received[0]
    branches = received[1:]
    return shared.choose_code(
        branches, ids, barred, jitter, None, weights, filter_k, temperature, top_k, top_p, DRAWS.vocabulary,
        _sum_over_ids, _max_over_ids,
    )  # fmt: skip


@gluon.jit
def _by_thread(values):
    """From `[ids]` to `[loads, threads, 4]`, which moves nothing."""
    return gl.reshape(values, (values.shape[0] // IDS_PER_LOAD, plan.THREADS, 4))


@gluon.jit
def _sum_over_ids(values):
    """The sum of int32 values. `gl.sum` would add the warps' sums by shuffles, and take one more barrier."""
    in_warp = ptx.warp_sum(gl.sum(gl.sum(_by_thread(values), 2), 0))
    of_each_warp = _exchange((in_warp,))[0]
    return ptx.warp_sum(gl.where(ptx.lane() < plan.WARPS, of_each_warp, 0))


@gluon.jit
def _max_over_ids(values):
    """The largest of integers that are not negative, as uint64."""
    own = gl.max(gl.max(_by_thread(values.to(gl.uint64)), 2), 0)
    high, low = _exchange(_warp_max((own >> 32).to(gl.int32), own.to(gl.int32)))
    high, low = _warp_max(high, low)
    return high.to(gl.uint32).to(gl.uint64) << 32 | low.to(gl.uint32).to(gl.uint64)


@gluon.jit
def _warp_max(high, low):
    """The largest of the lanes' numbers, each of which is two words."""
    highest = ptx.warp_max(high)
    return highest, ptx.warp_max(gl.where(high == highest, low, 0))


@gluon.jit
def _exchange(words):
    """Each warp gives one or two words, and each lane gets those of warp `lane % 8`."""
    ptx.sync_compute_warps()  # the last exchange has been read
    ptx.store_shared(plan.STATISTICS + ptx.warp() * 8, words)
    ptx.sync_compute_warps()
    return ptx.load_shared_words(plan.STATISTICS + ptx.lane() % plan.WARPS * 8, 2)


@gluon.jit
def _receive_rows(mail, rows, ids, DRAWS: gl.constexpr):
    """From each of these addresses, a float for every id, as a tensor like `ids`."""
    LOADS: gl.constexpr = DRAWS.padded_vocabulary // IDS_PER_LOAD
    addresses = ()
    wanted = ()
    for row in gl.static_range(len(rows)):
        for load in gl.static_range(LOADS):
            first_id = load * IDS_PER_LOAD + ptx.thread() * 4
            addresses += (rows[row] + first_id * 4,)
            wanted += (first_id < DRAWS.vocabulary,)
    received = receive(mail, addresses, wanted)

    # A thread's words are its own elements of the tensor, so the compiler folds these selections away.
    own_element = ids // IDS_PER_LOAD * 4 + ids % 4
    tensors = ()
    for row in gl.static_range(len(rows)):
        values = gl.zeros_like(ids).to(gl.float32)
        for element in gl.static_range(4 * LOADS):
            word = received[row * LOADS + element // 4][element % 4]
            values = gl.where(own_element == element, ptx.as_float(word), values)
        tensors += (values,)
    return tensors


@gluon.jit
def _deliver_embedding(mail, operation, embedding, sequence, WIDTH: gl.constexpr, DRAWS: gl.constexpr):
    """Every branch goes on with the same row of the table, which may be added to the input that it has."""
    first_row = sequence * DRAWS.branches * WIDTH * 2
    output_box = box(mail, operation, "output_box") + first_row
    inputs = address(operation, "target") + first_row
    for offset in range(ptx.thread() * 16, WIDTH * 2, plan.THREADS * 16):
        words = ptx.load_constant(embedding + offset, True)
        addends = ()
        if DRAWS.adds:
            for branch in gl.static_range(DRAWS.branches):
                addends += (ptx.load_relaxed(inputs + branch * WIDTH * 2 + offset, True, ptx.four_times(0)),)
        for branch in gl.static_range(DRAWS.branches):
            sums = ()
            for i in gl.static_range(4):
                sums += (ptx.add_pairs(words[i], addends[branch][i]) if DRAWS.adds else words[i],)
            deliver(output_box + branch * WIDTH * 2 + offset, sums)
