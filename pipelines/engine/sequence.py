"""A sequence is what one slot generates from one prompt. A request has one for each piece of its text."""

from collections import deque
from collections.abc import Generator, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from ...components.cache.kv_cache import Cache
from ...components.errors import InputError
from ...components.sampling.noise import INCREMENT
from ...components.sampling.samplers import MAX_SEED, SamplingValues
from ...components.sampling.state import Guidance
from ..request import Chunk, FinishReason, Request
from .patterns import Delayed, Parallel

if TYPE_CHECKING:
    from .loop import Engine

Rendering = Generator[tuple[np.ndarray, np.ndarray] | None, None, None]  # after a slice of work: any codes and sound
Sampling = Mapping[str, SamplingValues]  # by the heads' names for them
UNBOUNDED = 2**31 - 1  # frames
NOTHING = -1  # as an id


@dataclass(frozen=True)
class Prompt:
    """Host data. A position has an id for each of the network's streams: its outputs, then its feed.

    A `Flattened` network has one stream. The prefill reads all positions but the last, the first step's input.
    """

    ids: list[np.ndarray]  # int64 [positions, streams] for each branch; none is longer than the first
    feed: np.ndarray | None = None  # [steps, feed streams], from the second step on: text, then its end mark
    vectors: Mapping[int, np.ndarray] = field(default_factory=dict)  # added to the prefill's input, by position
    codec_context: np.ndarray | None = None  # codes that the codec goes on from
    rope_offset: int = 0  # of the steps, from their place in the cache
    penalized: np.ndarray | None = None  # ids that the repetition penalty counts as drawn
    shared: int = 0  # leading positions that other prompts are likely to have too, such as a voice's
    extra: Any = None  # for the network's `start`

    @property
    def positions(self) -> int:
        return len(self.ids[0])

    @property
    def prefill_tokens(self) -> int:
        return sum(map(len, self.ids)) - len(self.ids)

    @property
    def fed_steps(self) -> int:
        return 0 if self.feed is None else len(self.feed)


@dataclass(frozen=True)
class Update:
    """A change to a running sequence. A part that is None stays as it was."""

    sampling: Sampling | None = None
    guidance: Guidance | None = None
    extra: Any = None  # for the network's `update`


@dataclass(frozen=True)
class Limit:
    frames: int = UNBOUNDED
    reason: FinishReason = "max_frames"  # what reaching it means
    warning: str | None = None  # said then, unless the user chose it


class Hooks:
    """A model's part in one sequence, on the host. The engine's thread calls those that a subclass has.

    A hook for each step costs Python for each row of each frame, which a wide batch can't afford.
    """

    watched_output: int | None = None  # if set, `after_step` is only for the first step, and those that change this one
    halts_loops = False  # once its first codebook has long been one short cycle

    def on_start(self, sequence: "Sequence", engine: "Engine") -> None:
        """It has a slot, and is about to be prefilled."""

    def before_step(self, sequence: "Sequence") -> Update | None:
        return None

    def after_step(self, sequence: "Sequence", outputs: np.ndarray) -> None:
        """It may halt the sequence, or lower its limit."""

    def after_chunk(self, sequence: "Sequence", codes: np.ndarray) -> None:
        """These frames have been given to the reader."""


@dataclass(eq=False)
class Sequence:
    """Only the engine's thread writes to it, but for the reader, who takes its chunks, words and changes."""

    prompt: Prompt  # one with a longer feed replaces it while the sequence is `open`
    sampling: Sampling
    seed: int = 0
    min_frames: int = 0
    limit: Limit = field(default_factory=Limit)
    guidance: Guidance = field(default_factory=Guidance)
    pattern: Parallel | Delayed = field(default_factory=Parallel)
    hooks: Hooks = field(default_factory=Hooks)
    open: bool = False  # more may be fed, so it waits at the end of its feed
    is_last: bool = True  # of its request's
    is_paced: bool = True  # waits for a slow reader; a long text's pieces are bounded by their number instead
    run_ahead: int | None = None  # unread frames at which it waits, even while others wait for its slot
    is_first_stage: bool = False  # it only prepares the next one: it draws by other heads, and no reader sees it
    rendering: Rendering | None = None  # in place of the codec, once it halts and until it has given all its frames

    counts: np.ndarray = field(default_factory=lambda: np.zeros(3, np.int64), init=False)  # a view, while it has a slot
    frames_read: int = field(default=0, init=False)
    chunks: deque[Chunk] = field(default_factory=deque, init=False)
    words: deque[tuple[str, int]] = field(default_factory=deque, init=False)  # each with its first frame
    changes: deque[dict[str, Any]] = field(default_factory=deque, init=False)
    halt_reason: FinishReason | None = field(default=None, init=False)  # the model has stopped; sound may yet come
    error: Exception | None = field(default=None, init=False)
    done: bool = field(default=False, init=False)  # no more chunks will come

    @property
    def queued(self) -> int:
        """Steps launched."""
        return int(self.counts[0])

    @property
    def steps(self) -> int:
        """Those whose codes have reached the host."""
        return int(self.counts[1])

    @property
    def frames(self) -> int:
        return int(self.counts[2])

    @property
    def max_steps(self) -> int:
        return self.limit.frames + self.pattern.delay

    def end(self) -> None:
        if self.rendering is not None:
            self.rendering.close()  # so that whoever keeps the sequence keeps no device memory
        self.counts = self.counts.copy()
        self.done = True

    def stop_at(self, frames: int, reason: FinishReason, warning: str | None) -> None:
        """Lower the limit, if `frames` is lower."""
        if frames < self.limit.frames:
            self.limit = Limit(frames, reason, warning)

    def stop_within(self, positions: int, output: str, room: str, remedy: str) -> None:
        """Lower the limit to what fits in `positions`. The words are for the warning."""
        steps = (positions - self.prompt.positions + 1) // self.pattern.passes  # the last draw is never fed back
        if steps < 1:
            raise InputError(f"The prompt leaves no room for a frame in {room} of {positions} positions. {remedy}")
        frames = steps - self.pattern.delay
        warning = f"The {output} was cut after {frames} frames, when {room} of {positions} positions was full. {remedy}"
        self.stop_at(frames, "cache_full", warning)

    def stop_within_cache(self, cache: Cache, output: str) -> None:
        if cache.limit is not None:
            remedy = "Shorten the input, raise cache.capacity, or use cache=windowed."
            self.stop_within(cache.limit, output, "the cache", remedy)

    def warning(self) -> str | None:
        """About how it ended."""
        if self.halt_reason == "loop":
            return f"The model was stuck in a loop, and was stopped after {self.frames} frames. Try another seed."
        if self.halt_reason == "end" and (unread := self.prompt.fed_steps - 1 - self.frames) > 0:
            remedy = "Try another seed, or input.stream_text=false."
            return f"The model ended with {unread} tokens of its text unread. {remedy}"
        return self.limit.warning if self.halt_reason == self.limit.reason else None


def piece_seed(request: Request, index: int) -> int:
    """The first has the request's own. Near seeds share no piece's."""
    return (request.seed + index * INCREMENT) & MAX_SEED


def piece_bounds(request: Request, lengths: Iterable[float]) -> list[tuple[int, int]]:
    """Each one's fewest and most frames. They share `min_frames` by their lengths, and leave each other that room."""
    wanted, ends = request.min_frames or 0, list(accumulate(lengths))
    shares = [end - start for start, end in pairwise([0, *(round(wanted * end / ends[-1]) for end in ends)])]
    if request.max_frames is None:
        return [(share, UNBOUNDED) for share in shares]
    return [(share, max(request.max_frames - wanted + share, 1)) for share in shares]
