"""Telling sound from silence."""

import numpy as np

SILENT = 10 ** (-50 / 20)  # RMS, of full scale
BELOW_LOUDEST = 10 ** (-40 / 20)  # in a recording, whose level and noise are unknown
BLOCK_SECONDS, MARGIN_SECONDS = 0.02, 0.1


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


def _loud_blocks(audio: np.ndarray, rate: int) -> np.ndarray:
    """Their first samples."""
    block = round(BLOCK_SECONDS * rate)
    found = levels(audio, block)
    return block * np.flatnonzero(found >= BELOW_LOUDEST * found.max())
