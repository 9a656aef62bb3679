"""The operations that take one token, or one row, at a time."""

import math

from numpy import float32, int16, rint

from ..operations import Activate, Normalize, RoundInputs, SwapHistory
from .curves import ONE, ZERO, apply_channel_curve
from .language import (
    address_of,
    bits_of,
    compiled,
    compiled_sum,
    float_with_bits,
    reader_of,
    share_of,
    shorts_at,
    token_of,
)
from .vectors import (
    ALL_BUT_THE_SIGN,
    copy_values,
    sum_of,
)

INT16_STEPS = float32(32767)
SMALLEST_SIZE = float32(1e-30)  # of a token, so that the inverse of its step is finite

read_normalize = reader_of(Normalize)
read_activate = reader_of(Activate)
read_round_inputs = reader_of(RoundInputs)
read_swap_history = reader_of(SwapHistory)


@compiled_sum
def inverse_deviation(values, mean, count, eps):
    """Return what a norm multiplies by. An RMS norm's `mean` is 0."""
    total = ZERO
    for index in range(count):
        distance = values[index] - mean
        total += distance * distance
    return ONE / math.sqrt(total / float32(count) + eps)


@compiled
def normalize(address, task, tasks):
    op = read_normalize(address)
    is_layer_norm = address_of(op.shift) != 0
    for token in share_of(op.tokens, task, tasks):
        x = token_of(op.x, token)
        out = token_of(op.out, token)
        mean = sum_of(x, op.width) / float32(op.width) if is_layer_norm else ZERO
        factor = inverse_deviation(x, mean, op.width, op.eps)
        for channel in range(op.width):
            value = (x[channel] - mean) * factor * op.gain[channel]
            if is_layer_norm:
                value += op.shift[channel]
            if op.accumulates:
                value += out[channel]
            out[channel] = value


@compiled
def activate(address, task, tasks):
    op = read_activate(address)
    for token in share_of(op.tokens, task, tasks):
        out = token_of(op.out, token)
        copy_values(out, token_of(op.x, token), op.function.channels)
        apply_channel_curve(op.function, out, 0, op.function.channels)


@compiled
def _largest_size(values, count):
    """Sizes are in the order of their bits, and NaN is above them all, so it is never passed over."""
    largest = bits_of(SMALLEST_SIZE) & ALL_BUT_THE_SIGN
    for index in range(count):
        largest = max(largest, bits_of(values[index]) & ALL_BUT_THE_SIGN)
    return float_with_bits(largest)


@compiled
def round_inputs(address, task, tasks):
    """A token that is not finite gets a scale that is not, and so do all its products."""
    op = read_round_inputs(address)
    for token in share_of(op.tokens, task, tasks):
        x = token_of(op.x, token)
        rounded = shorts_at(address_of(op.rounded)) + token * op.width
        size = _largest_size(x, op.width)
        op.scales[token] = size / INT16_STEPS
        if size < math.inf:
            factor = INT16_STEPS / size
            for channel in range(op.width):
                rounded[channel] = int16(rint(x[channel] * factor))
        else:
            op.scales[token] = math.nan


@compiled
def swap_history(address, row):
    op = read_swap_history(address)
    context = op.history.steps
    first_new = row * op.extended.steps
    first_kept = op.slots[row] * context
    for step in range(context):
        copy_values(token_of(op.extended, first_new + step), token_of(op.history, first_kept + step), op.channels)
    newest = first_new + op.counts[row] * op.steps_per_token
    for step in range(context):
        copy_values(token_of(op.history, first_kept + step), token_of(op.extended, newest + step), op.channels)
