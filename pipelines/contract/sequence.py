"""A sequence is what one slot generates from one prompt. A request has one for each piece of its text."""

from collections import deque
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from ...components.cache.kv_cache import Cache, KVCache
from ...components.codecs.output import Output
from ...components.errors import InputError
from ...components.sampling.samplers import SamplingValues
from ...components.sampling.state import Guidance
from .network import Network
from .patterns import Delayed, Parallel
from .prompt import Prompt
from .results import Chunk, FinishReason

Rendering = Generator[tuple[np.ndarray, np.ndarray] | None, None, None]  # after a slice of work: any codes and sound
Sampling = Mapping[str, SamplingValues]  # by the heads' names for them
UNBOUNDED = 2**31 - 1  # frames


@dataclass(frozen=True)
class Update:
    """A change to a running sequence. A part that is None stays as it was."""

    sampling: Sampling | None = None
    guidance: Guidance | None = None
    extra: Any = None  # for the network's `update`


@dataclass(frozen=True)
class Limit:
    """The most frames that a sequence may make."""

    frames: int = UNBOUNDED
    reason: FinishReason = "max_frames"  # what reaching it means
    warning: str | None = None  # is given then, unless the user chose the limit


class FramedWord(NamedTuple):
    """A word that the model says it begins at a frame of its sequence."""

    text: str
    frame: int
    span: tuple[int, int] = (0, 0)  # in the request's text


class OwnCache(NamedTuple):
    """The cache that a sequence needs, of a model that keeps no more on the device than the running phase uses."""

    cache: Cache
    branches: int


class Retry(NamedTuple):
    """A sequence that mends one that has ended. It follows that one in the output, unless it `replaces` it."""

    sequence: "Sequence"
    replaces: bool


class LoadedModel(Protocol):
    """What a model that works in phases may ask of the device between its steps. Such a model has one slot."""

    cache: KVCache
    output: Output  # as the model's `load_output` made it

    @property
    def network(self) -> Network:
        """The model's network, which is loaded again if it was unloaded."""

    def prefill(self, ids: np.ndarray, start: int) -> None:
        """Read `ids`, `[positions, streams]`, into the cache's first row, which has those before `start` already."""

    def unload(self, keep_cache: bool) -> None:
        """Free the network and its graphs until the next sequence needs them."""


class Hooks:
    """A model's part in one sequence, on the host. The engine's thread calls those that a subclass has.

    A hook that raises fails its own request, and no other. A hook for each step costs Python for each row of each
    frame, which a wide batch can't afford.
    """

    watched_output: int | None = None  # if set, `after_step` is only for the first step, and those that change this one
    halts_loops = False  # the engine halts the sequence once its first codebook has long been one short cycle

    def on_start(self, sequence: "Sequence", model: LoadedModel) -> None:
        """Called when the sequence has a slot, just before its prefill."""

    def before_step(self, sequence: "Sequence") -> Update | None:
        """Called before each step is queued. The update that it returns holds from that step on."""
        return None

    def after_step(self, sequence: "Sequence", outputs: np.ndarray) -> None:
        """Called when a step's outputs reach the host. It may halt the sequence, or lower its limit."""

    def after_chunk(self, sequence: "Sequence", codes: np.ndarray) -> None:
        """Called when these frames, `[frames, codebooks]`, have been decoded."""


@dataclass(eq=False)
class Sequence:
    """One prompt, how to draw from it, and how far that has come. It never leaves the engine's side."""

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
    span: tuple[int, int] = (0, 0)  # of its text, in the request's
    is_first_stage: bool = False  # it only prepares the next one: it draws by other heads, and no reader sees it
    own_cache: OwnCache | None = None  # is allocated for it in place of the pipeline's, by a model with one slot
    rendering: Rendering | None = None  # runs in place of the codec, once the sequence has halted
    retry: Callable[["Sequence", bool], Retry | None] | None = None  # is told whether any of its sound has been sent
    kept_chunks: list[Chunk] | None = None  # a list here gets a copy of its output

    # The model's hooks add to these, and the engine puts each entry into the chunk that has its frame.
    words: deque[FramedWord] = field(default_factory=deque, init=False)
    changes: deque[dict[str, Any]] = field(default_factory=deque, init=False)

    # The engine keeps these up to date.
    counts: np.ndarray = field(default_factory=lambda: np.zeros(3, np.int64), init=False)  # a view, while it has a slot
    chunks: deque[Chunk] = field(default_factory=deque, init=False)  # that are decoded, and not yet sent
    halt_reason: FinishReason | None = field(default=None, init=False)  # the model has stopped; sound may yet come
    fault: str | None = field(default=None, init=False)  # in place of the one that follows from `halt_reason`
    error: Exception | None = field(default=None, init=False)
    done: bool = field(default=False, init=False)  # no more chunks will come

    @property
    def queued(self) -> int:
        """The steps that have been launched."""
        return int(self.counts[0])

    @property
    def steps(self) -> int:
        """The steps whose codes have reached the host."""
        return int(self.counts[1])

    @property
    def frames(self) -> int:
        """The whole frames that those steps make."""
        return int(self.counts[2])

    @property
    def max_steps(self) -> int:
        """The steps that make the frames of its limit."""
        return self.limit.frames + self.pattern.delay

    def stop_at(self, frames: int, reason: FinishReason, warning: str | None) -> None:
        """Lower the limit, if `frames` is lower."""
        if frames < self.limit.frames:
            self.limit = Limit(frames, reason, warning)

    def stop_within(self, positions: int, output: str, room: str, remedy: str) -> None:
        """Lower the limit to what fits in `positions`. The other arguments are words for the warning."""
        steps = (positions - self.prompt.positions + 1) // self.pattern.passes  # the last draw is never fed back
        if steps < 1:
            raise InputError(f"The prompt leaves no room for a frame in {room} of {positions} positions. {remedy}")
        frames = steps - self.pattern.delay
        warning = f"The {output} was cut after {frames} frames, when {room} of {positions} positions was full. {remedy}"
        self.stop_at(frames, "cache_full", warning)

    def stop_within_cache(self, cache: Cache, output: str) -> None:
        """Lower the limit to what fits in the cache, if that can fill."""
        if cache.limit is not None:
            remedy = "Shorten the input, raise cache.capacity, or use cache=windowed."
            self.stop_within(cache.limit, output, "the cache", remedy)

    def ending_fault(self) -> str | None:
        """Return why the sound of a sequence that has halted may be wrong, if there is a reason."""
        if self.fault is not None:
            return self.fault
        if self.halt_reason == "loop":
            return f"The model was stuck in a loop, and was stopped after {self.frames} frames. Try another seed."
        return self.limit.warning if self.halt_reason == self.limit.reason else None
