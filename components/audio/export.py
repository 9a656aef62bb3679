"""A sound file in the format that its name asks for."""

import io
import re
import shutil
import wave
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import numpy as np

from ..errors import InputError, brief
from ..files import check_writable, replacing
from ..interrupts import deferred_interrupts
from ..terminal import progress_bar
from .chaptered import CODECS, SEGMENT_SAMPLES, Sound, Tags, write_chaptered

PLAIN_FORMATS = {  # libsndfile's format and subtype
    ".wav": ("WAV", "PCM_16"),
    ".flac": ("FLAC", "PCM_16"),
    ".opus": ("OGG", "OPUS"),
    ".ogg": ("OGG", "VORBIS"),
}
SUFFIXES = (".wav", ".flac", ".mp3", ".opus", ".ogg", ".m4a", ".m4b")
MP3_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000)
RATES = {".mp3": MP3_RATES, ".opus": (8000, 12000, 16000, 24000, 48000)}
RATES |= dict.fromkeys((".m4a", ".m4b"), (*MP3_RATES, 64000, 88200, 96000))
MP3_KILOBITS = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320)
OPUS_KILOBITS = 6, 256  # for each channel: the ends of libsndfile's scale of compression
USUAL_BITS = 8 / 3  # for a sample: 64 kbit/s for 24 kHz mono, and 256 for 48 kHz stereo
BLOCK_SAMPLES, OGG_BLOCK_SAMPLES = 2**20, 2**15  # Vorbis puts a block on the stack


@dataclass(frozen=True)
class Encoding:
    subject: str = field(compare=False, repr=False)  # it begins a message
    suffix: str
    bitrate: str | float | None = None  # as the user gave it

    def check(self, rate: int, channels: int) -> None:
        """Refuse a sound that it can't hold."""
        if self.suffix not in SUFFIXES:
            raise InputError(f"{self.subject}, whose ending names no format. End it in one of: {', '.join(SUFFIXES)}.")
        if rate not in RATES.get(self.suffix, [rate]):
            raise InputError(
                f"{self.subject}, and that format has no rate of {rate} Hz. "
                f"Set output.sample_rate to one of: {', '.join(map(str, RATES[self.suffix]))}."
            )
        _kilobits(self.suffix, rate, channels, self.bitrate)
        if self.suffix in PLAIN_FORMATS:
            self._ask_libsndfile(rate, channels)

    def write(self, file: IO[bytes], sound: Sound, tags: Tags | None = None) -> Generator[int, None, None]:
        """It yields the samples of each part that it has written."""
        kilobits = _kilobits(self.suffix, sound.rate, sound.channels, self.bitrate)
        if kilobits and self.suffix in CODECS:
            for _ in write_chaptered(file, self.suffix, sound, 1000 * kilobits, tags or Tags()):
                yield SEGMENT_SAMPLES
            return
        import soundfile

        (container, subtype), (least, most) = PLAIN_FORMATS[self.suffix], OPUS_KILOBITS
        level = kilobits and (most - kilobits / sound.channels) / (most - least)
        layout = sound.rate, sound.channels, subtype
        with soundfile.SoundFile(file, "w", *layout, format=container, compression_level=level) as sink:
            block = OGG_BLOCK_SAMPLES if container == "OGG" else BLOCK_SAMPLES
            for start in range(0, sound.samples, block):
                sink.write(sound.read(start, start + block))
                yield block

    def encode(self, samples: np.ndarray, rate: int) -> bytes:
        """From int16 `[samples, channels]`."""
        file = io.BytesIO()
        if self.suffix == ".wav":  # libsndfile would call back into Python twenty times, for the same bytes
            with wave.open(file, "wb") as sink:
                sink.setparams((samples.shape[1], samples.itemsize, rate, len(samples), "NONE", ""))
                sink.writeframesraw(np.ascontiguousarray(samples).ravel().data)
            return file.getvalue()
        for _ in self.write(file, Sound(lambda start, end: samples[start:end], len(samples), rate, samples.shape[1])):
            pass
        return file.getvalue()

    def _ask_libsndfile(self, rate: int, channels: int) -> None:
        """With a moment of silence."""
        import soundfile

        if not soundfile.check_format(*PLAIN_FORMATS[self.suffix]):
            raise InputError(f"{self.subject}, which this libsndfile can't write. Upgrade it, or choose .flac.")
        try:
            self.encode(np.zeros((64, channels), np.int16), rate)
        except soundfile.LibsndfileError:
            raise InputError(
                f"{self.subject}, and that format has no rate of {rate} Hz. "
                "Set output.sample_rate to a usual one, such as 48000, or choose .wav."
            ) from None


def _kilobits(suffix: str, rate: int, channels: int, bitrate: object) -> int | None:
    """A second. The encoders would take the nearest that they have, and not say so."""
    if suffix == ".mp3":
        least, most = (32, 320) if rate >= 32000 else (8, 160 if rate >= 16000 else 64)
        known: Any = [each for each in MP3_KILOBITS if least <= each <= most]
    elif suffix == ".opus":
        known = range(OPUS_KILOBITS[0] * channels, OPUS_KILOBITS[1] * channels + 1)
    else:
        known = range(8 * channels, 6 * rate * channels // 1000 + 1) if suffix in CODECS else ()
    if bitrate is None:
        return (
            min(known, key=lambda each: abs(1000 * each - USUAL_BITS * rate * channels)) if suffix in CODECS else None
        )
    if not known:
        raise InputError(f"output.bitrate is set, and {suffix} has none to set. Use .mp3, .m4a, .m4b or .opus.")
    typed = re.fullmatch(r"(\d{1,3})(?:000|\s*k(?:bps|b/s|bit/s)?)?", str(bitrate), re.IGNORECASE)
    if not typed or int(typed[1]) not in known:
        listed = f"one of {', '.join(map(str, known))}" if suffix == ".mp3" else f"from {known[0]} to {known[-1]}"
        raise InputError(f"output.bitrate is {brief(bitrate)}. For {suffix} at {rate} Hz, give kbit/s {listed}.")
    return int(typed[1])


def check_export(key: str, path: Path, sample_rate: int, channels: int = 1, bitrate: Any = None) -> Encoding:
    """Refuse what `export` would."""
    encoding = Encoding(f"{key} is '{path}'", path.suffix.lower(), bitrate)
    encoding.check(sample_rate, channels)
    check_writable(path)
    return encoding


def export(wav: Path, path: Path, encoding: Encoding, tags: Tags | None = None) -> None:
    import soundfile

    def read(start: int, end: int) -> np.ndarray:
        return soundfile.read(wav, start=start, stop=end, dtype="int16", always_2d=True)[0]

    with replacing(path) as draft:
        if encoding.suffix == ".wav":
            shutil.copyfile(wav, draft)
            return
        info = soundfile.info(wav)
        sound = Sound(read, info.frames, info.samplerate, info.channels)
        # An interrupt would be lost inside a library's calls to the file, so it is raised between two parts.
        with (
            deferred_interrupts() as raise_pending,
            progress_bar("encoding", sound.samples) as bar,
            _CheckedFile(draft, "w+") as file,
            closing(encoding.write(file, sound, tags)) as parts,
        ):
            for samples in parts:
                bar.update(min(samples, bar.total - bar.n))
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
