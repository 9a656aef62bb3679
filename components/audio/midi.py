"""MIDI messages as the pitches that sound."""

import io
import math
import os
from collections.abc import Iterator
from typing import Any

from ..errors import InputError, first_line
from ..files import read_user_file

DRUM_CHANNEL = 9  # channel 10, as people count
SUSTAIN, ALL_OFF = 64, (120, 123)  # controllers
MAX_BYTES = 2**21


class Keyboard:
    """Follows the keys and the sustain pedal of every channel but the drums'."""

    def __init__(self) -> None:
        self._down: set[tuple[int, int]] = set()  # channel and pitch, as is the next
        self._sounding: set[tuple[int, int]] = set()
        self._pedals: set[int] = set()

    def change_by(self, message: Any) -> dict[str, list[int]] | None:
        """For a `mido` message: the `notes` that sound now and any that it strikes, or None if it changes nothing."""
        channel, before = getattr(message, "channel", DRUM_CHANNEL), set(self._sounding)
        if channel == DRUM_CHANNEL:
            return None
        if is_hit(message):
            self._down.add((channel, message.note))
        elif message.type in ("note_on", "note_off"):
            self._down.discard((channel, message.note))
        elif message.is_cc(SUSTAIN):
            (self._pedals.add if message.value >= 64 else self._pedals.discard)(channel)
        elif any(map(message.is_cc, ALL_OFF)):
            self._down = {key for key in self._down if key[0] != channel}
            self._pedals.discard(channel)
        self._sounding = self._down | {key for key in before if key[0] in self._pedals}
        if self._sounding == before and not is_hit(message):
            return None
        notes = sorted({pitch for _, pitch in self._sounding})
        return {"notes": notes, "strike": [message.note] if is_hit(message) else []}


def is_hit(message: Any) -> bool:
    return message.type == "note_on" and message.velocity > 0


def timed_messages(key: str, path: str | os.PathLike, frames_per_second: int) -> Iterator[tuple[int, Any]]:
    """A file's `mido` messages in order, each with the frame in which it falls."""
    import mido

    name = f"{key} is '{path}', which"
    data = read_user_file(key, path, MAX_BYTES)
    content, remedy = io.BytesIO(data), "Export it again as a standard MIDI file of type 0 or 1."
    try:
        song = mido.MidiFile(file=content)
    except Exception as error:  # the library raises many types
        reason = "it ends too soon" if isinstance(error, EOFError) else first_line(error)
        raise InputError(f"{name} is malformed before byte {content.tell()}: {reason}. {remedy}") from None
    if song.type not in (0, 1) or song.ticks_per_beat <= 0:
        raise InputError(f"{name} has separate songs, or counts its time in timecode instead of beats. {remedy}")
    seconds = 0.0
    for message in song:
        seconds += message.time
        yield math.floor(seconds * frames_per_second + 1e-6), message  # a beat must not round into the frame before
