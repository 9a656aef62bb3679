"""Sending text to the engine while it is still being written. The engine never waits for the writer."""

import asyncio
import threading
import time
from collections.abc import AsyncIterable, Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from ...components.errors import InputError
from ...components.validation import Text, validate
from ..engine.client import EngineClient, Mailbox
from ..engine.messages import AppendText, EndText

READ_AHEAD = 4000  # characters: minutes of speech
FULL_SECONDS = 0.02  # between looks at a full buffer


class SurrogateJoiner:
    """Joins the halves of a character such as an emoji, which JavaScript and Java may cut a text between."""

    def __init__(self) -> None:
        self.half = ""  # that ended the last fragment

    def join(self, fragment: object) -> object:
        """Return a fragment with only whole characters. What is not text is returned as it is, for its check."""
        if not isinstance(fragment, str) or (fragment.isascii() and not self.half):
            return fragment
        text = self.half + fragment
        self.half = text[-1] if "\ud800" <= text[-1] <= "\udbff" else ""
        text = text.removesuffix(self.half)
        return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")


class TextFeed:
    """Reads a caller's iterator into one request. `cancel` stops that request."""

    def __init__(self, client: EngineClient, request_id: int, mailbox: Mailbox, cancel: Callable[[], None]) -> None:
        self.error: Exception | None = None  # with which the source ended; what it wrote before is still spoken
        self._client = client
        self._id = request_id
        self._mailbox = mailbox
        self._cancel = cancel
        self._joiner = SurrogateJoiner()
        self._sent = 0  # characters

    def read_in_thread(self, source: Iterable[str]) -> None:
        threading.Thread(target=self._read, args=[source], name="stepgraph text", daemon=True).start()

    async def read(self, source: AsyncIterable[str]) -> None:
        with self._ending():
            async for fragment in source:
                self._send(fragment)
                await asyncio.sleep(0)  # a source that never waits must not hold the event loop
                while self._is_full():
                    await asyncio.sleep(FULL_SECONDS)

    def _read(self, source: Iterable[str]) -> None:
        with suppress(asyncio.CancelledError), self._ending():
            for fragment in source:
                self._send(fragment)
                while self._is_full():
                    time.sleep(FULL_SECONDS)
                if not self._is_open():
                    break

    @contextmanager
    def _ending(self) -> Iterator[None]:
        """Tell the engine how the source has ended. One that was cancelled has not finished its text."""
        try:
            yield
        except Exception as error:
            self.error = error
        except BaseException:
            self._cancel()
            raise
        if self._joiner.half and self.error is None:
            self.error = InputError("The text ends with half of a surrogate pair. Give the other half too.")
        self._client.send(EndText(self._id))

    def _send(self, fragment: object) -> None:
        text = validate("An item of the text", self._joiner.join(fragment), Text)
        if text:
            self._sent += len(text)
            self._client.send(AppendText(self._id, text))

    def _is_open(self) -> bool:
        return self._id in self._client.mailroom.mailboxes

    def _is_full(self) -> bool:
        return self._sent - self._mailbox.latest.characters_taken >= READ_AHEAD and self._is_open()
