"""Telling apart the pieces of a book that have the same words, as a novel's many lines of "Yes." do."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

from .keys import digest


class Place(NamedTuple):
    """Where a piece stands. Each string is a digest of a piece's words, or is empty at an end of the book."""

    words: str
    copy: int  # from 1; no other piece with these words has the same
    before: str
    after: str


def places_of(texts: Sequence[str], retaken: Iterable[Place]) -> list[Place]:
    """Return each piece's place. Copies are numbered in order, but one that was `retaken` keeps the number it had.

    That piece is found by its neighbours, so its takes stay its own when an earlier copy is added or deleted.
    """
    digests = ["", *map(digest, texts), ""]
    places: list[Place] = []
    unsettled: dict[str, list[int]] = defaultdict(list)  # the indices of the copies, by their words
    for index, words in enumerate(digests[1:-1]):
        unsettled[words].append(index)
        places.append(Place(words, len(unsettled[words]), digests[index], digests[index + 2]))

    def likeness(earlier: Place, index: int) -> tuple[int, bool]:
        now = places[index]
        return (now.before == earlier.before) + (now.after == earlier.after), now.copy == earlier.copy

    for earlier in retaken:
        copies = unsettled[earlier.words]
        best = max(copies, key=partial(likeness, earlier), default=None)
        if best is None or not any(likeness(earlier, best)):
            continue
        copies.remove(best)
        for index in copies:
            if places[index].copy == earlier.copy:
                places[index] = places[index]._replace(copy=places[best].copy)
        places[best] = places[best]._replace(copy=earlier.copy)
    return places
