"""The first stage of reading a text: its tags become pauses and changes of voice, and leave only their words.

The result is the same however the text is cut into fragments, since half a tag is kept back until the rest has come.
"""

import html
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ...components.errors import InputError, brief
from ...components.text import ssml
from ...components.text.breaks import BREAK, CLOSING_TAG, LIKE_BREAK, malformed_break, seconds_of
from ...components.text.sentences import has_words
from ..contract.markers import Pause
from .offsets import OffsetMap

MARKUP_START = re.compile("[<&]")
END_OF_SUB = re.compile(r"</sub\s{0,9}+>", re.IGNORECASE)
LONGEST_SUB = 500  # characters, between its two tags
QUOTED_CHARACTERS = 40  # of the words before a faulty tag, by which the user can find it
OPEN_ENTITY_OR_COMMENT = re.compile(r"&#?\w{0,7}\Z|<(?:!(?:-(?:-(?:(?!-->).)*+)?)?)?\Z", re.DOTALL)


@dataclass(frozen=True)
class Boundary:
    """No piece goes on over this place. The words after it are in the `voice` of this name, or else the request's."""

    voice: str | None


@dataclass(frozen=True)
class BreakTag:
    """A break, as it was `written`. The closing tag that may follow one has no `pause`."""

    written: str
    pause: Pause | None


MarkupPart = str | BreakTag | Boundary


class MarkupReader:
    """Reads one text, whole or in fragments.

    `offsets` maps the source to the words and the breaks' tags. A tag that is malformed raises an `InputError`, once
    the text before it has been yielded.
    """

    def __init__(self) -> None:
        self.offsets = OffsetMap()
        self.ignored_tags: list[str] = []  # the names of those that have no effect, each once
        self._unread = ""
        self._voices: list[str | None] = []  # one for each `<voice>` that is open
        self._is_in_speak = False
        self._follows_break = False
        self._latest_words = ""
        self._voice_places: list[str] = []  # where each of the open `<voice>` tags stands, as `_place` says it

    @property
    def voice(self) -> str | None:
        """The name of the voice that the text has reached."""
        return self._voices[-1] if self._voices else None

    def check_voices_end(self) -> None:
        """Refuse a whole text in which all that follows a forgotten end tag would be in the wrong voice."""
        if self.voice is not None:
            fault = f"The text has a <voice> named {brief(self.voice)} that never ends. Add its </voice>."
            raise InputError(fault + self._voice_places[-1])

    def read(self, fragment: str, is_last: bool = False) -> Iterator[MarkupPart]:
        """Take more of the text, and yield the parts that have become certain."""
        text = self._unread + fragment
        self._unread = ""
        certain = len(text) if is_last else ssml.open_tag_start(text)
        place = 0
        while place < certain:
            found = MARKUP_START.search(text, place, certain)
            start = certain if found is None else found.start()
            if start > place:
                self._latest_words = (self._latest_words + text[place:start])[-QUOTED_CHARACTERS:]
                yield self._kept(text[place:start])
                place = start
                continue
            if not is_last and self._awaits_more(text, place):
                break
            try:
                length, part = self._markup_at(text, place)
            except InputError as error:
                raise InputError(f"{error}{self._place()}") from None
            place += length
            yield part
        self._unread = text[place:]

    def _place(self) -> str:
        """Return a sentence that says where the tag at hand stands, to follow a message."""
        words = " ".join(self._latest_words.split())
        return f" It comes after {brief(words)}." if words else ""

    def _awaits_more(self, text: str, place: int) -> bool:
        """Whether a `<sub>`, an entity or a comment begins here, whose end may yet come."""
        if self._is_in_speak and len(text) - place < ssml.LONGEST_TAG and OPEN_ENTITY_OR_COMMENT.match(text, place):
            return True
        tag = ssml.TAG.match(text, place)
        if tag is None or _alias_of(tag) is None:
            return False
        return len(text) - tag.end() < LONGEST_SUB and _end_of_sub(tag) is None

    def _markup_at(self, text: str, place: int) -> tuple[int, MarkupPart]:
        """Read whatever begins with the `<` or the `&` at this place. Return its length and what it stands for."""
        like_break = LIKE_BREAK.match(text, place)
        if like_break is not None:
            part = self._break_at(like_break)
            return len(part.written), part
        tag = ssml.TAG.match(text, place)
        if tag is not None:
            return self._tag(tag)
        if ssml.LIKE_TAG.match(text, place):
            raise _malformed(text[place : place + 60])
        escape = ssml.ENTITY.match(text, place) or ssml.COMMENT.match(text, place)
        if escape is not None and self._is_in_speak:
            return self._replaced(len(escape[0]), html.unescape(escape[0]) if text[place] == "&" else "")
        return 1, self._kept(text[place])

    def _break_at(self, found: re.Match[str]) -> BreakTag:
        tag = BREAK.match(found.string, found.start())
        if tag is None and not (self._follows_break and found[0].lower() == CLOSING_TAG):
            raise malformed_break(found[0])
        written = self._kept((tag or found)[0])
        self._follows_break = not written.lower().endswith(CLOSING_TAG)
        return BreakTag(written, Pause(seconds_of(tag)) if tag else None)

    def _tag(self, tag: re.Match[str]) -> tuple[int, MarkupPart]:
        name = tag["name"].lower()
        alias = _alias_of(tag)
        if alias is not None:
            end = _end_of_sub(tag)
            if end is None:
                fault = f"with no </sub> within {LONGEST_SUB} characters"
                raise InputError(f"The text has {brief(tag[0])} {fault}. Add that after the words that it replaces.")
            return self._replaced(end - tag.start(), alias)

        if name == "voice":
            self._change_voice(tag)
        elif name == "speak":
            self._is_in_speak = not tag["closing"]
        elif name not in (*ssml.BOUNDARY_NAMES, "s") and not tag["closing"]:
            self._ignore(name)
        length, words = self._replaced(len(tag[0]), " " if name == "s" and tag["closing"] else "")
        return length, Boundary(self.voice) if name in ssml.BOUNDARY_NAMES else words

    def _change_voice(self, tag: re.Match[str]) -> None:
        if tag["closing"]:
            if not self._voices:
                raise InputError('The text has a </voice> that closes nothing. Open it with <voice name="...">.')
            self._voices.pop()
            self._voice_places.pop()
            return
        if tag["empty"]:
            raise _malformed(tag[0])
        name = " ".join(ssml.attributes_of(tag).get("name", "").split())
        if not name:  # it asks for a voice by its gender or its age
            self._ignore("voice")
        self._voices.append(name or self.voice)
        self._voice_places.append(self._place())

    def _ignore(self, name: str) -> None:
        if name not in self.ignored_tags:
            self.ignored_tags.append(name)

    def _kept(self, text: str) -> str:
        self._follows_break = False
        self.offsets.keep(len(text))
        return text

    def _replaced(self, length: int, words: str) -> tuple[int, str]:
        self._follows_break = False
        self.offsets.replace(length, len(words))
        return length, words


class MarkupSummary(NamedTuple):
    """What the tags of a whole text ask for."""

    voices: list[str | None]  # the names of those that have words, each once; None is the request's own
    ignored_tags: list[str]


def summarize_markup(text: str) -> MarkupSummary:
    """Read a whole text for its tags alone."""
    reader = MarkupReader()
    voices: dict[str | None, None] = {}
    for part in reader.read(text, is_last=True):
        if isinstance(part, str) and has_words(part):
            voices.setdefault(reader.voice)
    return MarkupSummary(list(voices), reader.ignored_tags)


def ignored_tags_notice(names: Iterable[str]) -> str:
    """Return the warning that names the tags which had no effect. Those are SSML's names, and not the user's text."""
    listed = ", ".join(f"<{name}>" for name in names)
    return f"These tags of SSML are not honoured, and only their words are read: {listed}."


def _alias_of(tag: re.Match[str]) -> str | None:
    return ssml.attributes_of(tag).get("alias") if tag["name"].lower() == "sub" else None


def _end_of_sub(tag: re.Match[str]) -> int | None:
    if tag["empty"]:
        return tag.end()
    closing = END_OF_SUB.search(tag.string, tag.end(), tag.end() + LONGEST_SUB)
    return None if closing is None else closing.end()


def _malformed(tag: str) -> InputError:
    """A tag that is malformed is refused, since it would be read aloud."""
    return InputError(
        f"The text has a malformed tag, {brief(tag)}. "
        'Write it as <voice name="ada">words</voice> or as <sub alias="what to say">words</sub>.'
    )
