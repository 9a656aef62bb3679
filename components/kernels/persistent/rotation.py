"""Head norms and RoPE in the persistent kernel, where a thread has eight elements of a head."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from ..fused import attention_parts as shared
from . import ptx
from .lanes import dot
from .operations import address


@gluon.jit
def first_element(ATTENTION: gl.constexpr):
    """The first of the eight elements of a head that this thread has."""
    return ptx.thread() % ATTENTION.lanes * 8


@gluon.jit
def load_constants(operation, frequencies, ATTENTION: gl.constexpr):
    """The words of this thread's eight frequencies, and of any gains for its query and its key."""
    own = frequencies + first_element(ATTENTION)
    constants = (ptx.load_constant(own, True) + ptx.load_constant(own + 4, True),)
    if ATTENTION.norm_eps is not None:
        constants += (_load_gains(address(operation, "query_gain"), ATTENTION),)
        constants += (_load_gains(address(operation, "key_gain"), ATTENTION),)
    return constants


@gluon.jit
def _load_gains(gain, ATTENTION: gl.constexpr):
    """The gains of this thread's elements, and then of their partners half a head away."""
    own = first_element(ATTENTION) * 2
    return ptx.load_constant(gain + own, True) + ptx.load_constant(gain + (own ^ ATTENTION.head_dim), True)


@gluon.jit
def rope_factors(constants, position, ATTENTION: gl.constexpr):
    """For the query and for the key: the factors of this thread's elements, and then those of their partners."""
    sign = gl.where(first_element(ATTENTION) < ATTENTION.head_dim // 2, -1.0, 1.0)
    cosines = ()
    sines = ()
    for i in gl.static_range(8):
        cos, sin = shared.cos_sin(position.to(gl.float32) * ptx.as_float(constants[0][i]))
        cosines += (cos,)
        sines += (sin * sign,)
    if ATTENTION.norm_eps is None:
        return cosines + sines, cosines + sines
    else:
        return _times_gains(cosines + sines, constants[1]), _times_gains(cosines + sines, constants[2])


@gluon.jit
def _times_gains(factors, gain_words):
    gains = ptx.unpack(gain_words)
    products = ()
    for i in gl.static_range(len(factors)):
        products += (ptx.computed_here(factors[i] * gains[i]),)
    return products


@gluon.jit
def rotate(words, factors, ATTENTION: gl.constexpr):
    """This thread's elements after the gain and RoPE, and the sum of their squares before those."""
    partner_words = ()
    for i in gl.static_range(4):
        partner_words += (ptx.as_word(ptx.from_partner(ptx.as_float(words[i]), ATTENTION.lanes // 2)),)
    own = ptx.unpack(words)
    partners = ptx.unpack(partner_words)
    rotated = ()
    for i in gl.static_range(8):
        rotated += (gl.fma(partners[i], factors[8 + i], own[i] * factors[i]),)
    return rotated, dot(own, own)


@gluon.jit
def norm_factor(squares, ATTENTION: gl.constexpr):
    """What a head norm multiplies by, from the sum of squares of the whole head."""
    if ATTENTION.norm_eps is None:
        return gl.to_tensor(1.0)
    else:
        return gl.rsqrt(squares * (1 / ATTENTION.head_dim) + ATTENTION.norm_eps)
