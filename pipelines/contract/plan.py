"""A request that a model has checked, and what may be known of it before it runs."""

from collections import abc
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ...components.cache.kv_cache import Cache
from .live_text import TextInbox
from .markers import PlanMarker
from .results import Phase
from .sequence import Sequence

PlanItem = Sequence | PlanMarker | None
UNKNOWN_FRAMES = 256  # that a request is taken to make, if its model can't tell


@dataclass(frozen=True)
class Plan:
    """A checked request. It stays on the engine's side, so it may hold functions and any state of the model's.

    `start` is called once, apart from the engine's loop, and may touch the device. The loop reads its iterator, which
    yields each sequence in the order of the output, with any markers between them. It yields None to wait, and is
    resumed when one of its sequences has ended or its `inbox` has more text.
    """

    start: Callable[[], Iterator[PlanItem]]
    pieces: int = 1  # as far as is known
    expected_frames: float = UNKNOWN_FRAMES  # of all its pieces; memory and progress bars are sized by it
    kept_frames: int = 0  # that open the output, and count against no bound
    prefill_tokens: int | None = None  # if it has one prompt, and that is known
    cache: Cache | None = None  # the smallest that it needs, where that is known
    frames_ahead: int | None = None  # of its reader, at the most, so that a change is heard soon
    warnings: tuple[str, ...] = ()  # that are certain before it starts
    phases: abc.Sequence[Phase] = ()  # of a request whose sound comes only after all its codes
    inbox: TextInbox | None = None  # where the engine puts its live text
    steer: Callable[[Mapping[str, Any]], None] | None = None  # takes a change of its controls, from any thread
