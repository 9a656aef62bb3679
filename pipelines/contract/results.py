"""What a request gives back. It is all plain data, and nothing here imports torch."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from ...components.audio.samples import joined

FinishReason = Literal["end", "max_frames", "budget", "loop", "cache_full", "text_unread", "cancelled"]
Timestamps = tuple[tuple[str, float], ...]  # words, and the seconds from the start of the sound at which they begin
Schedule = tuple[dict[str, Any], ...]  # changes, each with the `frame` before which it is made

LATENT_TOLERANCE = 1e-3  # of values near 1, whose rounding grows as each frame is fed back


@dataclass(eq=False)
class Phase:
    """The progress of one phase of a request whose sound comes only after all its codes, as a song's does.

    Any thread can read a stream's phases while it runs.
    """

    name: str
    """The name tells the phases apart. A song's are `score`, `semantic`, `flow` and `vae`."""

    unit: str
    """The unit says what `done` and `total` count, such as tokens."""

    total: int
    """The phase will make at most this many units, as far as is known."""

    done: int = 0
    """The phase has made this many units so far."""

    seconds: float = 0.0
    """The phase has taken this many seconds so far."""

    finish_reason: str | None = None
    """The finish reason says why the phase ended, and is None until it has."""

    draws_tokens: bool = field(default=False, repr=False)
    bytes_read: float | None = field(default=None, repr=False)  # in all, where bandwidth bounds the phase
    operations: float | None = field(default=None, repr=False)  # multiplications and additions, where those do
    _began: float = field(default=0.0, repr=False)

    def begin(self) -> None:
        """Start the phase's clock."""
        self._began = time.perf_counter()

    def advance(self, count: int = 1) -> None:
        """Count more units as done, and bring `seconds` up to date."""
        self.done += count
        self.seconds = time.perf_counter() - self._began

    def end(self, reason: str = "end") -> None:
        """Mark the phase as ended for this reason."""
        self.advance(0)
        self.finish_reason = reason


@dataclass(frozen=True, eq=False)
class Chunk:
    """A part of a stream's output.

    A pause in speech is a chunk with silent `audio` and no `codes`. A language model's chunk has `text`, no samples,
    and a sample rate of 0.
    """

    audio: np.ndarray
    """The sound is float32 `[samples]`, or `[samples, 2]` in stereo, from -1 to 1."""

    codes: np.ndarray
    """The codes are int64 `[frames, codebooks]`, or float32 `[frames, values]` from a model of latents."""

    sample_rate: int
    """The sound has this sample rate, in Hz."""

    text: str = ""
    """The text is a language model's output, or a song's score."""

    timestamps: Timestamps = ()
    """A dialogue lists each word that begins in the chunk, with its seconds from the start of the whole sound."""

    changes: Schedule = ()
    """Music lists the changes that took effect in the chunk, as entries of a schedule."""

    abc_tokens: tuple[int, ...] = ()
    """These are the ids of a song's score, which comes in a first chunk that has no sound."""

    word_spans: tuple[tuple[int, int], ...] = field(default=(), repr=False)  # of each timed word, in the source text

    @classmethod
    def join(cls, chunks: Sequence["Chunk"]) -> "Chunk":
        """Join one or more chunks that follow one another into one chunk."""
        return cls(
            audio=joined([np.ascontiguousarray(chunk.audio, np.float32) for chunk in chunks]),
            codes=np.concatenate([chunk.codes for chunk in chunks]),
            sample_rate=chunks[0].sample_rate,
            text="".join(chunk.text for chunk in chunks),
            timestamps=tuple(word for chunk in chunks for word in chunk.timestamps),
            changes=tuple(change for chunk in chunks for change in chunk.changes),
            abc_tokens=tuple(token for chunk in chunks for token in chunk.abc_tokens),
            word_spans=tuple(span for chunk in chunks for span in chunk.word_spans),
        )


@dataclass(frozen=True)
class FinishedPiece:
    """How one piece of a request ended. A request that is not speech has one piece, with no span."""

    seed: int
    frames: int
    finish_reason: FinishReason
    text_start: int = 0  # characters, in the request's text
    text_end: int = 0
    fault: str | None = None  # why its sound may be wrong; it never quotes the text
    prompt_positions: int = 0
    branches: int = 1  # rows of the backbone that it took: one more for each branch of guidance


@dataclass(frozen=True, eq=False)
class Generation:
    """The whole output of a request."""

    audio: np.ndarray
    """The sound is float32 `[samples]`, or `[samples, 2]` in stereo, from -1 to 1."""

    codes: np.ndarray
    """The codes are int64 `[frames, codebooks]`, or float32 `[frames, values]` from a model of latents."""

    sample_rate: int
    """The sound has this sample rate, in Hz. It is 0 for text."""

    finish_reason: FinishReason
    """The finish reason is `"end"` if the model ended by itself.

    Otherwise it is the reason of the first piece that did not.
    """

    text: str = ""
    """The text is a language model's output, or a song's score."""

    timestamps: Timestamps = ()
    """A dialogue lists each word, with the seconds from the start of the sound at which it begins."""

    changes: Schedule = ()
    """Music lists the changes that took effect, as entries of a schedule."""

    abc_tokens: tuple[int, ...] = ()
    """These are the ids of a song's score."""

    phases: tuple[Phase, ...] = ()
    """A song has a `Phase` for each part of its work."""

    pieces: tuple[FinishedPiece, ...] = ()
    """Each piece of the text has an entry with its `seed`, `frames` and `finish_reason`.

    An entry also has `text_start` and `text_end`, in characters, and a `fault` if its sound may be wrong.
    """

    warnings: tuple[str, ...] = ()
    """These are the request's warnings. Except under `as_completed`, they also go to the `stepgraph` logger."""

    @classmethod
    def join(
        cls, chunks: Sequence[Chunk], sample_rate: int, codebooks: int, reason: FinishReason, code_dtype: str = "int64"
    ) -> "Generation":
        """Join all of a request's chunks, of which there may be none."""
        if not chunks:
            return cls(np.zeros(0, np.float32), np.zeros((0, codebooks), code_dtype), sample_rate, reason)
        whole = Chunk.join(chunks) if len(chunks) > 1 else chunks[0]
        return cls(
            whole.audio, whole.codes, sample_rate, reason, whole.text, whole.timestamps, whole.changes, whole.abc_tokens
        )


def unequal_codes(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Return where two runs' codes of one shape differ. Latents differ only by more than float32's rounding."""
    if one.dtype == np.float32:
        return ~np.isclose(one, other, rtol=LATENT_TOLERANCE, atol=LATENT_TOLERANCE)
    return one != other


def overall_reason(reasons: Iterable[FinishReason]) -> FinishReason:
    """Return a request's finish reason, which is that of its first piece that did not simply end."""
    return next((reason for reason in reasons if reason != "end"), "end")
