"""What a caller can tell the engine about its work before it loads, and the sizes that the engine plans from that."""

from dataclasses import dataclass, replace

from ...components.cache.options import Cache
from ..contract.results import Phase
from ..contract.setup import Setup

MOST_ROWS = {"cuda": 512, "cpu": 4, "mps": 4}  # past these, a row more adds as much time as sound


@dataclass(frozen=True)
class Outline:
    """What a caller may know of a request that has been planned. Each field is the `Plan`'s of that name."""

    pieces: int
    expected_frames: float
    kept_frames: int
    prefill_tokens: int | None
    frames_ahead: int | None
    cache: Cache | None
    warnings: tuple[str, ...]
    phases: tuple[Phase, ...]


@dataclass(frozen=True)
class LoneRequest:
    """The engine will run only this request, or copies of it. Unless it `chooses_rows`, the pipeline's rows stay."""

    outline: Outline
    chooses_rows: bool
    max_frames: int | None = None  # the request's own, to which a benchmark holds it


@dataclass(frozen=True)
class Workload:
    """The engine will run a job of many requests. Unless it `chooses_rows`, the pipeline's rows stay."""

    chooses_rows: bool
    requests: int = 0
    frames: float = 0.0  # that they are expected to make
    squared_frames: float = 0.0  # the sum of the squares of each one's
    context_frames: float = 0.0  # of a voice in each prompt

    def plus(self, outline: Outline) -> "Workload":
        """Return the workload with one more request. One that has phases takes the whole device, as a song does."""
        frames = outline.expected_frames
        return Workload(
            self.chooses_rows and not outline.phases,
            self.requests + 1,
            self.frames + frames,
            self.squared_frames + frames**2,
            self.context_frames,
        )


@dataclass(frozen=True)
class ServerBudget:
    """The engine will serve any requests within `memory_gb`. None leaves a value to the memory planner."""

    memory_gb: float | None
    rows: int | None
    encodes_on_cpu: bool = False  # so that an upload takes neither the GPU's time nor its memory


@dataclass(frozen=True)
class FixedRows:
    """The engine will run any requests, so many at once."""

    rows: int


Demand = LoneRequest | Workload | ServerBudget | FixedRows


@dataclass(frozen=True)
class MemoryPlan:
    """The sizes that an engine is loaded with. All but the last are the `Setup`'s fields of those names."""

    rows: int
    cache: Cache
    codec_rows: int | None = None
    prefill_tokens: int | None = None
    gigabytes: float | None = None  # to which the process is held

    def applied_to(self, setup: Setup) -> Setup:
        return replace(
            setup, rows=self.rows, cache=self.cache, codec_rows=self.codec_rows, prefill_tokens=self.prefill_tokens
        )
