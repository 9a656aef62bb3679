"""A standard MIDI file, bare or inside RMID, as `mido` messages and as changes of notes and drums.

`mido` refuses a whole file for one odd key signature, and loses the time before a meta event that it does not know. So
the tracks are walked here, and of the meta events only the tempo is read.
"""

import io
import math
import os
import struct
from collections.abc import Iterator
from typing import Any

from ..errors import InputError, first_line
from ..files import read_user_file
from .midi import DRUM_CHANNEL, Keyboard, is_hit, spare_releases

MAX_BYTES = 2**21
META, SYSEX, TEMPO, END_OF_TRACK = 0xFF, (0xF0, 0xF7), 0x51, 0x2F
ONE_DATA_BYTE = range(0xC0, 0xE0)  # program change and channel pressure; other channel messages have two
REMEDY = "Export it again as a standard MIDI file of type 0 or 1."


def read_midi_changes(
    key: str, path: str | os.PathLike, frames_per_second: int, drums_between_hits: bool | None
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each change that a MIDI file makes to the `notes`, and then each to the `drums`, paired with its frame.

    `drums_between_hits` is the value of `drums` in the frames that have no hit.
    """
    keyboard = Keyboard()
    hits = set()
    yield 0, {"notes": []}
    frames, messages = timed_messages(key, path, frames_per_second)
    for frame, message, releases in zip(frames, messages, spare_releases(messages), strict=True):
        change = keyboard.change_by(message, releases)
        if change:
            yield frame, change
        elif is_hit(message) and message.channel == DRUM_CHANNEL:
            hits.add(frame)
    for frame in sorted(hits):
        yield frame, {"drums": True}
        if frame + 1 not in hits:
            yield frame + 1, {"drums": drums_between_hits}


def timed_messages(key: str, path: str | os.PathLike, frames_per_second: int) -> tuple[list[int], list[Any]]:
    """The frame in which each message falls, and the messages, in order."""
    import mido

    name, data = f"{key} is '{path}', which", read_user_file(key, path, MAX_BYTES)
    file = io.BytesIO(data)
    if data[:4] == b"RIFF" and data[8:12] == b"RMID":
        file.seek(max(data.find(b"MThd"), 0))
    try:
        chunk, size = struct.unpack(">4sI", _take(file, 8))
        if chunk != b"MThd" or size < 6:
            raise ValueError("MThd not found, so it is no MIDI file")
        kind, count, ticks_per_beat = struct.unpack_from(">HHh", _take(file, size))
        tracks = [mido.MidiTrack(_next_track(file)) for _ in range(count)]
    except ValueError as error:
        raise InputError(f"{name} is malformed before byte {file.tell()}: {first_line(error)}. {REMEDY}") from None
    if kind not in (0, 1) or ticks_per_beat <= 0:
        raise InputError(f"{name} has separate songs, or counts its time in timecode instead of beats. {REMEDY}")
    frames, messages, seconds = [], list(mido.MidiFile(ticks_per_beat=ticks_per_beat, tracks=tracks)), 0.0
    for message in messages:
        seconds += message.time
        frames.append(math.floor(seconds * frames_per_second + 1e-6))  # a beat must not round into the frame before
    return frames, messages


def _next_track(file: io.BytesIO) -> Iterator[Any]:
    import mido

    chunk, size = struct.unpack(">4sI", _take(file, 8))
    while chunk != b"MTrk":  # a maker's own
        _take(file, size)
        chunk, size = struct.unpack(">4sI", _take(file, 8))
    end, running, ticks = file.tell() + size, 0, 0
    while file.tell() < end:
        ticks += _number(file)
        (first,) = _take(file, 1)
        if first == META or first in SYSEX:
            kind = _take(file, 1)[0] if first == META else None
            content = _take(file, _number(file))
            if kind == END_OF_TRACK:
                file.seek(end)
            elif kind == TEMPO and len(content) == 3:
                yield mido.MetaMessage("set_tempo", tempo=int.from_bytes(content), time=ticks)
                ticks = 0
            continue
        running, given = (first, []) if first >= 0x80 else (running, [first])
        if not 0x80 <= running < 0xF0:
            raise ValueError(f"no event begins with byte {first}")
        rest = _take(file, (1 if running in ONE_DATA_BYTE else 2) - len(given))
        yield mido.Message.from_bytes([running, *given, *rest], time=ticks)
        ticks = 0


def _number(file: io.BytesIO) -> int:
    """Seven bits a byte, in at most four bytes."""
    number = 0
    for _ in range(4):
        (byte,) = _take(file, 1)
        number = number << 7 | byte & 0x7F
        if byte < 0x80:
            return number
    raise ValueError("a length or a time is too long")


def _take(file: io.BytesIO, size: int) -> bytes:
    if len(data := file.read(size)) < size:
        raise ValueError("it ends too soon")
    return data
