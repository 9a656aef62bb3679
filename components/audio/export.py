"""A sound file in the format that its name asks for."""

import io
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np

from ..errors import InputError
from ..files import check_writable, replacing
from ..interrupts import deferred_interrupts
from ..progress import ProgressMeter
from .formats import FILE_SUFFIXES, FORMATS, Layout, kilobits_of
from .sinks import SoundSink, open_sink
from .tags import Chapter, Tags
from .wav import BLOCK_SAMPLES

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


@dataclass(frozen=True)
class Encoding:
    """The format and the bitrate that the user chose for a file."""

    subject: str = field(compare=False, repr=False)  # it begins a message
    suffix: str
    bitrate: str | float | None = None  # as the user gave it

    def check(self, layout: Layout) -> None:
        """Refuse a sound that such a file can't hold."""
        if self.suffix not in FILE_SUFFIXES:
            suffixes = ", ".join(FILE_SUFFIXES)
            raise InputError(f"{self.subject}, whose ending names no format. End it in one of: {suffixes}.")
        chosen = FORMATS[self.suffix[1:]]
        if chosen.rates and layout.rate not in chosen.rates:
            raise self._no_such_rate(layout.rate, f"one of: {', '.join(map(str, chosen.rates))}")
        kilobits_of(self.suffix[1:], layout, self.bitrate)
        if chosen.libsndfile is not None:
            self._ask_libsndfile(chosen.libsndfile, layout)

    def open_sink(self, file: IO[bytes], layout: Layout, tags: Tags | None = None) -> SoundSink:
        name = self.suffix[1:]
        return open_sink(file, name, layout, kilobits=kilobits_of(name, layout, self.bitrate), tags=tags)

    def encode(self, samples: np.ndarray, rate: int) -> bytes:
        """Return the file of a whole sound, `[samples, channels]`."""
        file = io.BytesIO()
        with self.open_sink(file, Layout(rate, samples.shape[1])) as sink:
            sink.write(samples)
        return file.getvalue()

    def _ask_libsndfile(self, names: tuple[str, str], layout: Layout) -> None:
        """The library lists no rates, so it is given a moment of silence."""
        import soundfile

        if not soundfile.check_format(*names):
            raise InputError(f"{self.subject}, which this libsndfile can't write. Upgrade it, or choose .flac.")
        try:
            self.encode(np.zeros((64, layout.channels), np.int16), layout.rate)
        except soundfile.LibsndfileError:
            raise self._no_such_rate(layout.rate, "a usual one, such as 48000, or choose .wav") from None

    def _no_such_rate(self, rate: int, choices: str) -> InputError:
        return InputError(
            f"{self.subject}, and that format has no rate of {rate} Hz. Set output.sample_rate to {choices}."
        )


def check_export(key: str, path: Path, rate: int, channels: int = 1, bitrate: str | float | None = None) -> Encoding:
    """Refuse what `export` would, and return the encoding that the path asks for."""
    encoding = Encoding(f"{key} is '{path}'", path.suffix.lower(), bitrate)
    encoding.check(Layout(rate, channels))
    check_writable(path)
    return encoding


def export(wav: Path, path: Path, encoding: Encoding, tags: Tags | None = None, part: Chapter | None = None) -> None:
    """Write a WAV file's sound, or that `part` of it, to `path`, which keeps its earlier contents if that fails."""
    import soundfile

    with replacing(path) as draft:
        if encoding.suffix == ".wav" and part is None:
            shutil.copyfile(wav, draft)
            return
        info = soundfile.info(wav)
        start = 0 if part is None else round(part.start * info.samplerate)
        stop = info.frames if part is None else round(part.end * info.samplerate)
        # An interrupt would be lost inside a library's calls to the file, so it is raised between two blocks.
        with (
            deferred_interrupts() as raise_pending,
            ProgressMeter("encoding", stop - start) as progress,
            _CheckedFile(draft, "w+") as file,
            encoding.open_sink(file, Layout(info.samplerate, info.channels), tags) as sink,
        ):
            for block in soundfile.blocks(wav, BLOCK_SAMPLES, start=start, stop=stop, dtype="int16"):
                sink.write(block)
                progress.advance(len(block))
                raise_pending()
        if file.error is not None:
            raise file.error


class _CheckedFile(io.FileIO):
    """Keeps the error of a failed write, which libsndfile's encoders may drop."""

    error: OSError | None = None

    def write(self, data: "ReadableBuffer", /) -> int:
        rest = memoryview(data)
        length = len(rest)
        try:
            while rest:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error
        return length
