"""MIDI messages as the pitches that sound."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

DRUM_CHANNEL = 9  # channel 10, as people count
SUSTAIN, RESET_CONTROLLERS, ALL_OFF = 64, 121, (120, 123, 124, 125, 126, 127)  # a change of mode ends all notes too
NOTES = ("note_on", "note_off")


class Keyboard:
    """Follows the keys and the sustain pedal of every channel but the drums'."""

    def __init__(self) -> None:
        self._down: dict[tuple[int, int], float] = {}  # by channel and pitch: the notes that have yet to end
        self._sounding: set[tuple[int, int]] = set()
        self._pedals: set[int] = set()

    def change_by(self, message: Any, releases: float = math.inf) -> dict[str, list[int]] | None:
        """For a `mido` message: the `notes` that sound now and any that it strikes, or None if it changes nothing.

        Overlapping notes of one pitch sound until the last ends, if there are `releases` to come that can end them.
        """
        channel, before = getattr(message, "channel", DRUM_CHANNEL), set(self._sounding)
        if channel == DRUM_CHANNEL:
            return None
        if message.type in NOTES:
            notes = self._down.pop((channel, message.note), 0)
            if (notes := notes + 1 if is_hit(message) else min(notes - 1, releases)) > 0:
                self._down[channel, message.note] = notes
        elif message.is_cc(SUSTAIN) and message.value >= 64:
            self._pedals.add(channel)
        elif message.is_cc(SUSTAIN) or message.is_cc(RESET_CONTROLLERS):
            self._pedals.discard(channel)
        elif any(map(message.is_cc, ALL_OFF)):
            self._down = {key: notes for key, notes in self._down.items() if key[0] != channel}
            self._pedals.discard(channel)
        self._sounding = self._down.keys() | {key for key in before if key[0] in self._pedals}
        if self._sounding == before and not is_hit(message):
            return None
        pitches = sorted({pitch for _, pitch in self._sounding})
        return {"notes": pitches, "strike": [message.note] if is_hit(message) else []}


def is_hit(message: Any) -> bool:
    return message.type == "note_on" and message.velocity > 0


def spare_releases(messages: Sequence[Any]) -> list[int]:
    """After each message, the releases of its key that no later note needs. Some files end two notes with one."""
    spare: Counter[tuple[int, int]] = Counter()
    counts = [0] * len(messages)
    for index, message in reversed(list(enumerate(messages))):
        if message.type in NOTES:
            key = message.channel, message.note
            counts[index] = spare[key]
            spare[key] = max(spare[key] - 1, 0) if is_hit(message) else spare[key] + 1
    return counts
