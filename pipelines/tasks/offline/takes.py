"""Retakes: which take of each line a book uses. A take is only a seed, so its sound is stored as any piece is."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, NamedTuple

from ....components.errors import InputError
from ....components.files import check_is_free, replacing
from ....components.tracking.run_folder import read_record
from ....components.validation import Give, Positive, Validated
from .keys import derived_seed
from .places import Place

TAKES_VERSION = 1
TAKES = "takes.json"

PieceNumbers = Annotated[Sequence[Positive] | Positive, Give("the numbers of pieces, as in [12,40]")]
TakeNumbers = Annotated[Mapping[Positive, Positive], Give("pieces and their takes, as in '{12:1,40:2}'")]


@dataclass(frozen=True)
class TakeOrders(Validated):
    """What the user asks for in this run, by the pieces' numbers. It is false if they ask for nothing."""

    key_prefix = "task."

    retake: PieceNumbers | None = None
    takes: TakeNumbers | None = None

    def __bool__(self) -> bool:
        return bool(self.retake or self.takes)

    @property
    def retaken(self) -> set[int]:
        return {self.retake} if isinstance(self.retake, int) else set(self.retake or ())


class TakeCount(NamedTuple):
    """The takes of one line."""

    chosen: int = 1
    total: int = 1


class Takes:
    """The takes of the book whose pieces are stored in `folder`. A line is known by its words, so it may move."""

    def __init__(self, folder: Path, orders: TakeOrders) -> None:
        self.orders = orders
        self._path = folder / TAKES
        record = read_record(self._path)
        if record is None:
            check_is_free(self._path, "hydra.run.dir")
        elif record["format_version"] > TAKES_VERSION:
            raise InputError(f"{self._path} is of a later release. Upgrade stepgraph.")
        self._lines: dict[tuple[str, int], tuple[Place, TakeCount]] = {}  # by their words and their copy's number
        for line in (record or {}).get("lines", ()):
            self._note(Place(**line["place"]), TakeCount(**line["takes"]))

    @property
    def places(self) -> list[Place]:
        """Where each line stood when the user last ordered a take of it."""
        return [place for place, _ in self._lines.values()]

    def of(self, place: Place) -> TakeCount:
        _, count = self._lines.get((place.words, place.copy), (place, TakeCount()))
        return count

    def follow_orders(self, lines: Mapping[int, Place]) -> None:
        """Check the user's orders against the lines of this run, by their pieces' numbers, and carry them out."""
        chosen = self.orders.takes or {}
        for number in sorted({*self.orders.retaken, *chosen}):
            key = "task.takes" if number in chosen else "task.retake"
            if number not in lines:
                raise InputError(
                    f"{key} has piece {number}, which is not among those read, from {min(lines)} to {max(lines)}. "
                    "speech.srt has their numbers, and input.chapters says which chapters are read."
                )
            if number in chosen and number in self.orders.retaken:
                raise InputError(f"Both task.retake and task.takes have piece {number}. Leave it out of one.")
            total = self.of(lines[number]).total
            if chosen.get(number, 1) > total:
                raise InputError(
                    f"task.takes asks for take {chosen[number]} of piece {number}, which has {total}. "
                    "Choose one of those, or make another with task.retake."
                )
            count = TakeCount(chosen[number], total) if number in chosen else TakeCount(total + 1, total + 1)
            self._note(lines[number], count)

    def save(self) -> None:
        """Keep what was ordered for later runs. The store must be open."""
        if not self.orders:
            return
        lines = [{"place": place._asdict(), "takes": count._asdict()} for place, count in self._lines.values()]
        with replacing(self._path) as draft:
            draft.write_text(json.dumps({"format_version": TAKES_VERSION, "lines": lines}), encoding="utf-8")

    def _note(self, place: Place, count: TakeCount) -> None:
        self._lines[place.words, place.copy] = place, count


def seed_of_take(seed: int, take: int) -> int:
    """Return the seed of a take, given that of the line's first."""
    return seed if take == 1 else derived_seed(seed, "take", take)
