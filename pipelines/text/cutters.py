"""The ways in which spoken text is cut into pieces. A model chooses one, or brings its own."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

from ...components.text.prose import PARAGRAPH_BREAK
from ...components.text.sentences import Break, breaks_in, has_speech, has_words, piece_end, sure_opening
from ..contract.markers import Pause

RUN_PIECES = 4  # on average, between two cuts of a long paragraph that depend on their own sentence alone


class Passage(NamedTuple):
    """Spoken text that is in no piece yet, as a `Cutter` is given it."""

    text: str
    """The text is what has come so far and has not been taken."""

    is_closed: bool
    """This is true once no more of the passage will come, because a break, a flush or the text's end follows."""

    is_last: bool = False
    """This says whether the end of the whole text closed the passage."""

    follows_break: bool = False
    """This says whether a `<break>` tag came just before the passage."""

    precedes_break: bool = False
    """This says whether a `<break>` tag closed the passage."""


class Cut(NamedTuple):
    """One piece that a `Cutter` has cut from a passage."""

    start: int
    """The piece starts at this character of the passage."""

    end: int
    """The piece ends before this character of the passage."""

    text: str
    """The model is given this text for the piece."""

    word_spans: tuple[tuple[int, int], ...] = ()
    """If the model times its words, each word has its start and its end in the passage here."""


class Cuts(NamedTuple):
    """What a `Cutter` makes of the front of a passage."""

    items: list[Cut | Pause]
    """Each piece whose end is known has a `Cut` here, and each silence a `Pause`."""

    taken: int
    """The cutter has used this many characters, and will not be given them again."""


class Cutter(ABC):
    """The base class of an object that cuts one text into pieces.

    Where it cuts must not depend on how much of a passage it is given at a time.
    """

    keeps_breaks = False
    """Set this if the model makes its own pauses, so that `<break>` tags stay in the passages."""

    @abstractmethod
    def cut(self, passage: Passage) -> Cuts:
        """Return the pieces whose ends are known. All of a closed passage must be taken."""

    def opening(self, passage: Passage) -> Cut | None:
        """Return the text with which the next piece is sure to begin, if the model can start on it."""
        return None


class SentenceCutter(Cutter):
    """A `Cutter` that packs whole sentences into pieces of up to `longest` characters.

    The other arguments are for live text. At least `shortest` characters of a piece are known before its end is, unless
    it is the last. `stable_length` says how much of such an opening keeps its tokens whatever follows. If `can_begin`
    is given, a sentence on which the model could not begin before the piece's end is known is a piece by itself.
    """

    def __init__(
        self,
        longest: int,
        shortest: int = 1,
        stable_length: Callable[[str], int] = lambda text: 0,
        can_begin: Callable[[str], bool] | None = None,
    ) -> None:
        self._longest = longest
        self._shortest = shortest
        self._stable_length = stable_length
        self._can_begin = can_begin
        self._has_begun = False  # the model can begin on the first sentence of the piece that is not yet cut
        self._has_cut = False  # this passage

    def cut(self, passage: Passage) -> Cuts:
        text = passage.text.rstrip() if passage.precedes_break else passage.text
        items: list[Cut | Pause] = []
        start = _first_character(passage)
        while (end := self._next_end(text, start, passage.is_closed)) is not None:
            piece = text[start:end]
            is_whole_passage = not self._has_cut and end == len(text) and len(piece) <= self._longest
            if not is_whole_passage:  # a short text reaches the model exactly as it is
                piece = piece.rstrip()
            if has_words(piece):
                items.append(Cut(start, start + len(piece), piece))
            start = end
            self._has_begun = False
            self._has_cut = True
        if passage.is_closed:
            self._has_cut = False
            return Cuts(items, len(passage.text))
        return Cuts(items, start if start > _first_character(passage) else 0)

    def opening(self, passage: Passage) -> Cut | None:
        start = _first_character(passage)
        known = sure_opening(passage.text[start:], self._longest, self._shortest)
        stable = known[: self._stable_length(known)]
        return Cut(start, start + len(stable), stable) if has_speech(stable) else None

    def _next_end(self, text: str, start: int, is_closed: bool) -> int | None:
        if self._can_begin is not None and not self._has_begun:
            window = text[start : start + self._longest + 1]
            ends = [place for place, kind in breaks_in(window).items() if kind is Break.SENTENCE]
            if ends and not self._can_begin(window[: min(ends)]):
                return start + min(ends)
            self._has_begun = bool(ends)
        return piece_end(text, start, self._longest, self._shortest, is_closed)


class WholePassages(Cutter):
    """Makes one piece of each passage, however long it is."""

    def cut(self, passage: Passage) -> Cuts:
        if not passage.is_closed:
            return Cuts([], 0)
        start = _first_character(passage)
        text = passage.text[start:].rstrip() if passage.precedes_break else passage.text[start:]
        return Cuts([Cut(start, start + len(text), text)] if has_words(text) else [], len(passage.text))


class ParagraphCutter(Cutter):
    """Cuts a book. No piece crosses a paragraph's end, so an edit changes only the pieces near it."""

    def __init__(self, longest: int) -> None:
        self._longest = longest

    def cut(self, passage: Passage) -> Cuts:
        if not passage.is_closed:
            return Cuts([], 0)
        text = passage.text
        items: list[Cut | Pause] = []
        start = 0
        for end, following in [*(gap.span() for gap in PARAGRAPH_BREAK.finditer(text)), (len(text), len(text))]:
            for run in self._runs(text[start:end]):
                first = start + len(run) - len(run.lstrip())
                cuts = SentenceCutter(self._longest).cut(Passage(run.strip(), is_closed=True))
                pieces = (item for item in cuts.items if isinstance(item, Cut))
                items += [Cut(first + piece.start, first + piece.end, piece.text) for piece in pieces]
                start += len(run)
            start = following
        return Cuts(items, len(text))

    def _runs(self, paragraph: str) -> Iterator[str]:
        """Packing a long paragraph from its start would let an edit move every later cut, so a hash may end a run."""
        usual = RUN_PIECES * self._longest
        breaks = breaks_in(paragraph) if len(paragraph) > usual else {}
        sentence_ends = sorted(place for place, kind in breaks.items() if kind == Break.SENTENCE)
        cuts = [0]
        for start, end in pairwise([0, *sentence_ends]):
            if zlib.crc32(paragraph[start:end].strip().encode()) % usual < end - start:
                cuts.append(end)
        return (paragraph[start:end] for start, end in pairwise([*cuts, len(paragraph)]))


def _first_character(passage: Passage) -> int:
    """The blanks after a break belong to no piece."""
    return len(passage.text) - len(passage.text.lstrip()) if passage.follows_break else 0
