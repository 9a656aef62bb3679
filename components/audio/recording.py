"""A user's recording, in any format, rate and number of channels."""

import io
import os
from typing import Annotated, BinaryIO

import numpy as np

from ..errors import InputError, brief
from ..files import unreadable, user_path
from ..validation import between, validate
from .resampling import resample

Recording = str | os.PathLike | tuple[np.ndarray, int]  # a file, or samples and their rate

SHORTEST_SECONDS = 0.1
LOWEST_RATE, HIGHEST_RATE, MOST_CHANNELS = 4000, 768_000, 64
SILENT_PEAK, LOUDEST_PEAK = 1e-3, 16.0  # of full scale
BLOCK_SAMPLES = 2**16


def read_recording(key: str, recording: Recording, sample_rate: int, longest_seconds: float) -> np.ndarray:
    """Float32 `[samples]` at `sample_rate`: the mean of the channels, and not normalised. `key` names it."""
    if isinstance(recording, tuple):
        name, (audio, rate) = key, _from_samples(key, recording)
        seconds: float | None = len(audio) / rate
    else:
        name, path = f"{key} is '{recording}', which", user_path(key, recording)
        try:
            with path.open("rb") as file:
                audio, rate, seconds = _from_file(name, file, longest_seconds)
        except OSError as error:
            raise unreadable(key, recording, error) from None
    if len(audio) > longest_seconds * rate:
        length = "" if seconds is None else f" {seconds:.1f} s long,"
        raise InputError(f"{name} is{length} over the limit of {longest_seconds:g} s. Cut it at a pause.")
    if len(audio) < SHORTEST_SECONDS * rate:
        fault = f"is {len(audio) / rate:.3f} s long, too short" if len(audio) else "is empty"
        raise InputError(f"{name} {fault}. Give at least {SHORTEST_SECONDS:g} s of speech, and better a few seconds.")
    if not np.abs(audio).max() <= LOUDEST_PEAK:
        raise InputError(f"{name} has samples that are NaN or far outside -1 to 1. Export it again, or scale it.")
    if np.ptp(audio) < 2 * SILENT_PEAK:
        raise InputError(f"{name} is silent: the mean of its channels stays below -60 dB. Give a louder recording.")
    return resample(audio, rate, sample_rate)


def decode_recording(key: str, data: bytes, longest_seconds: float) -> tuple[np.ndarray, int]:
    """A file's bytes as a `Recording`. It stops just past the limit, which `read_recording` then refuses."""
    return _from_file(key, io.BytesIO(data), longest_seconds)[:2]


def _from_samples(key: str, recording: tuple) -> tuple[np.ndarray, int]:
    audio = recording[0] if len(recording) == 2 else None
    if not isinstance(audio, np.ndarray) or audio.dtype.kind not in "fi" or audio.ndim not in (1, 2):
        raise InputError(f"{key} is {brief(recording)}. Give a path, or a NumPy array of samples and their rate.")
    if audio.ndim == 2 and not 1 <= audio.shape[1] <= MOST_CHANNELS:
        raise InputError(f"{key} has the shape {audio.shape}. Give [samples] or [samples, channels].")
    validate(f"The rate of {key}", recording[1], Annotated[int, between(LOWEST_RATE, HIGHEST_RATE)])
    scaled = audio.astype(np.float32) / (2 ** (8 * audio.itemsize - 1) if audio.dtype.kind == "i" else 1)
    return scaled if audio.ndim == 1 else scaled.mean(1), int(recording[1])


def _from_file(name: str, file: BinaryIO, longest_seconds: float) -> tuple[np.ndarray, int, float | None]:
    """Stops just past the limit. Also gives the length that the header states, if it does."""
    import soundfile

    if isinstance(file, io.BytesIO):
        source: BinaryIO | int = file
        size = len(file.getbuffer())
    else:
        source, size = file.fileno(), os.fstat(file.fileno()).st_size
    if not size:
        raise InputError(f"{name} is empty. Give a WAV, FLAC, MP3 or Ogg file of speech.")
    blocks = [np.zeros(0, np.float32)]
    try:
        with soundfile.SoundFile(source, closefd=False) as sound:  # by its content, whatever its name says
            rate = sound.samplerate
            if not LOWEST_RATE <= rate <= HIGHEST_RATE:
                raise InputError(f"{name} has a rate of {rate} Hz. Give one from {LOWEST_RATE} to {HIGHEST_RATE}.")
            while sum(map(len, blocks)) <= longest_seconds * rate:
                block = sound.read(BLOCK_SAMPLES, dtype="float32", always_2d=True)
                if not len(block):
                    break
                blocks.append(block.mean(1))
            return np.concatenate(blocks), rate, sound.frames / rate if sound.frames < 2**40 else None
    except soundfile.LibsndfileError as error:
        raise InputError(
            f"{name} is corrupt, or no WAV, FLAC, MP3 or Ogg file ({error.error_string.rstrip('.')}). "
            "Save it again as one of those."
        ) from None
