"""A data set's row, and the file that is made of it."""

from typing import NamedTuple

import numpy as np

from ....components.audio.effects import Effects, WholeSound
from ....components.audio.export import Encoding
from ....components.audio.formats import Layout
from .job_runner import Work
from .keys import Keys


class WantedRow(NamedTuple):
    """A checked row of the table."""

    line: int
    id: str
    keys: Keys
    expected_frames: float
    effects: Effects


class RowFile(NamedTuple):
    """What became of a row. One that failed has a `fault` and no `data`."""

    row: WantedRow
    data: bytes | None
    duration: float | None = None  # seconds
    seed: int = 0
    finish_reason: str | None = None
    fault: str | None = None
    warnings: tuple[str, ...] = ()


def encode_row(encoding: Encoding | None, channels: int, work: Work[WantedRow]) -> RowFile:
    """Return the file of a row's best attempt. Text has no `encoding`."""
    row = work.tag
    best = work.best
    output = best.output
    if output is None:
        return RowFile(row, None, fault=best.fault)
    faults = {piece.fault for piece in output.pieces}
    warnings = tuple(warning for warning in output.warnings if warning not in faults)
    ending = best.seed, output.finish_reason, best.fault, warnings
    if encoding is None:
        return RowFile(row, output.text.encode(), None, *ending)
    audio = output.audio.reshape(-1, channels)
    rate = output.sample_rate
    if not len(audio):
        return RowFile(row, None, fault="It made no sound.")
    if row.effects:
        sound = WholeSound(lambda: [output.audio], len(audio), Layout(rate, channels))
        audio = np.concatenate(list(row.effects.apply(sound)))
    return RowFile(row, encoding.encode(audio, rate), round(len(audio) / rate, 6), *ending)
