"""From the caller's text to the spoken text.

Tags become pauses and changes of voice, the lexicon respells words, and then numbers may be spelled out.
The result is the same however the text is cut into fragments, since the reader keeps back whatever a later fragment
could still change.
"""

import html
import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import chain

from ...components.errors import InputError
from ...components.text.lexicon import Lexicon, LexiconSource, Respelling, open_lexicon
from ...components.text.normalizer import Normalizer
from ...components.text.sentences import last_word_end
from ..contract.markers import Pause
from .markup import Boundary, MarkupPart, MarkupReader
from .offsets import OffsetMap

LONGEST_WORD = 4000  # characters; a longer run with no end of a word is not kept back any more
COMPOSED_RUN = re.compile(r"[^\s，。、！？]+")  # no character is composed across one of these


SpokenPart = str | Pause | Boundary


class TextReader:
    """Each of `add`, `flush` and `end` yields the spoken text, the pauses and the boundaries that have become certain.

    With `keeps_breaks` a break stays in the spoken text, for a model that makes its own pauses. A malformed tag
    raises an `InputError`, once the text before it has been yielded. With a `grammar`, numbers are spelled out by it.
    """

    def __init__(self, lexicon: Lexicon | None, keeps_breaks: bool = False, grammar: str | None = None) -> None:
        self.markup = MarkupReader()
        self._lexicon = lexicon
        self._normalizer = None if grammar is None else Normalizer(grammar)
        self._keeps_breaks = keeps_breaks
        self._open_word = ""  # the last characters, which the lexicon can't judge yet
        self._open_phrase = ""  # the composed words before those, which may be the start of an entry
        self._composing = OffsetMap()  # from the markup's words to the text with no breaks, in composed form
        self._respelling = OffsetMap()  # from there to the lexicon's spelling
        self._normalizing = OffsetMap()  # and from there to the spoken text

    def add(self, fragment: str) -> Iterator[SpokenPart]:
        return self._read(self.markup.read(fragment))

    def flush(self) -> Iterator[str]:
        """Take the last word and phrase as whole. Half a tag is still kept back, since it must never be spoken."""
        yield self._spoken("", is_closed=True)

    def end(self) -> Iterator[SpokenPart]:
        yield from self._read(self.markup.read("", is_last=True))
        yield from self.flush()

    def source_span(self, start: int, end: int) -> tuple[int, int]:
        """Return the span of the caller's text that a stretch of the spoken text stands for."""
        for offsets in (self._normalizing, self._respelling, self._composing, self.markup.offsets):
            start, end = offsets.old_span(start, end)
        return start, end

    def _read(self, parts: Iterable[MarkupPart]) -> Iterator[SpokenPart]:
        words: list[str] = []  # since the last break or boundary
        try:
            for part in parts:
                if isinstance(part, str):
                    words.append(part)
                    continue
                yield self._spoken("".join(words), is_closed=True)
                words.clear()
                if isinstance(part, Boundary):
                    yield part
                    continue
                yield self._in_place_of_break(part.written)
                if part.pause is not None and not self._keeps_breaks:
                    yield part.pause
        except InputError:
            yield self._spoken("".join(words), is_closed=True)
            raise
        yield self._spoken("".join(words), is_closed=False)

    def _in_place_of_break(self, tag: str) -> str:
        spoken = tag if self._keeps_breaks else ""
        self._composing.replace(len(tag), len(spoken))
        self._respelling.keep(len(spoken))
        self._normalizing.keep(len(spoken))
        return spoken

    def _spoken(self, words: str, is_closed: bool) -> str:
        """Return the spoken form of what is now certain. If the text `is_closed`, no word goes on past its end."""
        text = self._respelled(words, is_closed)
        changes: list[Respelling] = []
        if self._normalizer is not None:
            text, changes = self._normalizer.add(text, is_closed)
        return _rewritten(text, changes, self._normalizing)

    def _respelled(self, words: str, is_closed: bool) -> str:
        """Return what is now certain, in the lexicon's spelling."""
        if self._lexicon is None:
            self._composing.keep(len(words))
            self._respelling.keep(len(words))
            return words

        words = self._open_word + words
        whole = len(words) if is_closed else last_word_end(words)
        if len(words) - whole > LONGEST_WORD:
            whole = len(words)
        self._open_word = words[whole:]

        text = self._open_phrase + self._composed(words[:whole])
        settled = len(text) if is_closed else self._lexicon.settled_length(text)
        self._open_phrase = text[settled:]
        return _rewritten(text[:settled], self._lexicon.respellings(text[:settled]), self._respelling)

    def _composed(self, text: str) -> str:
        """An accent may be typed as a character of its own, and would then match no entry."""
        changes = []
        if not unicodedata.is_normalized("NFC", text):
            for run in COMPOSED_RUN.finditer(text):
                composed = unicodedata.normalize("NFC", run[0])
                if composed != run[0]:
                    changes.append(Respelling(run.start(), run.end(), composed))
        return _rewritten(text, changes, self._composing)


def respelled(text: str, lexicon: LexiconSource | None, grammar: str | None = None) -> str:
    """Return a whole text as it is spoken: with its aliases, in its lexicon's spelling, and its numbers by `grammar`.

    Its breaks stay as they are, and each boundary becomes a tag that names the voice after it.
    """
    if lexicon is None and grammar is None and "<" not in text:
        return text
    reader = TextReader(open_lexicon(lexicon), keeps_breaks=True, grammar=grammar)
    parts = []
    for part in chain(reader.add(text), reader.end()):
        if isinstance(part, Boundary):
            parts.append(f' <voice name="{html.escape(part.voice or "")}"> ')
        elif isinstance(part, str):
            parts.append(part)
    return "".join(parts)


def _rewritten(text: str, changes: Iterable[Respelling], offsets: OffsetMap) -> str:
    """Make the changes in a text, and note them in `offsets`."""
    parts = []
    place = 0
    for start, end, spelling in changes:
        parts += [text[place:start], spelling]
        offsets.keep(start - place)
        offsets.replace(end - start, len(spelling))
        place = end
    offsets.keep(len(text) - place)
    return "".join(parts) + text[place:]
