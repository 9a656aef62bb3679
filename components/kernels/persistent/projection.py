"""One projection in the persistent kernel: RMS norm, the product on tensor cores, and SwiGLU or the residual.

A warp multiplies 64 inputs of each stripe with the 8 rows of a tile, for four tokens at once. Those inputs are eight
*runs* of eight. An instruction has room for 16 rows and 8 columns, so the even and the odd runs go side by side: a
weight's row takes rows `r` and `r + 8`, and a token takes columns `2t` and `2t + 1`. Two of the four crossings are
wanted, and one lane gets both.

    weights    lane `4r + i` has runs `2i` and `2i + 1` of row `r`
    inputs     lane `8t + i` has run `2i` of token `t`, and lane `8t + 4 + i` has run `2i + 1`
    sums       lane `4r + t` has the sum of row `r` for token `t`

The warps' sums meet in shared memory. Then warp `w` finishes tile `w`: lane `4t + p` has token `t`, and rows `2p` and
`2p + 1`.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from . import plan, ptx
from .lanes import add_across_lanes, dot, total
from .mailboxes import begin_receiving, box, deliver, finish_receiving
from .operations import address, number
from .ring import next_cursor, release_chunk, wait_for_chunk

WARPS = gl.constexpr(plan.WARPS)


@gluon.jit
def project(
    mail, cursor, operation, PLAN: gl.constexpr, NAME: gl.constexpr, INPUT: gl.constexpr, OUTPUT: gl.constexpr,
    GAIN: gl.constexpr = None, RESIDUAL: gl.constexpr = None,
):  # fmt: skip
    """Receive `[tokens, inputs]`, and deliver this program's part of `[tokens, outputs]`. Returns the moved cursor.

    `NAME` is the projection's in the plan. The others name fields of the operation: its mailboxes, and its norm's gain.
    """
    PROJECTION: gl.constexpr = getattr(PLAN, NAME)
    tokens = number(operation, "tokens")
    token = ptx.lane() >> 2
    row = (gl.program_id(0) * PROJECTION.tiles + ptx.warp()) * plan.TILE_ROWS + (ptx.lane() & 3) * 2
    finishes = (ptx.warp() < PROJECTION.tiles) & (row < PROJECTION.outputs) & (token < tokens)
    place = gl.where(finishes, token * PROJECTION.outputs + row, 0)

    # All that does not depend on the inputs is done while they are on their way.
    output_box = box(mail, operation, OUTPUT)
    input_box = box(mail, operation, INPUT)
    scales = ()
    if PROJECTION.weight_bytes == 1:
        scales = _load_scales(address(operation, NAME + "_scale"), gl.where(finishes, row, 0), PROJECTION)
    if RESIDUAL is not None:  # this program has received all of it before
        residual = ptx.load_relaxed_word(box(mail, operation, RESIDUAL) + place * 2)
    if GAIN is not None:
        gains = _load_gains(address(operation, GAIN), PROJECTION)
    addresses, wanted = _input_addresses(input_box, tokens, PROJECTION)
    loaded = ()
    for chunk in gl.static_range(PROJECTION.held_chunks):
        stripes, cursor = _load_chunk(cursor, chunk % PROJECTION.tile_chunks, PROJECTION, PLAN.ring_slots)
        loaded += stripes
    inputs = begin_receiving(addresses, wanted)
    held = _as_operands(loaded, 0, PROJECTION)
    inputs = finish_receiving(mail, addresses, inputs)

    if GAIN is not None:
        squares = _sum_squares(inputs, PROJECTION)
        inputs = _apply_gains(inputs, gains)
    cursor = _multiply(cursor, held, inputs, PROJECTION, PLAN.ring_slots)
    if GAIN is not None:
        _store_squares(squares)
    ptx.sync_compute_warps()

    if finishes:
        factor = 1.0
        if GAIN is not None:
            factor = gl.rsqrt(_gather_squares(token) * (1 / PROJECTION.inputs) + PLAN.norm_eps)
        even, odd = _gather_sums(0, factor, scales, PROJECTION)
        if PROJECTION.gated:
            even_up, odd_up = _gather_sums(1, factor, scales, PROJECTION)
            even = _silu(even) * even_up
            odd = _silu(odd) * odd_up
        if RESIDUAL is not None:
            even_residual, odd_residual = ptx.unpack((residual,))
            even += even_residual
            odd += odd_residual
        if NAME == "head":  # logits are float32
            deliver(output_box + place * 4, (ptx.as_word(even), ptx.as_word(odd)))
        else:
            deliver(output_box + place * 2, (ptx.pack(even, odd),))
    ptx.sync_compute_warps()  # the scratch is free again
    return cursor


@gluon.jit
def _load_scales(scale, row, PROJECTION: gl.constexpr):
    """For int8 weights: the scales of a pair of rows, and then those of `up`."""
    scales = ()
    for half in gl.static_range(PROJECTION.halves):
        pair = scale.to(gl.pointer_type(gl.float32)) + half * PROJECTION.outputs + row
        scales += (gl.load(pair), gl.load(pair + 1))
    return scales


@gluon.jit
def _first_input(STRIPE: gl.constexpr):
    """The first of the eight inputs that this thread has of a stripe."""
    run = (ptx.lane() & 3) * 2 + ((ptx.lane() >> 2) & 1)
    return STRIPE * plan.STRIPE + ptx.warp() * 64 + run * 8


@gluon.jit
def _first_weight(STRIPE: gl.constexpr):
    """The first of the sixteen inputs of a stripe for which this thread has weights."""
    return STRIPE * plan.STRIPE + ptx.warp() * 64 + (ptx.lane() & 3) * 16


@gluon.jit
def _has_odd_row():
    return (ptx.lane() & 4) != 0


@gluon.jit
def _is_input(index, STRIPE: gl.constexpr, PROJECTION: gl.constexpr):
    """Only the last stripe can reach past the inputs, and for most sizes it does not."""
    if PROJECTION.inputs // plan.STRIPE > STRIPE:
        return gl.to_tensor(True)
    else:
        return index < PROJECTION.inputs


@gluon.jit
def _load_gains(gain, PROJECTION: gl.constexpr):
    gains = ()
    for stripe in gl.static_range(PROJECTION.stripes):
        first = _first_input(stripe)
        gains += (ptx.load_constant(gain + first * 2, _is_input(first, stripe, PROJECTION)),)
    return gains


@gluon.jit
def _load_chunk(cursor, CHUNK: gl.constexpr, PROJECTION: gl.constexpr, SLOTS: gl.constexpr):
    """Move a tile's chunk of this number from the ring into registers, as a tuple of its stripes."""
    row = wait_for_chunk(cursor) + (ptx.lane() >> 2) * PROJECTION.row_pitch
    stripes = ()
    for i in gl.static_range(min(PROJECTION.chunk_stripes, PROJECTION.stripes - CHUNK * PROJECTION.chunk_stripes)):
        runs = row + _first_weight(i) * PROJECTION.weight_bytes
        if PROJECTION.weight_bytes == 1:
            stripes += (ptx.load_shared_words(runs, 4),)
        else:  # odd rows load their second run first, so that two rows never meet in a bank
            swap = gl.where(_has_odd_row(), 16, 0)
            stripes += (ptx.load_shared_words(runs + swap, 4) + ptx.load_shared_words(runs + (16 - swap), 4),)
    release_chunk(cursor)
    return stripes, next_cursor(cursor, SLOTS)


@gluon.jit
def _as_operands(stripes, FIRST: gl.constexpr, PROJECTION: gl.constexpr):
    """Each loaded stripe as eight words of bfloat16: the even run, then the odd. The first has the number `FIRST`."""
    operands = ()
    for i in gl.static_range(len(stripes)):
        words = stripes[i]
        if PROJECTION.weight_bytes == 1:
            words = ptx.widen(words[0]) + ptx.widen(words[1]) + ptx.widen(words[2]) + ptx.widen(words[3])
        else:
            words = ptx.select(_has_odd_row(), words[4:] + words[:4], words)
        operands += (_zero_past_the_end(words, (FIRST + i) % PROJECTION.stripes, PROJECTION),)
    return operands


@gluon.jit
def _zero_past_the_end(words, STRIPE: gl.constexpr, PROJECTION: gl.constexpr):
    """Past the end of a row the ring holds any bits, which may be NaN."""
    kept = ()
    for i in gl.static_range(len(words)):
        kept += (gl.where(_is_input(_first_weight(STRIPE), STRIPE, PROJECTION), words[i], 0),)
    return kept


@gluon.jit
def _input_addresses(input_box, tokens, PROJECTION: gl.constexpr):
    """This thread's run of each stripe, for one group of tokens after the other, and which of them exist."""
    addresses = ()
    wanted = ()
    for group in gl.static_range(PROJECTION.token_groups):
        token = group * plan.GROUP_TOKENS + (ptx.lane() >> 3)
        own = input_box + (token * PROJECTION.inputs + _first_input(0)) * 2
        for stripe in gl.static_range(PROJECTION.stripes):
            addresses += (own + stripe * plan.STRIPE * 2,)
            wanted += ((token < tokens) & _is_input(_first_input(stripe), stripe, PROJECTION),)
    return addresses, wanted


@gluon.jit
def _sum_squares(inputs, PROJECTION: gl.constexpr):
    """For each group of tokens: the sum of squares of this warp's inputs, for this lane's token."""
    squares = ()
    for group in gl.static_range(PROJECTION.token_groups):
        parts = ()
        for stripe in gl.static_range(PROJECTION.stripes):
            values = ptx.unpack(inputs[group * PROJECTION.stripes + stripe])
            parts += (dot(values, values),)
        squares += (total(parts),)
    return add_across_lanes(squares, 1, 8)


@gluon.jit
def _store_squares(squares):
    """Leave the sums of squares in shared memory, as float32 `[tokens, warps]`."""
    if (ptx.lane() & 7) == 0:
        for group in gl.static_range(len(squares)):
            token = group * plan.GROUP_TOKENS + (ptx.lane() >> 3)
            ptx.store_shared(plan.STATISTICS + (token * WARPS + ptx.warp()) * 4, (squares[group],))


@gluon.jit
def _gather_squares(token):
    parts = ()
    for first_warp in gl.static_range(0, WARPS, 2):
        parts += ptx.load_shared_pair(plan.STATISTICS + (token * WARPS + first_warp) * 4)
    return total(parts)


@gluon.jit
def _apply_gains(inputs, gains):
    """The inputs times the norm's gains. The rest of the norm is one factor for each token, which the sums get."""
    scaled = ()
    for i in gl.static_range(len(inputs)):
        words = ()
        for j in gl.static_range(4):
            words += (ptx.multiply_pairs(inputs[i][j], gains[i % len(gains)][j]),)
        scaled += (words,)
    return scaled


@gluon.jit
def _multiply(cursor, held, inputs, PROJECTION: gl.constexpr, SLOTS: gl.constexpr):
    """Leave this warp's sums in the scratch, as float32 `[tiles, warps, tokens, rows]`."""
    STRIPES: gl.constexpr = PROJECTION.stripes
    HELD_TILES: gl.constexpr = (len(held) + STRIPES - 1) // STRIPES  # of the last, only a part may be held
    for tile in gl.static_range(HELD_TILES):
        own = held[tile * STRIPES : min((tile + 1) * STRIPES, len(held))]
        cursor = _multiply_tile(cursor, tile, own, inputs, PROJECTION, SLOTS)
    for tile in range(HELD_TILES, PROJECTION.tiles * PROJECTION.halves):
        ptx.keep_loop_rolled()  # a layer's code should fit the instruction cache
        cursor = _multiply_tile(cursor, tile, (), inputs, PROJECTION, SLOTS)
    return cursor


@gluon.jit
def _multiply_tile(cursor, tile, weights, inputs, PROJECTION: gl.constexpr, SLOTS: gl.constexpr):
    """`weights` has the tile's first stripes, if they are held. The others are loaded as their turn comes."""
    GROUPS: gl.constexpr = PROJECTION.token_groups
    products = ()  # by stripe, and within that by group of tokens
    for stripe in gl.static_range(PROJECTION.stripes):
        if stripe == len(weights):
            loaded, cursor = _load_chunk(cursor, stripe // PROJECTION.chunk_stripes, PROJECTION, SLOTS)
            weights += _as_operands(loaded, stripe, PROJECTION)
        for group in gl.static_range(GROUPS):
            products += (_product(weights[stripe], inputs[group * PROJECTION.stripes + stripe]),)
    warp_sums = plan.SCRATCH + (tile * WARPS + ptx.warp()) * PROJECTION.warp_sums_bytes
    for group in gl.static_range(GROUPS):
        token = group * plan.GROUP_TOKENS + (ptx.lane() & 3)
        offset = warp_sums + (token * plan.TILE_ROWS + (ptx.lane() >> 2)) * 4
        ptx.store_shared(offset, (total(products[group::GROUPS]),))
    return cursor


@gluon.jit
def _product(weights, inputs):
    """One stripe of one tile. No product waits for another stripe's, so that they overlap."""
    sums = ptx.four_times(0.0)
    sums = ptx.multiply_tiles((weights[0], weights[4], weights[1], weights[5]), inputs[:2], sums)
    sums = ptx.multiply_tiles((weights[2], weights[6], weights[3], weights[7]), inputs[2:], sums)
    return sums[0] + sums[3]


@gluon.jit
def _gather_sums(HALF: gl.constexpr, factor, scales, PROJECTION: gl.constexpr):
    """This lane's pair of outputs: the sum over the warps, times the norm's `factor` and any scales."""
    tile = ptx.warp() * PROJECTION.halves + HALF
    first = plan.SCRATCH + tile * WARPS * PROJECTION.warp_sums_bytes + ptx.lane() * 8
    evens = ()
    odds = ()
    for warp in gl.static_range(WARPS):
        even, odd = ptx.load_shared_pair(first + warp * PROJECTION.warp_sums_bytes)
        evens += (even,)
        odds += (odd,)
    even_factor = factor
    odd_factor = factor
    if PROJECTION.weight_bytes == 1:
        even_factor *= scales[2 * HALF] * ptx.WIDENED_STEPS
        odd_factor *= scales[2 * HALF + 1] * ptx.WIDENED_STEPS
    return total(evens) * even_factor, total(odds) * odd_factor


@gluon.jit
def _silu(x):
    return x * ptx.reciprocal(1 + ptx.exp2(x * -ptx.LOG2_E))
