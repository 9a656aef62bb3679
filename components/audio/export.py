"""A copy of a WAV file, in the format that its new name asks for."""

import io
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from ..files import check_writable, replacing
from ..interrupts import deferred_interrupts

FORMATS = {  # libsndfile's format and subtype
    ".wav": ("WAV", "PCM_16"),
    ".flac": ("FLAC", "PCM_16"),
    ".mp3": ("MP3", "MPEG_LAYER_III"),
    ".opus": ("OGG", "OPUS"),
    ".ogg": ("OGG", "VORBIS"),
}
RATES = {
    ".mp3": (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000),
    ".opus": (8000, 12000, 16000, 24000, 48000),
}
BLOCK_SAMPLES = 2**15


def check_export(key: str, path: Path, sample_rate: int, channels: int = 1) -> None:
    """Refuse what `export` would. The encoder itself is asked, with a moment of silence."""
    import soundfile

    suffix = path.suffix.lower()
    if suffix not in FORMATS:
        raise InputError(f"{key} is '{path}', whose ending names no format. End it in one of: {', '.join(FORMATS)}.")
    if sample_rate not in RATES.get(suffix, [sample_rate]):
        raise InputError(
            f"{key} is '{path}', and that format has no rate of {sample_rate} Hz. "
            f"Set output.sample_rate to one of: {', '.join(map(str, RATES[suffix]))}."
        )
    if not soundfile.check_format(*FORMATS[suffix]):
        raise InputError(f"{key} is '{path}', which this libsndfile can't write. Upgrade it, or choose .flac.")
    container, subtype = FORMATS[suffix]
    try:
        soundfile.write(io.BytesIO(), np.zeros((64, channels)), sample_rate, subtype, format=container)
    except soundfile.LibsndfileError:
        raise InputError(
            f"{key} is '{path}', and that format has no rate of {sample_rate} Hz. "
            "Set output.sample_rate to a usual one, such as 48000, or choose .wav."
        ) from None
    check_writable(path)


def export(wav: Path, path: Path) -> None:
    import soundfile

    container, subtype = FORMATS[path.suffix.lower()]
    with replacing(path) as draft:
        if container == "WAV":
            shutil.copyfile(wav, draft)
            return
        # An interrupt would be lost inside libsndfile's calls to the file, so it is raised between two blocks.
        with (
            deferred_interrupts() as raise_pending,
            soundfile.SoundFile(wav) as source,
            _CheckedFile(draft, "w+") as file,
        ):
            with soundfile.SoundFile(file, "w", source.samplerate, source.channels, subtype, format=container) as sink:
                for block in source.blocks(BLOCK_SAMPLES, dtype="int16" if subtype == "PCM_16" else "float32"):
                    sink.write(block)
                    raise_pending()
            if file.error is not None:
                raise file.error


class _CheckedFile(io.FileIO):
    """Keeps the error of a failed write, which libsndfile's encoders may drop."""

    error: OSError | None = None

    def write(self, data: Any, /) -> int:
        rest = memoryview(data)
        try:
            while rest:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error
        return len(data)
