"""Sums over what one thread holds, which is a tuple of floats, and over the lanes of a warp."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from . import ptx


@gluon.jit
def total(values):
    """As a tree, so that few additions wait for one another."""
    if len(values) == 1:
        return values[0]
    else:
        return total(values[: len(values) // 2]) + total(values[len(values) // 2 :])


@gluon.jit
def largest(values):
    if len(values) == 1:
        return values[0]
    else:
        return gl.maximum(largest(values[: len(values) // 2]), largest(values[len(values) // 2 :]))


@gluon.jit
def dot(left, right):
    result = left[0] * right[0]
    for i in gl.static_range(1, len(left)):
        result = gl.fma(left[i], right[i], result)
    return result


@gluon.jit
def add_across_lanes(values, NEAREST: gl.constexpr, SPAN: gl.constexpr):
    """Sum each value over the lanes that are a multiple of `NEAREST` apart, within each run of `SPAN` lanes."""
    if NEAREST == SPAN:
        return values
    elif len(values) > 2 and SPAN > 2 * NEAREST:
        # Unless this is a loop, the assembler finishes one value's shuffles before it begins the next value's.
        distance = ptx.computed_here(gl.to_tensor(NEAREST))
        while distance < SPAN:
            ptx.keep_loop_rolled()
            values = _add_partners(values, distance)
            distance *= 2
        return values
    else:
        return add_across_lanes(_add_partners(values, NEAREST), 2 * NEAREST, SPAN)


@gluon.jit
def _add_partners(values, distance):
    sums = ()
    for i in gl.static_range(len(values)):
        sums += (values[i] + ptx.from_partner(values[i], distance),)
    return sums


@gluon.jit
def largest_across_lanes(value, NEAREST: gl.constexpr):
    """The maximum over all the warp's lanes that are a multiple of `NEAREST` apart."""
    if NEAREST == 32:
        return value
    else:
        return largest_across_lanes(gl.maximum(value, ptx.from_partner(value, NEAREST)), 2 * NEAREST)
