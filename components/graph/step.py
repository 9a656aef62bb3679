"""A step as data: named stages of segments over state that was allocated up front."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from .placement import StreamedLayer


@dataclass(frozen=True)
class Segment:
    """Tensor code with no host sync. It hands results on through buffers that outlive it, never by returning them."""

    run: Callable[[], None]
    weights: Sequence[torch.Tensor] = ()  # those it reads in full; a table lookup reads next to nothing
    streamed: StreamedLayer | None = None  # where its matrices must be uploaded first


@dataclass(frozen=True)
class Stage:
    name: str
    segments: Sequence[Segment]


@dataclass(frozen=True)
class Step:
    name: str
    stages: Sequence[Stage]

    @property
    def segments(self) -> list[Segment]:
        return [segment for stage in self.stages for segment in stage.segments]

    @property
    def bytes_read(self) -> int:
        """The weights that one run reads, each counted as often as it is used."""
        return sum(weight.nbytes for segment in self.segments for weight in segment.weights)
