"""Samples to a WAV file's bytes."""

import io

import numpy as np


def encode_wav(audio: np.ndarray, sample_rate: int) -> bytes:
    """16-bit PCM, clipped and not normalised."""
    import soundfile

    buffer = io.BytesIO()
    pcm = np.rint(audio * 32768).clip(-32768, 32767).astype(np.int16)
    soundfile.write(buffer, pcm, sample_rate, format="WAV", subtype="PCM_16")
    return buffer.getvalue()
