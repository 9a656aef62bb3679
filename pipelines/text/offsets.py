"""Where each character of a rewritten text came from."""

from bisect import bisect_right


class OffsetMap:
    """Records a rewriting as it goes on, one stretch at a time."""

    def __init__(self) -> None:
        self._old_length = 0
        self._new_length = 0
        self._new_starts: list[int] = []  # of each stretch that was replaced
        self._replaced: list[tuple[int, int, int]] = []  # for each of those: its new end, its old start and its old end

    def keep(self, length: int) -> None:
        """Note that the next so many characters stay as they are."""
        self._old_length += length
        self._new_length += length

    def replace(self, old_length: int, new_length: int) -> None:
        """Note that the next `old_length` characters become `new_length` others."""
        self._new_starts.append(self._new_length)
        self._replaced.append((self._new_length + new_length, self._old_length, self._old_length + old_length))
        self._old_length += old_length
        self._new_length += new_length

    def old_span(self, start: int, end: int) -> tuple[int, int]:
        """Return the span that a stretch of the new text came from. Part of a replacement stands for all of it."""
        if not self._replaced:
            return start, end
        return self._origin_of(start)[0], self._origin_of(end - 1)[1]

    def _origin_of(self, character: int) -> tuple[int, int]:
        index = bisect_right(self._new_starts, character) - 1
        if index < 0:
            return character, character + 1
        new_end, old_start, old_end = self._replaced[index]
        if character < new_end:
            return old_start, old_end
        old_place = old_end + character - new_end
        return old_place, old_place + 1
