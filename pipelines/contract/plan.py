"""A request that a model has checked, and what may be known of it before it runs."""

from collections import abc
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ...components.cache.options import Cache
from .live_text import TextInbox
from .markers import PlanMarker
from .results import Phase
from .sequence import Sequence

PlanItem = Sequence | PlanMarker | None
"""A plan's iterator yields these: a `Sequence`, a marker such as a `Pause`, or None to wait for running sequences."""

UNKNOWN_FRAMES = 256
"""A request is taken to make this many frames if its model can't tell."""


@dataclass(frozen=True)
class Plan:
    """A checked request, as `Model.plan` returns it.

    It stays on the engine's side, so it may hold functions and any state of the model's.
    """

    start: Callable[[], Iterator[PlanItem]]
    """This function is called once, apart from the engine's loop, and may touch the device.

    Its iterator yields each `Sequence` in the order of the output, with any `Pause` between them. It yields None to
    wait, and is resumed when one of its sequences has ended or its `inbox` has more text.
    """

    pieces: int = 1
    """The request has this many pieces, as far as is known."""

    expected_frames: float = UNKNOWN_FRAMES
    """All the pieces are expected to make this many frames. Memory and progress bars are sized by it."""

    kept_frames: int = 0
    """This many frames of a recording open the output, and count against no limit."""

    prefill_tokens: int | None = None
    """The prefill reads this many tokens, if the request has one prompt and that is known."""

    cache: Cache | None = None
    """This is the smallest cache that the request needs, if that is known."""

    frames_ahead: int | None = None
    """A stream runs at most this many frames ahead of its reader, so that a change is heard soon."""

    warnings: tuple[str, ...] = ()
    """These warnings are certain before the request starts."""

    phases: abc.Sequence[Phase] = ()
    """A request whose sound comes only after all its codes has a `Phase` here for each part of its work."""

    inbox: TextInbox | None = None
    """The engine puts the request's live text here. `plan_speech` makes one for a text that is an iterator."""

    steer: Callable[[Mapping[str, Any]], None] | None = None
    """This function takes the changes that are given to `Stream.steer`, and may be called from any thread."""
