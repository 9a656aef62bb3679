"""The text of one utterance on a socket, as it comes."""

import asyncio
import time
from collections import deque
from contextlib import suppress

from ...components.text.sentences import Break, breaks_in, has_words, last_word_end
from ...components.text.ssml import open_tag_start, without_tags
from ...components.validation import Text, validate
from ..contract.markers import Flush
from ..streams.text_feed import SurrogateJoiner

SEARCHED_CHARACTERS = 100  # for a sentence's end: more than any rule for one looks at


class SocketUtterance:
    """One task writes it, and another passes it on. With a `whole_text`, it has ended before it is spoken."""

    def __init__(self, name: str, whole_text: str | None = None) -> None:
        self.id = name
        self.text = whole_text or ""
        self.is_whole = self.is_ended = whole_text is not None
        self.error: Exception | None = None  # with which it ended
        self.written_at = time.perf_counter()  # when it last had text
        self.flushes = 0
        self.joiner = SurrogateJoiner()
        self.unsent: deque[str | Flush] = deque([whole_text] if whole_text else [])  # to the engine
        self._changed = asyncio.Event()

    def add(self, fragment: str) -> None:
        if fragment and not self.is_ended:
            self.text += fragment
            self.written_at = time.perf_counter()
            self._note(fragment)

    def flush(self) -> None:
        if not self.is_ended:
            self.flushes += 1
            self._note(Flush())

    def end(self) -> None:
        validate("text", self.text + self.joiner.half, Text)
        self.is_ended = True
        self._changed.set()

    def fail(self, error: Exception) -> None:
        """End it with an error. What has come is still spoken, and later text is dropped."""
        if not self.is_ended:
            self.error = error
            self.is_ended = True
            self._changed.set()

    def has_words_from(self, start: int) -> bool:
        """Return whether there is anything to say from this character on."""
        return has_words(spoken_part(self.text[start:]))

    def ends_sentence(self) -> bool:
        """Return whether the text so far would end a sentence, if a capital came next."""
        text = self.text[-SEARCHED_CHARACTERS:]
        is_half_written = last_word_end(text) < len(text) and not text.endswith(("'", "’"))
        return not is_half_written and breaks_in(f"{text} A").get(len(text) + 1) is Break.SENTENCE

    async def wait_for_change(self, seconds: float | None) -> None:
        """Wait until there is more text, a flush or an end, or for so long."""
        self._changed.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._changed.wait()

    def _note(self, item: str | Flush) -> None:
        self.unsent.append(item)
        self._changed.set()


def spoken_part(text: str) -> str:
    """Return a text without its tags, and without the start of one at its end."""
    return without_tags(text[: open_tag_start(text)])
