"""Telling sound from silence."""

import numpy as np

SILENT = 10 ** (-50 / 20)  # RMS, of full scale
BELOW_LOUDEST = 10 ** (-40 / 20)  # in a recording, whose level and noise are unknown
BLOCK_SECONDS, MARGIN_SECONDS = 0.02, 0.1
SHORTEST_SOUND, LONGEST_GAP, STEADY_BLOCKS = 5, 8, 15  # blocks; a gap inside a word, as before a "t", is shorter
DIGITAL_SILENCE = 1e-4
LOUDEST_HISS, ABOVE_HISS = 10 ** (-12 / 20), 1.4  # of the loudest level; of the hiss's


def levels(audio: np.ndarray, block: int) -> np.ndarray:
    """The RMS of each whole block of samples, without its offset from zero, in its louder channel."""
    blocks = len(audio) // block
    return audio[: blocks * block].reshape(blocks, block, -1).std(1).max(1)


def spoken_seconds(audio: np.ndarray, rate: int) -> float:
    return BLOCK_SECONDS * len(_loud_blocks(audio, rate))


def trim_silence(audio: np.ndarray, rate: int) -> np.ndarray:
    """Cut both ends of a recording down to a short margin."""
    starts, margin = _loud_blocks(audio, rate), round(MARGIN_SECONDS * rate)
    return audio[max(starts[0] - margin, 0) : starts[-1] + round(BLOCK_SECONDS * rate) + margin]


def audible_part(audio: np.ndarray, rate: int, start: float, end: float) -> tuple[float, float]:
    """Return the longest stretch with no pause in a span of a sound, in seconds. A silent span stays as it is."""
    block = round(BLOCK_SECONDS * rate)
    part = audio[round(start * rate) : round(end * rate)]
    if len(part) < block:
        return start, end
    loud = np.flatnonzero(levels(part, block) > SILENT)
    if not len(loud):
        return start, end
    stretches = np.split(loud, np.flatnonzero(np.diff(loud) > LONGEST_GAP) + 1)
    longest = max(stretches, key=len).tolist()
    return round(start + longest[0] * BLOCK_SECONDS, 3), round(start + (longest[-1] + 1) * BLOCK_SECONDS, 3)


def _loud_blocks(audio: np.ndarray, rate: int) -> np.ndarray:
    """Their first samples. Hiss is not loud, nor is a click that stands alone."""
    block = round(BLOCK_SECONDS * rate)
    found = levels(audio, block)
    loudest = np.median(_windows(found, SHORTEST_SOUND), axis=1).max() or found.max()  # no click sets it
    loud = np.flatnonzero(found >= max(BELOW_LOUDEST * loudest, ABOVE_HISS * _hiss(found, loudest)))
    sounds = np.split(loud, np.flatnonzero(np.diff(loud) > LONGEST_GAP) + 1)
    return block * np.concatenate([sound for sound in sounds if len(sound) >= SHORTEST_SOUND] or sounds)


def _hiss(found: np.ndarray, loudest: float) -> float:
    """The level of the quietest steady stretch that is not digital silence, or 0."""
    low, high = np.percentile(_windows(found, STEADY_BLOCKS), [20, 80], axis=1)
    steady = high[(low > DIGITAL_SILENCE) & (high < 2 * low) & (high < LOUDEST_HISS * loudest)]
    return float(steady.min()) if len(steady) else 0.0


def _windows(values: np.ndarray, length: int) -> np.ndarray:
    return np.lib.stride_tricks.sliding_window_view(values, min(length, len(values)))
