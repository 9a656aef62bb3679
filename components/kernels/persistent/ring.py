"""The ring in shared memory through which a program's weights pass, in the order in which it needs them.

Weights depend on nothing, so one warp copies them as far ahead as the ring allows, and memory stays busy while the
other warps wait for their inputs. Each slot has two barriers: `full` counts the bytes of its copy, and `empty` the
warps that have read it.
"""

from typing import NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from . import plan, ptx

TILE_ROWS = gl.constexpr(plan.TILE_ROWS)
# These waits are for the program's own warps and copies, so only a fault of the card can make one last. A program
# can't end while a copy may still write to its memory, so this is the one wait that ends the launch by a trap.
LONGEST_WAIT_NANOSECONDS = gl.constexpr(60 * 10**9)


class Cursor(NamedTuple):
    """A place in the ring. The copying warp and each computing warp have their own."""

    slot: gl.tensor
    lap: gl.tensor  # its parity


@gluon.jit
def init_ring(SLOTS: gl.constexpr):
    if ptx.thread() < SLOTS:
        ptx.init_barrier(_full(ptx.thread()), 1)
        ptx.init_barrier(_empty(ptx.thread()), plan.WARPS)
        ptx.fence_before_copies()
    ptx.sync_compute_warps()


@gluon.jit
def first_cursor():
    return Cursor(gl.to_tensor(0), gl.to_tensor(0))


@gluon.jit
def next_cursor(cursor, SLOTS: gl.constexpr):
    wraps = cursor.slot == SLOTS - 1
    return Cursor(gl.where(wraps, 0, cursor.slot + 1), cursor.lap ^ wraps.to(gl.int32))


@gluon.jit
def wait_for_chunk(cursor):
    """Returns the chunk's offset in shared memory."""
    ptx.wait_for_phase(_full(cursor.slot), cursor.lap, LONGEST_WAIT_NANOSECONDS)
    return _slot_offset(cursor.slot)


@gluon.jit
def release_chunk(cursor):
    ptx.sync_lanes()
    if ptx.lane() == 0:
        ptx.arrive(_empty(cursor.slot))


@gluon.jit
def copy_weight(cursor, weight, in_flight, kept, PROJECTION: gl.constexpr, SLOTS: gl.constexpr):
    """In one thread of the copying warp: copy this program's chunks of a weight, whose rows stay as prefill has them.

    Only `in_flight` chunks are on their way at once. More would fill the memory system's queues, and every poll of a
    mailbox would wait behind them. L2 is asked to keep `kept` chunks of every 16, and to drop the others first.
    """
    for chunk in range(PROJECTION.chunks):
        tile = chunk // PROJECTION.tile_chunks
        row = (gl.program_id(0) * PROJECTION.tiles + tile // PROJECTION.halves) * TILE_ROWS
        row = gl.minimum(row, PROJECTION.outputs - TILE_ROWS)  # the sums of a tile past the end are dropped
        row += tile % PROJECTION.halves * PROJECTION.outputs
        start = chunk % PROJECTION.tile_chunks * plan.CHUNK_ROW_BYTES
        size = gl.minimum(PROJECTION.row_bytes - start, plan.CHUNK_ROW_BYTES)
        source = weight + (row * PROJECTION.row_bytes + start)
        policy = ptx.l2_policy((gl.program_id(0) + 5 * chunk) % 16 < kept)

        # A barrier that has had no phase yet counts as having finished one of parity 1.
        earlier = cursor.slot - in_flight
        is_last_lap = earlier < 0
        earlier_slot = gl.where(is_last_lap, earlier + SLOTS, earlier)
        ptx.wait_for_phase(_empty(cursor.slot), cursor.lap ^ 1, LONGEST_WAIT_NANOSECONDS)
        ptx.fence_before_copies()  # or this copy could overtake the last loads from its slot
        ptx.wait_for_phase(_full(earlier_slot), cursor.lap ^ is_last_lap.to(gl.int32), LONGEST_WAIT_NANOSECONDS)

        ptx.arrive_expecting(_full(cursor.slot), size * TILE_ROWS)
        target = _slot_offset(cursor.slot)
        if PROJECTION.tile_chunks == 1:  # whole rows, which lie one after another
            ptx.copy_to_shared(target, source, TILE_ROWS * PROJECTION.row_bytes, _full(cursor.slot), policy)
        else:
            for i in gl.static_range(TILE_ROWS):
                row_source = source + i * PROJECTION.row_bytes
                ptx.copy_to_shared(target + i * PROJECTION.row_pitch, row_source, size, _full(cursor.slot), policy)
        cursor = next_cursor(cursor, SLOTS)
    return cursor


@gluon.jit
def _slot_offset(slot):
    return plan.SHARED_BYTES - (slot + 1) * plan.SLOT_BYTES


@gluon.jit
def _full(slot):
    return plan.FULL_BARRIERS + 8 * slot


@gluon.jit
def _empty(slot):
    return plan.EMPTY_BARRIERS + 8 * slot
