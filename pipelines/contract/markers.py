"""What a plan can put between its sequences. The engine passes each on to the reader, in its place in the output."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Pause:
    """A silence in the output, which a `Plan` or a `Cutter` puts between two pieces."""

    seconds: float
    """The silence lasts this many seconds."""


@dataclass(frozen=True)
class Flush:
    """Live text is spoken to its end here, as if a full stop followed, and later text starts a new piece.

    A flush that the writer did not ask for, and that only follows a silence of theirs, is `is_automatic`. It keeps
    back whatever the next fragment may still change: half a word, half a number or half a tag.
    """

    is_automatic: bool = False


@dataclass(frozen=True)
class Notice:
    """The caller is warned of something that is no fault of any one piece. The message never quotes the text."""

    message: str


PlanMarker = Pause | Flush | Notice
