"""Where the words that a framework reports had spaces, in the text that was sent to be spoken."""

import re
from typing import NamedTuple

from ..components.text.scripts import UNSPACED

IS_UNSPACED = re.compile(f"[{UNSPACED}]")


class Spacing(NamedTuple):
    """How a word stands among its neighbours."""

    follows_space: bool
    is_joined: bool  # it touches a neighbour, or may touch the next one, as in Chinese and Japanese


class SentText:
    """The text of one utterance. Its words are looked up in order, as they are spoken."""

    def __init__(self) -> None:
        self._text = ""
        self._position = 0  # the end of the latest word

    def append(self, text: str) -> None:
        self._text += text

    def spacing_of(self, word: str) -> Spacing | None:
        """Returns None for a word that is not in the rest of the text."""
        start = self._text.find(word, self._position)
        if start < 0:
            return None
        self._position = start + len(word)
        before = self._text[max(start - 1, 0) : start]
        after = self._text[self._position : self._position + 1]
        touches_neighbour = bool(before.strip() or after.strip())
        return Spacing(before.isspace(), touches_neighbour or bool(IS_UNSPACED.match(word[-1:])))
