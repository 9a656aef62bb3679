"""A data set's row, and the file that is made of it."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ....components.audio.effects import Effects, WholeSound
from ....components.audio.export import Encoding
from ....components.audio.filters import FilterGraph, tempo_filters
from ....components.audio.formats import Layout
from ....components.audio.recording import decode_recording
from ....components.errors import InputError
from ...contract.results import Generation
from ...speech.proofreader import Hearing
from .job_runner import Attempt, Work
from .keys import Keys
from .standards import Standards
from .store import StoreEntry


class WantedRow(NamedTuple):
    """A checked row of the table."""

    line: int
    id: str
    keys: Keys
    speech_key: str  # stands for its output before any effect or format
    expected_frames: float
    effects: Effects


class RowFile(NamedTuple):
    """What became of a row. With no `data` it failed and has a `fault`, unless its earlier file `is_kept`."""

    row: WantedRow
    data: bytes | None
    duration: float | None = None  # seconds
    seed: int = 0
    finish_reason: str | None = None
    fault: str | None = None
    warnings: tuple[str, ...] = ()
    attempts: int = 1
    hearing: Hearing | None = None
    is_kept: bool = False


def with_stored_file(work: Work[WantedRow], folder: Path, entry: StoreEntry, standards: Standards) -> Work[WantedRow]:
    """Give a row's work the file that an earlier run made, to be listened to. A file that is damaged is made again.

    The file gets its first speed back, since Whisper hears new speech before any effect.
    """
    try:
        audio, rate = decode_recording(entry.file_name, (folder / entry.file_name).read_bytes(), math.inf)
    except InputError:
        return work
    if work.tag.effects.speed != 1:
        speed = 1 / work.tag.effects.speed
        graph = FilterGraph(tempo_filters(speed), Layout(rate), speed)
        audio = np.concatenate([graph.push(audio), graph.end()])[:, 0]
    notes = entry.notes
    speech = Generation(audio, np.zeros((0, 0), np.int64), rate, notes["finish_reason"])
    work.stored = Attempt(notes["seed"], speech, hearing=standards.hearing_in(notes.get("check")), is_stored=True)
    work.attempts = notes.get("attempts", 1)
    return work


def encode_row(encoding: Encoding | None, channels: int, work: Work[WantedRow]) -> RowFile:
    """Return the file of a row's best attempt. Text has no `encoding`."""
    row = work.tag
    best = work.best
    output = best.output
    if output is None:
        return RowFile(row, None, fault=best.fault)
    faults = {piece.fault for piece in output.pieces}
    warnings = tuple(warning for warning in output.warnings if warning not in faults)
    made = RowFile(row, None, None, best.seed, output.finish_reason, best.fault, warnings, work.attempts, best.hearing)
    if best.is_stored:
        return made._replace(is_kept=True)
    if encoding is None:
        return made._replace(data=output.text.encode())
    audio = output.audio.reshape(-1, channels)
    rate = output.sample_rate
    if not len(audio):
        return RowFile(row, None, fault="It made no sound.")
    if row.effects:
        sound = WholeSound(lambda: [output.audio], len(audio), Layout(rate, channels))
        audio = np.concatenate(list(row.effects.apply(sound)))
    return made._replace(data=encoding.encode(audio, rate), duration=round(len(audio) / rate, 6))
