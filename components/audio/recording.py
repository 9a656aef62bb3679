"""A user's recording, in any format, rate and number of channels."""

import io
import os
from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np

from ..errors import InputError, brief
from ..files import unreadable, user_path
from ..validation import between, validate
from .resampling import resample

Recording = str | os.PathLike | tuple[np.ndarray, int]
"""A recording is the path of a sound file, or a pair of samples and their rate in Hz."""

SHORTEST_SECONDS = 0.1
LOWEST_RATE, HIGHEST_RATE, MOST_CHANNELS = 4000, 768_000, 64
SILENT_PEAK, LOUDEST_PEAK = 1e-3, 16.0  # of full scale
CANCELLING = 0.5  # the energy of the channels' sum, over the sum of their energies: 1 if they are unrelated
FAINT = 0.01  # of the loudest channel's energy
FORMATS = "WAV, FLAC, MP3, M4A, AAC, Ogg or WebM"
# FFmpeg's names. Playlists are left out, since they would make it open other files and addresses.
CONTAINERS = "wav,w64,aiff,au,caf,nistsphere,voc,ircam,flac,wv,mp3,aac,ac3,amr,ogg,mov,matroska,asf,avi,mpegts"
MP3_TAGS = (b"ID3", b"TAG", b"APETAGEX")  # between two files that were joined


def read_recording(key: str, recording: Recording, sample_rate: int, longest_seconds: float) -> np.ndarray:
    """Return a recording as mono float32 `[samples]` at `sample_rate`, without normalising it.

    A recording that is silent, damaged or longer than `longest_seconds` raises an `InputError`.
    """
    if isinstance(recording, tuple):
        name, (audio, rate) = key, _from_samples(key, recording)
        if len(audio) > longest_seconds * rate:
            raise _too_long(name, len(audio) / rate, longest_seconds)
    else:
        name, path = f"{key} is '{recording}', which", user_path(key, recording)
        try:
            # By its descriptor, so that FFmpeg goes by the content and not by the name.
            with path.open("rb") as named, open(named.fileno(), "rb", closefd=False) as file:
                audio, rate = _from_file(name, file, longest_seconds)
        except OSError as error:
            raise unreadable(key, recording, error) from None
    if len(audio) < SHORTEST_SECONDS * rate:
        fault = f"is {len(audio) / rate:.3f} s long, too short" if len(audio) else "is empty"
        raise InputError(f"{name} {fault}. Give at least {SHORTEST_SECONDS:g} s of speech, and better a few seconds.")
    if not np.abs(audio).max() <= LOUDEST_PEAK:
        raise InputError(f"{name} has samples that are NaN or far outside -1 to 1. Export it again, or scale it.")
    if np.ptp(audio) < 2 * SILENT_PEAK:
        raise InputError(f"{name} is silent: it stays below -60 dB. Give a louder recording.")
    return resample(audio, rate, sample_rate)


def decode_recording(key: str, data: bytes, longest_seconds: float) -> tuple[np.ndarray, int]:
    """A file's bytes as a `Recording`."""
    return _from_file(key, io.BufferedReader(io.BytesIO(data)), longest_seconds)


def _too_long(name: str, seconds: float, longest_seconds: float) -> InputError:
    """A file's header may state no length, or too short a one."""
    length = f" {seconds:.1f} s long," if seconds > longest_seconds else ""
    return InputError(f"{name} is{length} over the limit of {longest_seconds:g} s. Cut it at a pause.")


def _from_samples(key: str, recording: tuple) -> tuple[np.ndarray, int]:
    audio = recording[0] if len(recording) == 2 else None
    if not isinstance(audio, np.ndarray) or audio.dtype.kind not in "fi" or audio.ndim not in (1, 2):
        raise InputError(f"{key} is {brief(recording)}. Give a path, or a NumPy array of samples and their rate.")
    if audio.ndim == 2 and not 1 <= audio.shape[1] <= MOST_CHANNELS:
        raise InputError(f"{key} has the shape {audio.shape}. Give [samples] or [samples, channels].")
    validate(f"The rate of {key}", recording[1], Annotated[int, between(LOWEST_RATE, HIGHEST_RATE)])
    scaled = audio.astype(np.float32) / (2 ** (8 * audio.itemsize - 1) if audio.dtype.kind == "i" else 1)
    mix = _Downmix()
    mix.add(scaled[:, None] if audio.ndim == 1 else scaled)
    return mix.mono(key), int(recording[1])


def _from_file(name: str, file: io.BufferedReader, longest_seconds: float) -> tuple[np.ndarray, int]:
    """Decodes no further than the limit."""
    import av

    if not file.peek(1):
        raise InputError(f"{name} is empty. Give a {FORMATS} file of speech.")
    mix, rate = _Downmix(), 0
    # Tags need not be UTF-8. PyAV 19, which needs Python 3.12, allows for that itself and has no such argument.
    options: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
    try:
        with av.open(file, "r", container_options={"format_whitelist": CONTAINERS}, **options) as container:
            if not container.streams.audio:
                raise InputError(f"{name} has no sound track. Give a {FORMATS} file of speech.")
            for block, block_rate in _decoded(container):
                rate = rate or block_rate
                if not LOWEST_RATE <= rate <= HIGHEST_RATE:
                    raise InputError(f"{name} has a rate of {rate} Hz. Give one from {LOWEST_RATE} to {HIGHEST_RATE}.")
                if block_rate != rate:
                    raise ValueError(f"its rate changes from {rate} to {block_rate} Hz")
                mix.add(block)
                if mix.samples > longest_seconds * rate:
                    raise _too_long(name, (container.duration or 0) / av.time_base, longest_seconds)
    except InputError:
        raise
    except (av.FFmpegError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        if mix.samples:
            fault = f"is corrupt after {mix.samples / rate:.2f} s, or is unlike files joined end to end ({reason})"
            raise InputError(f"{name} {fault}. Export it again as one recording.") from None
        raise InputError(
            f"{name} is corrupt, or no {FORMATS} file ({reason}). Save it again as one of those."
        ) from None
    return mix.mono(name), rate or LOWEST_RATE


def _decoded(container: Any) -> Iterator[tuple[np.ndarray, int]]:
    """Float32 `[samples, channels]`, and their rate."""
    import av

    to_float = av.AudioResampler("flt")
    for packet in container.demux(audio=0):
        if container.format.name == "mp3" and bytes(packet).startswith(MP3_TAGS):
            continue
        for frame in packet.decode():
            frame.pts = None  # the second of two joined files counts from 0 again
            for block in to_float.resample(frame):
                yield block.to_ndarray().reshape(block.samples, -1), block.sample_rate


class _Downmix:
    """The mean of the channels or, where they cancel, the first. It keeps no other, so memory is that of stereo."""

    def __init__(self) -> None:
        self.samples = 0
        self._means, self._firsts = [np.zeros(0, np.float32)], [np.zeros(0, np.float32)]
        self._energies: Any = np.zeros(1)  # of each channel
        self._energy_of_sum = 0.0

    def add(self, block: np.ndarray) -> None:
        if not len(block):
            return
        self.samples += len(block)
        with np.errstate(all="ignore"):  # NaN is refused later
            self._means.append(block.mean(1))
            if block.shape[1] > 1:
                self._firsts.append(block[:, 0].copy())
                self._energies = self._energies + len(block) * block.var(0)
                self._energy_of_sum += len(block) * float(block.sum(1).var())

    def mono(self, name: str) -> np.ndarray:
        if not self._energy_of_sum < CANCELLING * self._energies.sum():
            return np.concatenate(self._means)
        if self._energies[0] < FAINT * self._energies.max():
            raise InputError(f"{name} has channels that cancel each other. Save one of them as a mono file.")
        return np.concatenate(self._firsts)
