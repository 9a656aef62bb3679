"""A request's output on the disk, written as it comes, so that memory stays flat however long it is."""

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import IO, Any, Self

import numpy as np

from ...components.audio.effects import Effects, WholeSound
from ...components.audio.formats import Layout
from ...components.audio.wav import BLOCK_SAMPLES, WavFile
from ...components.files import discard, draft_of
from ...components.interrupts import deferred_interrupts
from ...components.progress import ProgressMeter
from ...components.tracking.run_folder import AUDIO, CODES, SCHEDULE, SCHEDULE_VERSION, TEXT, unwritable
from ..contract.results import Chunk


class OutputWriter:
    """Its files are drafts in `folder`. Those that the run has not published by the end of `with` are removed.

    Text has a `sample_rate` of 0.
    """

    def __init__(self, folder: Path, sample_rate: int, codebooks: int, channels: int, code_dtype: str) -> None:
        self.channels = channels
        self._folder = folder
        self._sample_rate = sample_rate
        self._codebooks = codebooks
        self._code_dtype = np.dtype(code_dtype).newbyteorder("<")
        self._drafts = {name: draft_of(folder / name) for name in (AUDIO if sample_rate else TEXT, CODES)}
        self._open = ExitStack()
        self._schedule: IO[str] | None = None

    @property
    def seconds(self) -> float:
        return self._samples / (self._sample_rate or 1)

    @property
    def drafts(self) -> list[Path]:
        return list(self._drafts.values())

    def __enter__(self) -> Self:
        self.frames = self._samples = 0
        self.timestamps: list[tuple[str, float]] = []
        self.score = ""
        self.abc_tokens: list[int] = []
        with self._writing():
            self._codes = self._open.enter_context(self._drafts[CODES].open("wb"))
            self._write_codes_header()
            if self._sample_rate:
                layout = Layout(self._sample_rate, self.channels)
                self._audio = self._open.enter_context(WavFile(self._drafts[AUDIO], layout))
            else:
                self._text = self._open.enter_context(self._drafts[TEXT].open("wb"))
        return self

    def add(self, chunk: Chunk) -> None:
        with deferred_interrupts(), self._writing():
            self._codes.write(chunk.codes.astype(self._code_dtype).tobytes())
            self.timestamps += chunk.timestamps
            for change in chunk.changes:
                self._write_change(change)
            self.frames += len(chunk.codes)
            if self._sample_rate:
                self._audio.write(chunk.audio)
                self._samples += len(chunk.audio)
                self.score += chunk.text
                self.abc_tokens += chunk.abc_tokens
            else:
                self._text.write(chunk.text.encode())

    def start_again(self) -> None:
        self.__exit__()
        self.__enter__()

    def apply(self, effects: Effects, starts: Sequence[float] = (0.0,)) -> list[float]:
        """Change all of the sound, to which no more can then be added.

        It has a part at each of the seconds in `starts`, and each part is changed by itself. Return their new starts.
        """
        import soundfile

        if not effects or not self._samples:
            return list(starts)
        plain = self.finish()[AUDIO]
        changed = draft_of(self._folder / AUDIO)
        layout = Layout(self._sample_rate, self.channels)
        edges = [*(round(start * layout.rate) for start in starts), self._samples]
        new_starts = []
        samples = 0
        progress = ProgressMeter("adjusting the sound", round(self._samples / effects.speed))
        try:
            with self._writing(), WavFile(changed, layout) as file, progress:
                for start, stop in pairwise(edges):
                    new_starts.append(samples / layout.rate)
                    read = partial(soundfile.blocks, plain, BLOCK_SAMPLES, start=start, stop=stop, dtype="float32")
                    for block in effects.apply(WholeSound(read, stop - start, layout)) if stop > start else ():
                        file.write(block)
                        samples += len(block)
                        progress.advance(len(block))
            changed.replace(plain)
        finally:
            discard(changed)
        self._samples = samples
        self.timestamps = [(word, round(seconds / effects.speed, 6)) for word, seconds in self.timestamps]
        return new_starts

    def finish(self) -> dict[str, Path]:
        """Return the finished drafts, by the names that they are to take."""
        if self._codes.closed:
            return self._drafts
        with self._writing():
            self._write_codes_header()
            if self._schedule is not None:
                self._schedule.write("\n]}\n")
            self._open.close()
        return self._drafts

    def __exit__(self, *exception: object) -> None:
        with suppress(OSError):
            self._open.close()
        for draft in self._drafts.values():
            discard(draft)

    def _write_change(self, change: dict[str, Any]) -> None:
        before = ",\n"
        if self._schedule is None:
            self._drafts[SCHEDULE] = draft_of(self._folder / SCHEDULE)
            self._schedule = self._open.enter_context(self._drafts[SCHEDULE].open("w", encoding="utf-8"))
            before = f'{{"format_version": {SCHEDULE_VERSION}, "schedule": [\n'
        self._schedule.write(before + json.dumps(change, separators=(",", ":")))

    def _write_codes_header(self) -> None:
        """NumPy pads it, so that the first axis can grow in place."""
        self._codes.seek(0)
        header = {"descr": self._code_dtype.str, "fortran_order": False, "shape": (self.frames, self._codebooks)}
        np.lib.format.write_array_header_1_0(self._codes, header)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.__exit__()
            raise unwritable(self._folder, error) from None
