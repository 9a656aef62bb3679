"""Cutting a script into pieces that fit the model's context."""

from collections import abc
from collections.abc import Callable

from ....components.text.breaks import open_break_start
from ....components.text.sentences import has_words, last_word_end
from ...contract.markers import Pause
from ...text.cutters import Cut, Cuts, Cutter, Passage
from .script import SPEAKER_TAGS, last_speaker, parse_script, places_in, split_script, written

LIVE_WINDOW = 4000  # characters: when so much of a live script waits with no flush, its first piece is spoken


class ScriptCutter(Cutter):
    """A piece goes on over paragraphs and breaks, which the model paces itself. A turn goes on over a flush.

    A whole script of up to `room` steps is one piece, and `room` is None if it is to be one whatever its length.
    Otherwise the pieces have `piece_room`, which leaves room for the voices that the model makes up.
    """

    keeps_breaks = True

    def __init__(
        self,
        encode: Callable[[str], abc.Sequence[int]],
        frames_per_second: float,
        room: int | None,
        piece_room: int,
        is_live: bool,
    ) -> None:
        self._encode = encode
        self._frames_per_second = frames_per_second
        self._room = room
        self._piece_room = piece_room
        self._is_live = is_live
        self._speaker = SPEAKER_TAGS[0]  # in whose turn the next passage opens
        self._has_cut = False

    def cut(self, passage: Passage) -> Cuts:
        items: list[Cut | Pause] = []
        start = 0
        while self._is_live and len(passage.text) - start > LIVE_WINDOW:
            window = passage.text[start : start + LIVE_WINDOW]
            window = window[: open_break_start(window)]
            window = window[: last_word_end(window) or len(window)]
            first = self._pieces(window, start, is_whole_script=False)[:1]
            end = first[0].end if first and isinstance(first[0], Cut) else start + len(window)
            items += first
            self._move_past(passage.text[start:end])
            start = end
        if not passage.is_closed:
            return Cuts(items, start)
        rest = passage.text[start:]
        items += self._pieces(rest, start, is_whole_script=passage.is_last and not self._has_cut)
        self._move_past(rest)
        return Cuts(items, len(passage.text))

    def _move_past(self, text: str) -> None:
        self._speaker = last_speaker(text, self._speaker)
        self._has_cut = True

    def _pieces(self, text: str, offset: int, is_whole_script: bool) -> list[Cut | Pause]:
        """Cut all of a text, which begins at this offset in its passage."""
        entries = parse_script(text, self._encode, self._frames_per_second, self._speaker)
        places = [(offset + start, offset + end) for start, end in places_in(text, entries)]
        fits = self._room is None or sum(entry.usual_steps for entry in entries) <= self._room
        items: list[Cut | Pause] = []
        for numbers in split_script(entries, None if is_whole_script and fits else self._piece_room):
            script = entries[numbers.start : numbers.stop]
            if any(has_words(entry.word) for entry in script):
                word_spans = tuple(places[number] for number in numbers if entries[number].tokens)
                span = places[numbers[0]][0], places[numbers[-1]][1]
                items.append(Cut(*span, written(script, self._frames_per_second), word_spans))
            elif held := sum(entry.hold for entry in script if not entry.tokens):  # the model has no word to pace
                items.append(Pause(held / self._frames_per_second))
        return items
