"""The draw of a code. `sampling/plain.py` is its twin, and says what each rule is."""

import math

from numpy import float32, int64, uint64

from ....runtime.rows import Halt
from ....sampling.noise import CODEBOOK_SHIFT, FRAME_SHIFT, INCREMENT, MULTIPLIERS, UNIFORM_BITS
from ..operations import DrawCode
from .curves import HALF, ONE, ZERO, exp
from .language import (
    address_of,
    compiled,
    compiled_sum,
    inlined,
    reader_of,
    token_of,
)
from .products import weight_at
from .vectors import MINUS_INFINITY, float_of_rank, highest_of, rank_of, sum_of

BARRED = MINUS_INFINITY
LOWEST_TEMPERATURE = float32(1e-20)
NOISE_INCREMENT = uint64(INCREMENT)
NOISE_MULTIPLIERS = tuple(map(uint64, MULTIPLIERS))
UNIFORM_STEP = float32(2.0**-UNIFORM_BITS)
ENDED = int(Halt.END)
FAULTY = int(Halt.FAULT)

read_draw_code = reader_of(DrawCode)


@compiled_sum
def _weight_from(lowest, scores, weights, count):
    total = ZERO
    for index in range(count):
        weight = weights[index]
        total += weight if scores[index] >= lowest else ZERO
    return total


@compiled
def _cutoff(scores, weights, count, best, wanted):
    """Return the highest score that has the `wanted` weight at or above it. Halving finds it with no sort."""
    low = int64(rank_of(BARRED))
    high = int64(rank_of(best))
    while low < high:
        middle = (low + high + 1) >> 1
        if _weight_from(float_of_rank(middle), scores, weights, count) >= wanted:
            low = middle
        else:
            high = middle - 1
    return float_of_rank(low)


@inlined
def _gumbel_noise(key, frame, codebook, code):
    bits = uint64(key) + uint64((frame << FRAME_SHIFT) + (codebook << CODEBOOK_SHIFT) + code) * NOISE_INCREMENT
    bits = (bits ^ (bits >> uint64(30))) * NOISE_MULTIPLIERS[0]
    bits = (bits ^ (bits >> uint64(27))) * NOISE_MULTIPLIERS[1]
    uniform = (float32(bits >> uint64(64 - UNIFORM_BITS)) + HALF) * UNIFORM_STEP
    return -math.log(-math.log(uniform))


@inlined
def _write_scores(op, logits, scores, spare, slot):
    """Write the logits after the penalty and the bars. Return whether any was NaN or plus infinity."""
    is_broken = False
    for code in range(op.vocabulary):
        is_fine = logits[code] < math.inf
        is_broken |= not is_fine
        scores[code] = logits[code] if is_fine else BARRED
    if address_of(op.tally) and op.penalty[slot] != ONE:
        penalty = op.penalty[slot]
        first_frame = op.frames[slot] - op.penalty_window[slot]
        last_drawn = op.tally + slot * op.tally_stride
        for code in range(op.vocabulary):
            if last_drawn[code] >= first_frame:
                scores[code] = scores[code] * penalty if scores[code] < ZERO else scores[code] / penalty

    may_end = op.frames[slot] >= op.min_frames[slot]
    for end in range(op.ends):
        if 0 <= op.end_ids[end] < op.vocabulary:
            spare[end] = scores[op.end_ids[end]] if may_end else BARRED
    for code in range(op.open_ids, op.vocabulary):
        scores[code] = BARRED
    for end in range(op.ends):
        if 0 <= op.end_ids[end] < op.vocabulary:
            scores[op.end_ids[end]] = spare[end]
    return is_broken


@inlined
def _lowest_kept(op, scores, weights, best, slot):
    """Return the lowest score that top-k and top-p keep."""
    lowest = BARRED
    if 0 < op.top_k[slot] < op.vocabulary:
        for code in range(op.vocabulary):
            weights[code] = ONE
        lowest = _cutoff(scores, weights, op.vocabulary, best, float32(op.top_k[slot]))
    if op.top_p[slot] < ONE:
        temperature = max(op.temperature[slot], LOWEST_TEMPERATURE)
        for code in range(op.vocabulary):
            weight = exp((scores[code] - best) / temperature)
            weights[code] = weight if scores[code] >= lowest else ZERO
        wanted = op.top_p[slot] * sum_of(weights, op.vocabulary)
        lowest = max(lowest, _cutoff(scores, weights, op.vocabulary, best, wanted))
    return lowest


@inlined
def _best_with_noise(op, scores, lowest, slot):
    winner = 0
    winning = BARRED
    for code in range(op.vocabulary):
        if scores[code] >= lowest:
            noise = _gumbel_noise(op.noise_key[slot], op.frames[slot], op.codebook, code)
            noisy = scores[code] + op.temperature[slot] * noise
            if noisy > winning:
                winner = code
                winning = noisy
    return winner


@compiled
def draw_code(address, row):
    op = read_draw_code(address)
    slot = op.slots[row]
    scores = op.scores + 2 * row * op.vocabulary
    spare = scores + op.vocabulary
    is_broken = _write_scores(op, token_of(op.logits, row), scores, spare, slot)
    best = highest_of(scores, op.vocabulary)
    is_greedy = op.temperature[slot] == ZERO
    lowest = best if is_greedy else _lowest_kept(op, scores, spare, best, slot)
    code = _best_with_noise(op, scores, lowest, slot)

    if op.halt[slot] == 0:
        op.codes[slot] = code
        if address_of(op.tally):
            op.tally[slot * op.tally_stride + code] = op.frames[slot]
        for end in range(op.ends):
            if code == op.end_ids[end]:
                op.halt[slot] = ENDED
        if is_broken or best == BARRED:
            op.halt[slot] = FAULTY

    if code < op.table_rows:
        embedding = address_of(op.table) + code * op.table_row_bytes
        for branch in range(op.next_input.steps):
            target = token_of(op.next_input, row * op.next_input.steps + branch)
            for channel in range(op.width):
                value = weight_at(op.table_type, embedding, channel)
                target[channel] = target[channel] + value if op.adds else value
