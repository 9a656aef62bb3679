"""Text that is still being written, as the engine's side sees it."""

from collections import deque
from collections.abc import AsyncIterable, Iterable
from dataclasses import dataclass

from .markers import Flush

LiveSource = Iterable[str] | AsyncIterable[str]


@dataclass(frozen=True)
class LiveText:
    """Stands in a request for text that will come in messages. The caller's iterator stays on the caller's side.

    With `by_sentence`, a model that can't begin on part of a piece speaks each sentence as soon as it has ended.
    """

    by_sentence: bool = False


class TextInbox:
    """The text that has come for one request, and that its plan has not yet taken. Only the loop's thread uses it."""

    def __init__(self) -> None:
        self.is_ended = False
        self.characters_taken = 0
        self._waiting: deque[str | Flush] = deque()

    def add(self, item: str | Flush) -> None:
        self._waiting.append(item)

    def take(self) -> list[str | Flush]:
        """Return all that has come since the last call."""
        items = list(self._waiting)
        self._waiting.clear()
        self.characters_taken += sum(len(item) for item in items if isinstance(item, str))
        return items
