"""The incremental planner, which joins the reader to a cutter and gives each piece its span in the caller's text."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, replace

from ...components.errors import InputError
from ...components.text.lexicon import LexiconSource, open_lexicon
from ...components.text.sentences import last_word_end
from ..contract.markers import Flush, Pause
from ..contract.request import EMPTY_TEXT
from .cutters import Cut, Cutter, Passage
from .markup import Boundary
from .reader import SpokenPart, TextReader


@dataclass(frozen=True)
class Piece:
    """The text of one sequence, as a `PieceWriter` is given it."""

    text: str
    """The model is given this text, in which the lexicon and any tags have been applied."""

    start: int
    """The piece starts at this character of the caller's text."""

    end: int
    """The piece ends before this character of the caller's text."""

    is_complete: bool = True
    """If this is false, `text` is only the opening of a piece of live text."""

    word_spans: tuple[tuple[int, int], ...] = ()
    """If the model times its words, each word has its start and its end in the caller's text here."""

    spoken_start: int = 0
    """The piece starts at this character of the text as it is spoken."""

    voice: str | None = None
    """This is the name that a `<voice>` tag gives the piece, if it is in one."""


TextItem = Piece | Pause | Flush


class TextPlanner:
    """Takes text in fragments, and gives pieces, pauses and flushes in their order, each as soon as it is certain."""

    def __init__(self, cutter: Cutter, lexicon: LexiconSource | None, grammar: str | None = None) -> None:
        self.is_ended = False
        self._cutter = cutter
        self._reader = TextReader(open_lexicon(lexicon), cutter.keeps_breaks, grammar)
        self._passage = ""  # the spoken text that is in no piece yet
        self._passage_start = 0  # in the spoken text
        self._follows_break = False
        self._voice: str | None = None  # of the passage
        self._ready: deque[TextItem] = deque()
        self._error: InputError | None = None

    def add(self, fragment: str) -> None:
        self._take(self._reader.add(fragment))
        if not self.is_ended:
            self._cut(Passage(self._passage, is_closed=False, follows_break=self._follows_break))

    def flush(self, flush: Flush) -> None:
        if self.is_ended:
            return
        if flush.is_automatic:
            self._close(self._passage[: last_word_end(self._passage)])
        else:
            self._take(self._reader.flush())
            self._close(self._passage)
        self._ready.append(flush)

    def end(self) -> None:
        self._take(self._reader.end())
        self._close(self._passage, is_last=True)
        self.is_ended = True

    def pop(self) -> TextItem | None:
        """Return the next item, if it is known. A fault in the text is raised in its place among them."""
        if self._ready:
            return self._ready.popleft()
        if self._error is not None:
            raise self._error
        return None

    @property
    def has_more_pieces(self) -> bool:
        """Whether `pop` will or may give another piece."""
        return not self.is_ended or any(isinstance(item, Piece) for item in self._ready)

    @property
    def ignored_tags(self) -> list[str]:
        """The names of the tags so far that have no effect."""
        return self._reader.markup.ignored_tags

    def check_voices_end(self) -> None:
        """Refuse a text that has ended inside a `<voice>` tag."""
        self._reader.markup.check_voices_end()

    def growing_piece(self) -> Piece | None:
        """Once `pop` gives None, return the opening of the next piece, if the model can start on it."""
        whole_words = self._passage[: last_word_end(self._passage)]
        cut = self._cutter.opening(Passage(whole_words, is_closed=False, follows_break=self._follows_break))
        return None if cut is None else self._piece_of(cut, is_complete=False)

    def rest_of(self, piece: Piece, offset: int) -> Piece:
        """Return a piece from this character of its text on."""
        spoken_start = piece.spoken_start + offset
        start, _ = self._reader.source_span(spoken_start, spoken_start + 1)
        return replace(piece, text=piece.text[offset:], start=start, spoken_start=spoken_start)

    def _take(self, parts: Iterable[SpokenPart]) -> None:
        if self.is_ended:
            return
        texts = [self._passage]
        try:
            for part in parts:
                if isinstance(part, str):
                    texts.append(part)
                    continue
                self._passage = "".join(texts)
                self._close(self._passage, precedes_break=True)
                texts.clear()
                if isinstance(part, Boundary):
                    self._voice = part.voice
                else:
                    self._ready.append(part)
        except InputError as error:
            self._error = error
        self._passage = "".join(texts)
        if self._error is not None:  # what came before the fault is still spoken
            self._close(self._passage, is_last=True)
            self.is_ended = True

    def _close(self, text: str, is_last: bool = False, precedes_break: bool = False) -> None:
        """Make pieces of all this text, which is the passage or its front."""
        if text:
            self._cut(Passage(text, True, is_last, self._follows_break, precedes_break))
        self._follows_break |= precedes_break

    def _cut(self, passage: Passage) -> None:
        items, taken = self._cutter.cut(passage)
        self._ready += (self._piece_of(item) if isinstance(item, Cut) else item for item in items)
        self._passage = self._passage[taken:]
        self._passage_start += taken
        self._follows_break &= not taken

    def _piece_of(self, cut: Cut, is_complete: bool = True) -> Piece:
        start, end = self._source_span(cut.start, cut.end)
        word_spans = tuple(self._source_span(*span) for span in cut.word_spans)
        return Piece(cut.text, start, end, is_complete, word_spans, self._passage_start + cut.start, self._voice)

    def _source_span(self, start: int, end: int) -> tuple[int, int]:
        return self._reader.source_span(self._passage_start + start, self._passage_start + end)


def plan_whole_text(planner: TextPlanner, text: str, chapter_starts: Iterable[int] = ()) -> list[Piece | Pause]:
    """Give a new planner all of a text, and return all that it makes of it. No piece crosses a chapter's start."""
    place = 0
    for start in sorted(set(chapter_starts) - {0}):
        planner.add(text[place:start])
        planner.flush(Flush())
        place = start
    planner.add(text[place:])
    planner.end()
    items = [item for item in iter(planner.pop, None) if not isinstance(item, Flush)]
    planner.check_voices_end()
    if not any(isinstance(item, Piece) for item in items):
        raise InputError(EMPTY_TEXT)
    return items
