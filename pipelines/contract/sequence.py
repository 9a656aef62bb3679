"""A sequence is what one slot generates from one prompt. A request has one for each piece of its text."""

from collections import deque
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from ...components.cache.kv_cache import KVCache
from ...components.cache.options import Cache
from ...components.codecs.output import Output
from ...components.errors import InputError
from ...components.sampling.samplers import SamplingValues
from ...components.sampling.state import Guidance
from .network import Network
from .patterns import Delayed, Parallel
from .prompt import Prompt
from .results import Chunk, FinishReason

Rendering = Generator[tuple[np.ndarray, np.ndarray] | None, None, None]
"""A rendering is a generator that makes a sequence's sound in slices, once all its codes are there.

After each slice of work it yields a pair of codes and sound, or None if it has none yet.
"""

Sampling = Mapping[str, SamplingValues]
"""A sampling maps the name of each kind of head, such as `"main"`, to its `SamplingValues`."""

UNBOUNDED = 2**31 - 1
"""This number of frames stands for no limit."""


@dataclass(frozen=True)
class Update:
    """A change to a running sequence, as `Hooks.before_step` returns it. A field that is None changes nothing."""

    sampling: Sampling | None = None
    """The heads draw by these values from now on."""

    guidance: Guidance | None = None
    """The branches are mixed by this `Guidance` from now on."""

    extra: Any = None
    """This is passed to the network's `update`."""


@dataclass(frozen=True)
class Limit:
    """The most frames that a sequence may make."""

    frames: int = UNBOUNDED
    """The sequence is stopped once it has this many frames."""

    reason: FinishReason = "max_frames"
    """This becomes the finish reason of a sequence that reaches the limit."""

    warning: str | None = None
    """The user gets this warning when the limit is reached. Leave it out for a limit that the user chose."""


class FramedWord(NamedTuple):
    """A word that begins at a known frame of its sequence. A hook adds it to `Sequence.words`."""

    text: str
    """The text is the word itself."""

    frame: int
    """The word begins at this frame of the sequence, from 0."""

    span: tuple[int, int] = (0, 0)
    """The word starts and ends at these characters of the request's text."""


class OwnCache(NamedTuple):
    """The cache that one sequence needs, in a model that keeps only what the running phase uses on the device."""

    cache: Cache
    """This `Cache` gives the kind and the size."""

    branches: int
    """The cache holds this many branches of guidance."""


class Retry(NamedTuple):
    """A sequence that mends one that has ended. It follows that one in the output, unless it `replaces` it."""

    sequence: "Sequence"
    replaces: bool


class LoadedModel(Protocol):
    """What a model that works in phases may ask of the device between its steps. Such a model has one slot.

    `Hooks.on_start` is given it.
    """

    cache: KVCache
    """This is the backbone's `KVCache`."""

    output: Output
    """This is the `Output` that the model's `load_output` made."""

    @property
    def network(self) -> Network:
        """This is the model's `Network`, which is loaded again if it was unloaded."""

    def prefill(self, ids: np.ndarray, start: int) -> None:
        """Read `ids`, `[positions, streams]`, into the cache's first row, which has those before `start` already."""

    def unload(self, keep_cache: bool) -> None:
        """Free the network and its graphs until the next sequence needs them."""


class Hooks:
    """A model's part in one sequence, on the host. Subclass it, and the engine's thread calls the hooks that you write.

    A hook that raises fails its own request, and no other. A hook for each step costs Python for each row of each
    frame, which slows a wide batch.
    """

    watched_output: int | None = None
    """If this is set, `after_step` is called only for the first step, and for those that change this output."""

    halts_loops = False
    """If this is true, the engine stops a sequence whose first codebook has long repeated one short cycle."""

    def on_start(self, sequence: "Sequence", model: LoadedModel) -> None:
        """The engine calls this when the sequence has a slot, just before its prefill."""

    def before_step(self, sequence: "Sequence") -> Update | None:
        """The engine calls this before it queues each step. An `Update` that it returns holds from that step on."""
        return None

    def after_step(self, sequence: "Sequence", outputs: np.ndarray) -> None:
        """The engine calls this when a step's outputs reach the host.

        It may add a `FramedWord` to `sequence.words`, set `sequence.halt_reason`, or lower the limit.
        """

    def after_chunk(self, sequence: "Sequence", codes: np.ndarray) -> None:
        """The engine calls this when these frames, `[frames, codebooks]`, have been decoded."""


@dataclass(eq=False)
class Sequence:
    """What one slot generates from one prompt: how to draw it, and how far that has come.

    A request has one sequence for each piece of its text. A sequence never leaves the engine's side.
    """

    prompt: Prompt
    """The sequence starts from this `Prompt`. While it is `open`, one with a longer feed may replace that."""

    sampling: Sampling
    """The heads draw by these values, as `Setup.sampling_for` returns them."""

    seed: int = 0
    """The sequence's draws and noise come from this seed."""

    min_frames: int = 0
    """The model may not end until this many frames exist."""

    limit: Limit = field(default_factory=Limit)
    """This `Limit` bounds the frames. `stop_at` and `stop_within_cache` lower it."""

    guidance: Guidance = field(default_factory=Guidance)
    """This `Guidance` has a weight for each further branch of the prompt."""

    pattern: Parallel | Delayed = field(default_factory=Parallel)
    """Give the model's `pattern` here, or a `Delayed` with the codes that the prompt has read."""

    hooks: Hooks = field(default_factory=Hooks)
    """These `Hooks` run on the host as the sequence goes on."""

    open: bool = False
    """While this is true, more may be fed, so the sequence waits at the end of its feed."""

    is_last: bool = True
    """This says whether the sequence is the last of its request."""

    span: tuple[int, int] = (0, 0)
    """The sequence's text starts and ends at these characters of the request's text."""

    is_first_stage: bool = False
    """Set this if the sequence only prepares the next one.

    It then draws from the network's `first_stage` heads, and no reader sees it.
    """

    own_cache: OwnCache | None = None
    """This cache is allocated in place of the pipeline's, for a model that takes the whole device."""

    rendering: Rendering | None = None
    """This `Rendering` runs in place of the codec, once the sequence has halted."""

    retry: Callable[["Sequence", bool], Retry | None] | None = None  # is told whether any of its sound has been sent

    kept_chunks: list[Chunk] | None = None
    """If this is a list, the engine adds a copy of each of the sequence's chunks to it."""

    # The model's hooks add to these, and the engine puts each entry into the chunk that has its frame.
    words: deque[FramedWord] = field(default_factory=deque, init=False)
    """Hooks add each `FramedWord` here, and the engine puts it into the chunk that has its frame."""

    changes: deque[dict[str, Any]] = field(default_factory=deque, init=False)
    """Hooks add each change of the controls here, and the engine puts it into the chunk that has its `frame`."""

    # The engine keeps these up to date.
    counts: np.ndarray = field(default_factory=lambda: np.zeros(3, np.int64), init=False)  # a view, while it has a slot
    chunks: deque[Chunk] = field(default_factory=deque, init=False)  # that are decoded, and not yet sent

    halt_reason: FinishReason | None = field(default=None, init=False)
    """The reason is set once the model has stopped, though sound may still come.

    A hook may set it to stop the model.
    """

    fault: str | None = field(default=None, init=False)  # in place of the one that follows from `halt_reason`
    error: Exception | None = field(default=None, init=False)
    done: bool = field(default=False, init=False)  # no more chunks will come

    @property
    def queued(self) -> int:
        """This many steps have been launched."""
        return int(self.counts[0])

    @property
    def steps(self) -> int:
        """The codes of this many steps have reached the host."""
        return int(self.counts[1])

    @property
    def frames(self) -> int:
        """The steps that have reached the host make this many whole frames."""
        return int(self.counts[2])

    @property
    def max_steps(self) -> int:
        """This many steps make the frames of the sequence's limit."""
        return self.limit.frames + self.pattern.delay

    def stop_at(self, frames: int, reason: FinishReason, warning: str | None) -> None:
        """Lower the limit to `frames` if that is lower, with the finish reason and the warning for reaching it."""
        if frames < self.limit.frames:
            self.limit = Limit(frames, reason, warning)

    def stop_within(self, positions: int, output: str, room: str, remedy: str) -> None:
        """Lower the limit to what fits in so many positions, or raise an `InputError` if no frame does.

        The other arguments are words for the warning, such as `"sound"`, `"the model's context"` and `"Shorten it."`.
        """
        steps = (positions - self.prompt.positions + 1) // self.pattern.passes  # the last draw is never fed back
        if steps < 1:
            raise InputError(f"The prompt leaves no room for a frame in {room} of {positions} positions. {remedy}")
        frames = steps - self.pattern.delay
        warning = f"The {output} was cut after {frames} frames, when {room} of {positions} positions was full. {remedy}"
        self.stop_at(frames, "cache_full", warning)

    def stop_within_cache(self, cache: Cache, output: str) -> None:
        """Lower the limit to what fits in the cache, if that can fill.

        `output` is a word for the warning, such as `"sound"`.
        """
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
