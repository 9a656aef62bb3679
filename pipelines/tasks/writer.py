"""A request's output on the disk, written as it comes, so that memory stays flat however long it is."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Self

import numpy as np

from ...components.audio.wav import WavWriter
from ...components.files import discard, draft_of
from ...components.interrupts import deferred_interrupts
from ...components.tracking.run_folder import AUDIO, CODES, SCHEDULE, SCHEDULE_VERSION, TEXT, unwritable
from ..request import Chunk


class OutputWriter:
    """Its files are drafts in `folder`. Those that the run has not published by the end of `with` are removed."""

    def __init__(self, folder: Path, sample_rate: int, codebooks: int, channels: int) -> None:
        self._folder, self._codebooks, self.frames = folder, codebooks, 0
        self._drafts = {name: draft_of(folder / name) for name in (AUDIO if sample_rate else TEXT, CODES)}
        self._sample_rate, self._open = sample_rate, ExitStack()
        self._channels, self.seconds = channels, 0.0
        self._schedule: IO[str] | None = None
        self.timestamps: list[tuple[str, float]] = []
        self.score, self.abc_tokens = "", list[int]()

    def __enter__(self) -> Self:
        with self._writing():
            self._codes = self._open.enter_context(self._drafts[CODES].open("wb"))
            self._write_codes_header()
            if self._sample_rate:
                self._audio = WavWriter(self._drafts[AUDIO], self._sample_rate, self._channels)
                self._open.callback(self._audio.close)
            else:
                self._text = self._open.enter_context(self._drafts[TEXT].open("wb"))
        return self

    def add(self, chunk: Chunk) -> None:
        with deferred_interrupts(), self._writing():
            self._codes.write(chunk.codes.astype("<i8").tobytes())
            self.timestamps += chunk.timestamps
            for change in chunk.changes:
                self._write_change(change)
            self.frames += len(chunk.codes)
            if self._sample_rate:
                self._audio.write(chunk.audio)
                self.seconds += len(chunk.audio) / self._sample_rate
                self.score += chunk.text
                self.abc_tokens += chunk.abc_tokens
            else:
                self._text.write(chunk.text.encode())

    def finish(self) -> dict[str, Path]:
        """The finished drafts, by the names that they are to take."""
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
        header = {"descr": "<i8", "fortran_order": False, "shape": (self.frames, self._codebooks)}
        np.lib.format.write_array_header_1_0(self._codes, header)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.__exit__()
            raise unwritable(self._folder, error) from None
