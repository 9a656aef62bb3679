"""All that crosses between a caller and the engine. It is plain data, so the two need not share a process.

A *call* has a reply, for which its caller waits. A *command* has none, and sending one never blocks. The engine sends
at most one `TurnOutput` a turn, with all that is new for every request.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, Generic, NamedTuple, TypeVar

from ..contract.markers import Flush, Notice, Pause
from ..contract.request import Request
from ..contract.results import Chunk, FinishedPiece, FinishReason, Generation, Phase
from ..contract.sequence import UNBOUNDED
from ..speech.request import SpeechRequest
from ..speech.voice import Voice
from .demand import Demand, MemoryPlan, Outline

ReplyT = TypeVar("ReplyT")
RequestT = TypeVar("RequestT", bound=Request)


class Pacing(Enum):
    """Who waits for a request's output. It decides how far ahead the engine runs, and how it decodes the sound."""

    STREAM = auto()  # a reader takes each chunk as it comes, and the request pauses a few frames ahead of them
    REAL_TIME = auto()  # a server's listener plays it, so it runs far ahead, and goes first when it is about to run dry
    WHOLE = auto()  # nobody listens, so each piece is sent when it is complete; its sound has a stream's very bits
    BULK = auto()  # as that, but for throughput: the codec takes only full chunks, and prompts wait to share a pass

    @property
    def has_reader(self) -> bool:
        return self is Pacing.STREAM or self is Pacing.REAL_TIME


@dataclass(frozen=True)
class Limits:
    """How requests share the rows. With only the first set, one request may take all that are free."""

    rows: int  # in use at once
    request_rows: int = UNBOUNDED  # for the pieces of one text
    spare_rows: int = 0  # are left for requests that have none
    streams: int = UNBOUNDED  # requests that are being made, whether or not they have a row just now
    prefill_tokens: int = 2048  # between two frames, since every stream waits for them
    admit_together: int = 1  # rows that must be free before requests in bulk get any
    rows_per_prefill_step: int = UNBOUNDED  # for each so many rows in use, one more step runs between two prefills


@dataclass(frozen=True)
class PipelineInfo:
    """What a loaded pipeline really runs on."""

    checkpoint: str
    weights: str  # "checkpoint" or "random"
    weights_id: str  # equal for the same weights
    device: str
    device_name: str
    dtype: str
    graph: str
    cache: str
    kernels: str
    rows: int
    weight_bytes: int  # on the device
    streamed_bytes: int  # in host memory
    uploaded_bytes_per_frame: int
    weight_bytes_per_frame: float
    cache_bytes_per_position: int
    cache_positions: int  # the most that a token sees
    notices: tuple[str, ...]  # one for each fallback
    quantize: str | None = None
    # For "backbone" and "depth": the sizes of step, in tokens, at which the persistent kernel runs that stack.
    persistent: Mapping[str, Sequence[int]] = field(default_factory=dict)


class Call(Generic[ReplyT]):
    """A message that the engine answers, with a reply of this type or with an error."""


@dataclass(frozen=True)
class PlanMemory(Call[MemoryPlan]):
    """Size the engine for this work. It comes before `LoadModel`."""

    demand: Demand


@dataclass(frozen=True)
class LeastGigabytes(Call[float]):
    """Return the memory that a server needs for so many rows."""

    rows: int


@dataclass(frozen=True)
class LoadModel(Call[tuple[PipelineInfo, MemoryPlan]]):
    """Load the weights, compile the kernels and capture every graph, unless that has been done."""

    notices: tuple[str, ...]  # of the caller's fallbacks, which are reported with the engine's own


@dataclass(frozen=True)
class Prepare(Call[Outline]):
    """Check and plan a request, which needs no device. The engine keeps the plan under `id` until a `Cancel`."""

    id: int
    request: Request


@dataclass(frozen=True)
class Add(Call[None]):
    """Start these prepared requests at one instant.

    If more of their batch follow, an idle engine only prefills them, and takes no step until the last `Add` or a
    `Cancel`. The reply then comes once that prefill is queued.
    """

    ids: tuple[int, ...]
    pacing: Pacing
    more_follow: bool = False


@dataclass(frozen=True)
class Steer(Call[None]):
    """Check a change of a request's controls, and make it from the next frame that is not yet begun."""

    id: int
    change: dict[str, Any]


@dataclass(frozen=True)
class CheckRemote(Call[None]):
    """Refuse any of these controls that a server's caller can't set."""

    change: dict[str, Any]


@dataclass(frozen=True)
class EncodeVoice(Call[Voice]):
    """Encode the recording of a request as a voice."""

    request: SpeechRequest


@dataclass(frozen=True)
class Preload(Call[RequestT]):
    """Return the request with its files read and encoded."""

    request: RequestT


@dataclass(frozen=True)
class Follow(Call[RequestT]):
    """Return the request with the voices of `speech`, which says this `text`."""

    request: RequestT
    text: str
    speech: Generation


@dataclass(frozen=True)
class SetLimits(Call[None]):
    """Share the rows by these limits from the next turn on."""

    limits: Limits


@dataclass(frozen=True)
class Settle(Call[None]):
    """Return once the engine and its device have nothing to do without a message from a caller."""


@dataclass(frozen=True)
class FindFault(Call[str | None]):
    """Return why no request can count on the engine, if that is so."""

    stall_seconds: float  # a turn that takes longer counts as a fault


@dataclass(frozen=True)
class CountHeldBytes(Call[int]):
    """Return all the memory that torch holds on the engine's GPU."""


@dataclass(frozen=True)
class MeasureCopyRate(Call[float | None]):
    """Time a large copy on the engine's GPU, in bytes a second."""

    from_host: bool = False


@dataclass(frozen=True)
class StartTimingStages(Call[None]):
    """Time the prefill, each stage of a frame and the codec from now on. No request may be open."""


@dataclass(frozen=True)
class StopTimingStages(Call[dict[str, list[float]]]):
    """Return the milliseconds that each stage has taken each time."""


class AppendText(NamedTuple):
    """More of the request's live text has come."""

    id: int
    text: str | Flush


class EndText(NamedTuple):
    """All of the request's live text has come."""

    id: int


class Credit(NamedTuple):
    """The request's reader has read so much in all, which lets the request run on."""

    id: int
    frames: int
    pieces: int


class Cancel(NamedTuple):
    """Stop the request if it runs, and forget it."""

    id: int


Command = AppendText | EndText | Credit | Cancel


class PieceText(NamedTuple):
    """The chunks that follow say this span of the request's text. It grows for as long as it is not complete."""

    start: int
    end: int
    is_complete: bool


class Finished(NamedTuple):
    """The request has given all its output."""

    reason: FinishReason
    has_text_left: bool = False  # `max_frames` ended it before its last piece


class Failed(NamedTuple):
    """The request has ended with an error."""

    error: Exception


Event = Chunk | PieceText | FinishedPiece | Pause | Flush | Notice | Finished | Failed


class Status(Enum):
    NEW = auto()  # the loop has not yet seen it
    QUEUED = auto()  # it waits for its first row
    RUNNING = auto()  # it has had a row, and has more to make or to send
    AWAITING_TEXT = auto()  # it has said all that it can of its live text, and holds no row


class RequestOutput(NamedTuple):
    """What is new for one request. Times are those of `time.perf_counter`, which all of a machine's processes share."""

    id: int
    status: Status = Status.NEW
    events: Sequence[Event] = ()  # in the order of the output; `Finished` or `Failed` is a request's last
    frame_times: Sequence[float] = ()  # at which new frames' codes reached the host; 0 for one that was known before
    ready_at: float | None = None  # when its first sequence could have had a row
    started_at: float | None = None  # when it got that row
    first_sound_at: float | None = None
    characters_taken: int = 0  # of its live text
    phases: tuple[Phase, ...] = ()


class Counters(NamedTuple):
    rows_in_use: int = 0
    frames_decoded: int = 0  # since the engine was loaded
    is_crowded: bool = False  # a request waits for a row


class TurnOutput(NamedTuple):
    requests: Sequence[RequestOutput]
    counters: Counters
