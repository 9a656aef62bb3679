"""Activation functions. They are polynomials with no branch, since a call to the C library would stop a vector loop."""

import math

from numpy import float32, float64, int32, rint

from ..operations import Curve
from .language import bits_of, compiled, float_with_bits, inlined

ZERO = float32(0)
HALF = float32(0.5)
ONE = float32(1)

LOG2_E = float32(math.log2(math.e))
LN2_HIGH = float32(0.693359375)  # it has few bits, so its product with a whole number is exact
LN2_LOW = float32(math.log(2) - 0.693359375)
ROUNDER = float32(1.5 * 2**23)  # adding it leaves a small number's nearest integer in the lowest bits
LOWEST_EXPONENT = float32(-87)
HIGHEST_EXPONENT = float32(88)

# The coefficients have the highest power first. These two are Taylor's series.
EXP_SERIES = tuple(float32(1 / math.factorial(power)) for power in range(7, -1, -1))
SINE_SERIES = tuple(float32((-1) ** n / math.factorial(2 * n + 1)) for n in range(6, -1, -1))
# Abramowitz and Stegun's formula 7.1.26, which is within 1.5e-7 of the error function.
ERF_SERIES = tuple(map(float32, (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)))
ERF_SLOPE = float32(0.3275911 / math.sqrt(2))

GELU_LINEAR = float32(2 * math.sqrt(2 / math.pi))
GELU_CUBIC = float32(2 * math.sqrt(2 / math.pi) * 0.044715)


@inlined
def polynomial(x, coefficients):
    total = coefficients[0]
    for index in range(1, len(coefficients)):
        total = total * x + coefficients[index]
    return total


@inlined
def exp(x):
    """It gives 0 below -87, stops growing at 88, and keeps NaN."""
    bounded = HIGHEST_EXPONENT if x > HIGHEST_EXPONENT else x
    shifted = bounded * LOG2_E + ROUNDER
    doublings = shifted - ROUNDER
    rest = bounded - doublings * LN2_HIGH - doublings * LN2_LOW
    power_of_two = float_with_bits(int32((bits_of(shifted) + 127) << 23))
    value = polynomial(rest, EXP_SERIES) * power_of_two
    return ZERO if x < LOWEST_EXPONENT else value


@inlined
def squared_sine(x):
    wide = float64(x)  # so that a large angle loses nothing when its half turns are taken off
    angle = float32(wide - rint(wide * (1 / math.pi)) * math.pi)
    sine = angle * polynomial(angle * angle, SINE_SERIES)
    return sine * sine


@inlined
def silu(x):
    return x / (ONE + exp(-x))


@inlined
def gelu(x):
    step = ONE / (ONE + ERF_SLOPE * abs(x))
    tail = HALF * step * polynomial(step, ERF_SERIES) * exp(-HALF * x * x)  # of the normal distribution, beyond |x|
    return x * (tail if x < ZERO else ONE - tail)


@inlined
def gelu_tanh(x):
    return x / (ONE + exp(-x * (GELU_LINEAR + GELU_CUBIC * x * x)))


@inlined
def elu(x):
    below_zero = exp(x) - ONE
    return x if x > ZERO else below_zero


@compiled
def apply_curve(curve, values, count):
    """Change values in place, by a function that is the same for all channels. SwiGLU's is that of its gate."""
    if curve == Curve.SILU or curve == Curve.SWIGLU:
        for index in range(count):
            values[index] = silu(values[index])
    elif curve == Curve.GELU:
        for index in range(count):
            values[index] = gelu(values[index])
    elif curve == Curve.GELU_TANH:
        for index in range(count):
            values[index] = gelu_tanh(values[index])
    elif curve == Curve.ELU:
        for index in range(count):
            values[index] = elu(values[index])


@compiled
def apply_channel_curve(function, values, first, count):
    """Change values in place. They begin at channel `first`, and the channels go round."""
    if function.curve != Curve.SNAKE:
        apply_curve(function.curve, values, count)
        return
    done = 0
    while done < count:
        channel = (first + done) % function.channels
        length = min(count - done, function.channels - channel)
        _apply_snake(values + done, function.frequency + channel, function.amplitude + channel, length)
        done += length


@compiled
def _apply_snake(values, frequency, amplitude, count):
    for index in range(count):
        values[index] += amplitude[index] * squared_sine(values[index] * frequency[index])
