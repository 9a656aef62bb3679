"""Text that is still being written. It is read apart from the loop, which never waits for it."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import AsyncIterable, Iterable

from ...components.errors import check_text
from .request_state import RequestState

READ_AHEAD = 4000  # characters: minutes of speech
FULL_SECONDS = 0.02  # between looks at a full buffer


class LiveText:
    def __init__(self, source: Iterable[str] | AsyncIterable[str]) -> None:
        self.source = source
        self.error: Exception | None = None  # with which the source ended
        self._fragments: deque[str] = deque()
        self._added = self._taken = 0  # characters
        self._ended = False

    def take(self) -> tuple[str, bool]:
        """What has come since the last call, and whether that was all."""
        ended = self._ended
        text = "".join(self._fragments.popleft() for _ in range(len(self._fragments)))
        self._taken += len(text)
        return text, ended

    def read_in_thread(self, order: RequestState) -> None:
        threading.Thread(target=self._read, args=[order], name="stepgraph text", daemon=True).start()

    def _read(self, order: RequestState) -> None:
        assert isinstance(self.source, Iterable)
        try:
            for fragment in self.source:
                self._add(fragment, order)
                while self._is_full(order):
                    time.sleep(FULL_SECONDS)
                if order.cancelled:
                    break
        except Exception as error:
            self.error = error
        finally:
            self._end(order)

    async def read(self, order: RequestState) -> None:
        assert isinstance(self.source, AsyncIterable)
        try:
            async for fragment in self.source:
                self._add(fragment, order)
                await asyncio.sleep(0)  # a source that never waits must not hold the event loop
                while self._is_full(order):
                    await asyncio.sleep(FULL_SECONDS)
        except Exception as error:
            self.error = error
        finally:
            self._end(order)

    def _add(self, fragment: str, order: RequestState) -> None:
        check_text("An item of the text", fragment)
        if fragment:
            self._fragments.append(fragment)
            self._added += len(fragment)
            order.wake_loop()

    def _is_full(self, order: RequestState) -> bool:
        return self._added - self._taken >= READ_AHEAD and not (order.cancelled or order.exhausted)

    def _end(self, order: RequestState) -> None:
        self._ended = True
        order.wake_loop()
