"""Text that is still being written. It is read apart from the engine, which never waits for it."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import AsyncIterable, Iterable
from typing import Any

from ...components.errors import InputError
from ...components.validation import Text, validate
from .request_state import RequestState

READ_AHEAD = 4000  # characters: minutes of speech
FULL_SECONDS = 0.02  # between looks at a full buffer


class SurrogateJoiner:
    """Joins the halves of a character such as an emoji, which JavaScript and Java may cut a text between."""

    def __init__(self) -> None:
        self.half = ""  # that ended the last fragment

    def __call__(self, fragment: Any) -> Any:
        if not isinstance(fragment, str) or (fragment.isascii() and not self.half):
            return fragment
        text, self.half = self.half + fragment, ""
        if "\ud800" <= text[-1] <= "\udbff":
            text, self.half = text[:-1], text[-1]
        return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")


class LiveText:
    def __init__(self, source: Iterable[str] | AsyncIterable[str]) -> None:
        self.source = source
        self.error: Exception | None = None  # with which the source ended
        self.pieces: list[str] = []  # the planner's, each once all of it is known
        self._fragments: deque[str] = deque()
        self._added = self._taken = 0  # characters
        self._ended, self._joiner = False, SurrogateJoiner()

    def take(self) -> tuple[str, bool]:
        """What has come since the last call, and whether that was all."""
        ended = self._ended
        text = "".join(self._fragments.popleft() for _ in range(len(self._fragments)))
        self._taken += len(text)
        return text, ended

    def read_in_thread(self, request: RequestState) -> None:
        threading.Thread(target=self._read, args=[request], name="stepgraph text", daemon=True).start()

    def _read(self, request: RequestState) -> None:
        assert isinstance(self.source, Iterable)
        try:
            for fragment in self.source:
                self._add(fragment, request)
                while self._is_full(request):
                    time.sleep(FULL_SECONDS)
                if request.cancelled:
                    break
        except Exception as error:
            self.error = error
        finally:
            self._end(request)

    async def read(self, request: RequestState) -> None:
        assert isinstance(self.source, AsyncIterable)
        try:
            async for fragment in self.source:
                self._add(fragment, request)
                await asyncio.sleep(0)  # a source that never waits must not hold the event loop
                while self._is_full(request):
                    await asyncio.sleep(FULL_SECONDS)
        except Exception as error:
            self.error = error
        finally:
            self._end(request)

    def _add(self, fragment: str, request: RequestState) -> None:
        if fragment := validate("An item of the text", self._joiner(fragment), Text):
            self._fragments.append(fragment)
            self._added += len(fragment)
            request.wake_engine()

    def _is_full(self, request: RequestState) -> bool:
        return self._added - self._taken >= READ_AHEAD and not (request.cancelled or request.exhausted)

    def _end(self, request: RequestState) -> None:
        if self._joiner.half and self.error is None:
            self.error = InputError("The text ends with half of a surrogate pair. Give the other half too.")
        self._ended = True
        request.wake_engine()
