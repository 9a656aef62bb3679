"""The silence between a book's pieces."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, NamedTuple

from ....components.text.prose import PARAGRAPH_BREAK, SCENE_BREAK, Prose
from ....components.text.ssml import PARAGRAPH_TAG
from ....components.validation import Validated, between
from ...contract.markers import Pause
from ...text.planner import Piece

PauseSeconds = Annotated[float, between(0, 60)]


@dataclass(frozen=True)
class Pauses(Validated):
    """The seconds of silence that a book has where its text has no break."""

    key_prefix = "task."

    paragraph_pause: PauseSeconds = 0.5
    chapter_pause: PauseSeconds = 2.0
    scene_pause: PauseSeconds | None = None  # None is halfway between those two

    def between(self, prose: Prose, before: Piece, after: Piece) -> float:
        """Return the pause between two pieces of one chapter, which follows from the text between them."""
        gap = prose.text[before.end : after.start]
        opens_scene = not prose.scene_starts.isdisjoint(range(before.end, after.start + 1))
        if opens_scene or ("\n" in gap and SCENE_BREAK.search(prose.text, before.end, after.start)):
            return (self.paragraph_pause + self.chapter_pause) / 2 if self.scene_pause is None else self.scene_pause
        return self.paragraph_pause if PARAGRAPH_BREAK.search(gap) or PARAGRAPH_TAG.search(gap) else 0.0


class Margins(NamedTuple):
    """The seconds of silence that open and close each file of a book."""

    head: float = 0.0
    tail: float = 0.0


def breaks_before_each(items: Iterable[Piece | Pause]) -> list[float | None]:
    """Return the seconds of the breaks before each piece, and of those after the last. None is for no break."""
    breaks: list[float | None] = [None]
    for item in items:
        if isinstance(item, Pause):
            breaks[-1] = (breaks[-1] or 0.0) + item.seconds
        else:
            breaks.append(None)
    return breaks
