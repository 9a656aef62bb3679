"""Loops over a run of float32 values, which LLVM turns into vector instructions."""

import math

from numpy import float32, int32

from .language import bits_of, compiled, compiled_sum, float_with_bits, inlined

ALL_BUT_THE_SIGN = 2**31 - 1
MINUS_INFINITY = float32(-math.inf)


@compiled
def copy_values(target, source, count):
    for index in range(count):
        target[index] = source[index]


@compiled
def add_values(target, source, count):
    for index in range(count):
        target[index] += source[index]


@compiled
def multiply_values(target, factors, count):
    for index in range(count):
        target[index] *= factors[index]


@compiled
def scale_values(values, factor, count):
    for index in range(count):
        values[index] *= factor


@compiled
def clear_values(values, count):
    for index in range(count):
        values[index] = 0


@compiled_sum
def sum_of(values, count):
    total = float32(0)
    for index in range(count):
        total += values[index]
    return total


@inlined
def rank_of(value):
    """Return an int32 that sorts as the float does. LLVM finds a maximum of those in vectors, and of floats not."""
    bits = bits_of(value)
    return int32(bits ^ ALL_BUT_THE_SIGN) if bits < 0 else bits


@inlined
def float_of_rank(rank):
    return float_with_bits(rank ^ ALL_BUT_THE_SIGN if rank < 0 else rank)


@compiled
def highest_of(values, count):
    highest = rank_of(MINUS_INFINITY)
    for index in range(count):
        highest = max(highest, rank_of(values[index]))
    return float_of_rank(highest)
