"""The softmax of one query in the persistent kernel. Teams, warps and programs each make a part, and merge them."""

from typing import NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from ..fused import attention_parts as shared
from . import plan, ptx
from .lanes import add_across_lanes, dot, largest, largest_across_lanes, total
from .rotation import first_element

WARPS = gl.constexpr(plan.WARPS)


class Softmax(NamedTuple):
    """A part of a softmax: its best score, and its total weight and mixed values relative to that."""

    best: gl.tensor
    weight: gl.tensor
    mixed: gl.tuple


@gluon.jit
def masked(scores, scale, visible):
    """Each score times `scale`, or `HIDDEN` where its position is not `visible`."""
    results = ()
    for i in gl.static_range(len(scores)):
        results += (gl.where(visible[i], scores[i] * scale, shared.HIDDEN),)
    return results


@gluon.jit
def mix(scores, values, ATTENTION: gl.constexpr):
    """The softmax of a team's positions, relative to the best score in its warp."""
    best = largest_across_lanes(largest(scores), ATTENTION.lanes)
    weights = ()
    floats = ()
    for i in gl.static_range(len(scores)):
        weights += (ptx.exp2(scores[i] - best),)
        floats += (ptx.unpack(values[i]),)
    return Softmax(best, total(weights), _weighted_sum(weights, floats))


@gluon.jit
def _weighted_sum(weights, vectors):
    sums = ()
    for element in gl.static_range(len(vectors[0])):
        column = ()
        for i in gl.static_range(len(vectors)):
            column += (vectors[i][element],)
        sums += (dot(weights, column),)
    return sums


@gluon.jit
def merge(parts):
    """One softmax from a tuple of its parts. A part that saw nothing has a best score of `HIDDEN`, and so no share."""
    bests = ()
    vectors = ()
    for i in gl.static_range(len(parts)):
        own_best, weight, mixed = parts[i]
        bests += (own_best,)
        vectors += ((weight,) + mixed,)
    best = largest(bests)
    shares = ()
    for i in gl.static_range(len(parts)):
        shares += (ptx.exp2(bests[i] - best),)
    sums = _weighted_sum(shares, vectors)
    return Softmax(best, sums[0], sums[1:])


@gluon.jit
def store_warp_softmax(softmax, ATTENTION: gl.constexpr):
    """Add up the warp's teams, which have one best score, and leave the result in shared memory."""
    sums = add_across_lanes((softmax.weight,) + softmax.mixed, ATTENTION.lanes, 32)
    if ptx.lane() < ATTENTION.lanes:
        offset = plan.SCRATCH + (ptx.warp() * ATTENTION.head_dim + first_element(ATTENTION)) * 4
        ptx.store_shared(offset, sums[1:5])
        ptx.store_shared(offset + 16, sums[5:])
        ptx.store_shared(plan.STATISTICS + ptx.warp() * 8, (softmax.best, sums[0]))


@gluon.jit
def load_warp_softmaxes(ATTENTION: gl.constexpr):
    """Each warp's softmax, for the two elements that this thread finishes."""
    parts = ()
    for warp in gl.static_range(WARPS):
        best, weight = ptx.load_shared_pair(plan.STATISTICS + warp * 8)
        mixed = ptx.load_shared_pair(plan.SCRATCH + (warp * ATTENTION.head_dim + ptx.thread() * 2) * 4)
        parts += (Softmax(best, weight, mixed),)
    return parts
