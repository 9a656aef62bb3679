"""A piece of a request as the generation loop sees it, and what comes out."""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from ...components.cache.options import Cache
from .phases import Phase

FinishReason = Literal["end", "max_frames", "budget", "loop", "cache_full", "cancelled"]
Timestamps = tuple[tuple[str, float], ...]  # words, and the seconds from the start of the sound at which they begin
Schedule = tuple[dict[str, Any], ...]  # changes, each with the `frame` before which it is made
Rendering = Generator[tuple[np.ndarray, np.ndarray] | None, None, None]  # after a slice of work: any codes and sound
UNBOUNDED = 2**31 - 1  # frames


@dataclass(frozen=True, eq=False)
class Chunk:
    """A part of a stream. A language model's has `text`, no samples, and a rate of 0."""

    audio: np.ndarray  # float32 [samples], or [samples, 2] in stereo, from -1 to 1
    codes: np.ndarray  # int64 [frames, codebooks]
    sample_rate: int
    text: str = ""
    timestamps: Timestamps = ()  # of the words that begin in it, where the model tells
    changes: Schedule = ()  # those that took effect in it, where the model can be steered
    abc_tokens: tuple[int, ...] = ()  # of a song's score, which is the `text` of a first chunk that has no sound


@dataclass(frozen=True, eq=False)
class Generation:
    """The whole output of a request."""

    audio: np.ndarray  # float32 [samples], or [samples, 2] in stereo, from -1 to 1
    codes: np.ndarray  # int64 [frames, codebooks]
    sample_rate: int
    finish_reason: FinishReason
    text: str = ""
    timestamps: Timestamps = ()
    changes: Schedule = ()
    abc_tokens: tuple[int, ...] = ()
    phases: tuple[Phase, ...] = ()

    @classmethod
    def join(cls, chunks: Sequence[Chunk], sample_rate: int, codebooks: int, reason: FinishReason) -> "Generation":
        audio = np.concatenate([chunk.audio for chunk in chunks] or [np.zeros(0, np.float32)])
        codes = np.concatenate([np.zeros((0, codebooks), np.int64), *(chunk.codes for chunk in chunks)])
        timestamps = tuple(word for chunk in chunks for word in chunk.timestamps)
        changes = tuple(change for chunk in chunks for change in chunk.changes)
        text, abc_tokens = "".join(chunk.text for chunk in chunks), sum((chunk.abc_tokens for chunk in chunks), ())
        return cls(audio, codes, sample_rate, reason, text, timestamps, changes, abc_tokens)


@dataclass(eq=False)
class Job:
    """What one row generates, and its progress. Only the loop's thread writes to it, but for reading `chunks`."""

    prompt: Any  # whatever the pipeline's frame maker admits; a longer one replaces it while the job is `open`
    prompt_positions: int
    seed: int
    min_frames: int
    max_frames: int = UNBOUNDED
    limit_reason: FinishReason = "max_frames"  # what reaching `max_frames` means
    limit_warning: str | None = None  # said then, unless the user chose the limit
    context: np.ndarray | None = None  # codes that the renderer goes on from
    text_frames: int = 0  # frames after the first that each read a token of text
    open: bool = False  # more text may come, so the row waits after those frames
    is_last: bool = True  # of its request's pieces
    is_paced: bool = True  # waits for a slow reader; a long text's pieces are bounded by their number instead
    run_ahead: int | None = None  # unread frames at which it waits, even while others wait for its row
    conduct: Callable[["Job"], Any] | None = None  # before each step is launched: a prompt to amend it with, or None
    branches: int = 1  # rows of the decoder: one more for each branch of guidance
    lag: int = 0  # steps less frames, once frames come
    # From what a step reports to the frames that it completes. It may also halt the job, or lower its limit.
    collate: Callable[["Job", np.ndarray], Sequence[np.ndarray]] = lambda job, codes: [codes]
    is_prelude: bool = False  # it only prepares the next job: it has a step of its own, and no reader sees it
    rendering: Rendering | None = None  # in place of the renderer, once it halts and until no code is `undecoded`

    queued: int = 0  # steps launched
    steps: int = 0  # those whose codes have reached the host
    frames: int = 0
    words: deque[tuple[str, int]] = field(default_factory=deque)  # not yet read, each with its first frame
    frames_read: int = 0
    changes: deque[dict[str, Any]] = field(default_factory=deque)  # not yet read
    undecoded: list[np.ndarray] = field(default_factory=list)
    halt_reason: FinishReason | None = None  # the model has stopped, though sound may be to come
    chunks: deque[Chunk] = field(default_factory=deque)
    error: Exception | None = None
    done: bool = False  # no more chunks will come

    @property
    def lacks_text(self) -> bool:
        return self.open and self.queued > self.text_frames

    @property
    def max_steps(self) -> int:
        return self.max_frames + self.lag

    def end(self) -> None:
        if self.rendering is not None:
            self.rendering.close()  # so that whoever keeps the job keeps no device memory
        self.done = True

    def stop_at(self, frames: int, reason: FinishReason, warning: str | None) -> None:
        """Lower the limit, if `frames` is lower."""
        if frames < self.max_frames:
            self.max_frames, self.limit_reason, self.limit_warning = frames, reason, warning

    def stop_within(self, positions: int, output: str, room: str, remedy: str) -> None:
        """Lower the limit to what fits in `positions`. The words are for the warning."""
        frames = positions - self.prompt_positions + 1 - self.lag  # the last step is never fed back
        warning = f"The {output} was cut after {frames} frames, when {room} of {positions} positions was full. {remedy}"
        self.stop_at(frames, "cache_full", warning)

    def stop_within_cache(self, cache: Cache, output: str) -> None:
        if cache.limit is not None:
            remedy = "Shorten the input, raise cache.capacity, or use cache=windowed."
            self.stop_within(cache.limit, output, "the cache", remedy)

    def warning(self) -> str | None:
        """About how the job ended."""
        if self.halt_reason == "loop":
            return f"The model was stuck in a loop, and was stopped after {self.frames} frames. Try another seed."
        if self.halt_reason == "end" and self.frames < self.text_frames:
            return (
                f"The model ended with {self.text_frames - self.frames} tokens of its text unread. "
                "Try another seed, or input.stream_text=false."
            )
        return self.limit_warning if self.halt_reason == self.limit_reason else None
