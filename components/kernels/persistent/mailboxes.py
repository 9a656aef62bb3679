"""How the programs pass activations to one another, with no barrier between them.

A mailbox is memory that holds `EMPTY` in every word when the launch begins. A sender writes each word once, and a
receiver reads until no word is `EMPTY`. Both use relaxed atomic accesses, and a word is the whole message: nothing
else is read on the strength of its arrival. No mailbox is used twice in a launch. So the PTX memory model asks for no
fence, since a read can see only `EMPTY` or the one value.

`EMPTY` is a NaN, as float32 and as two bfloat16. A receiver that has waited too long says so in the stall flag and
goes on with what it has. All others then stop waiting too, so the launch ends soon, with NaN as its result.
"""

from typing import NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from . import ptx
from .operations import number

EMPTY = gl.constexpr(-1)
FLAG_BYTES = gl.constexpr(128)  # the stall flag has a line of L2 to itself, before the first mailbox
POLLS_PER_CHECK = gl.constexpr(256)


class Mail(NamedTuple):
    origin: gl.tensor  # the address from which the table's offsets count
    stall_flag: gl.tensor  # the address of a word that is `EMPTY` until a receiver gives up
    most_polls: gl.tensor  # after which a receiver does


@gluon.jit
def box(mail, operation, FIELD: gl.constexpr):
    """The address of one of an operation's mailboxes."""
    return mail.origin + number(operation, FIELD)


@gluon.jit
def deliver(address, words):
    """Send a tuple of one, two or four words. A NaN that has the bits of `EMPTY` becomes another NaN."""
    sent = ()
    for i in gl.static_range(len(words)):
        sent += (gl.minimum(words[i].to(gl.uint32), 0xFFFFFFFE).to(gl.int32),)
    ptx.store_relaxed(address, sent)


@gluon.jit
def receive(mail, addresses, wanted):
    """Wait for four words from each of `addresses`. One that is not `wanted` gives zeros.

    All lanes of the warp must call it together.
    """
    return finish_receiving(mail, addresses, begin_receiving(addresses, wanted))


@gluon.jit
def begin_receiving(addresses, wanted):
    """The first half of `receive`. It returns at once, so that other work can fill the time that the reads take."""
    received = ()
    for i in gl.static_range(len(addresses)):
        received += (ptx.load_relaxed(addresses[i], wanted[i], ptx.four_times(0)),)
    return received


@gluon.jit
def finish_receiving(mail, addresses, received):
    """The second half of `receive`: read again what was missing, until nothing is."""
    missing, is_waiting = _find_missing(received)
    polls = 0
    while is_waiting:
        polled = ()
        for i in gl.static_range(len(addresses)):
            polled += (ptx.load_relaxed(addresses[i], missing[i], received[i]),)
        received = polled
        missing, is_waiting = _find_missing(received)
        polls += 1
        if is_waiting & ((polls & (POLLS_PER_CHECK - 1)) == 0):
            if polls >= mail.most_polls:
                ptx.store_relaxed(mail.stall_flag, (polls,))
            is_waiting = not ptx.in_any_lane(has_stalled(mail))
    return received


@gluon.jit
def has_stalled(mail):
    return ptx.load_relaxed_word(mail.stall_flag) != EMPTY


@gluon.jit
def _find_missing(received):
    """Which of this thread's reads found an empty word, and whether any of the warp's did."""
    missing = ()
    any_missing = False
    for i in gl.static_range(len(received)):
        missing += (_has_empty(received[i]),)
        any_missing |= missing[i]
    return missing, ptx.in_any_lane(any_missing)


@gluon.jit
def _has_empty(words):
    """Unsigned, `EMPTY` is the largest word."""
    largest = words[0].to(gl.uint32)
    for i in gl.static_range(1, len(words)):
        largest = gl.maximum(largest, words[i].to(gl.uint32))
    return largest.to(gl.int32) == EMPTY
