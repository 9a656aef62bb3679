"""What a sequence starts from."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

NOTHING = -1
"""A prompt has this id in a stream that a position does not use."""


@dataclass(frozen=True, eq=False)
class CachedPrefix:
    """The keys and values of a prompt's first positions, for a voice that is published in that form."""

    keys_values: np.ndarray
    """The array is float32 `[layers, 2, kv_heads, positions, head_dim]`. Its keys have been through RoPE."""

    @property
    def positions(self) -> int:
        """The prefix covers this many positions."""
        return self.keys_values.shape[3]

    @cached_property
    def digest(self) -> bytes:
        """A hash of its values, by which prompts share its blocks of the cache."""
        return hashlib.sha256(np.ascontiguousarray(self.keys_values).data).digest()


@dataclass(frozen=True)
class Prompt:
    """The ids that a sequence reads before it draws, on the host.

    A position has one id for each of the network's streams, which are its outputs and then its feed. `NOTHING` stands
    in a stream that a position does not use. A `Flattened` network has one stream.
    """

    ids: list[np.ndarray]
    """Each branch of guidance has an int64 `[positions, streams]` here, and none is longer than the first.

    The prefill reads all but the last position, which is the first step's input.
    """

    feed: np.ndarray | None = None
    """The feed is `[steps, feed streams]`, an input for each step from the second on.

    It is usually text that the model reads while it speaks, and then that text's end mark.
    """

    vectors: Mapping[int, np.ndarray] = field(default_factory=dict)
    """These vectors, such as a speaker's embedding, are added to the prefill's input at their positions."""

    codec_context: np.ndarray | None = None
    """The codec goes on from these `[frames, codebooks]`, if the model's `CodecSpec` has `takes_context`."""

    rope_offset: int = 0
    """The steps' RoPE positions are this far from their places in the cache. The network must set `shifts_rope`."""

    penalized: np.ndarray | None = None
    """The repetition penalty counts these ids as drawn already."""

    shared: int = 0
    """Other prompts are likely to begin with this many of the same positions, such as a voice's.

    Those are computed once.
    """

    extra: Any = None
    """This may be anything that the network's `start` needs."""

    latents: np.ndarray | None = None
    """A model of latents gives each position's latent here, as float32 `[positions, values]` with zeros for text.

    `embed` finds them in `batch.latents`. None is all zeros.
    """

    closing_frames: int = 1
    """A model of latents makes this many frames from the step that stops on. With 1, that step's frame is the last."""

    cached: CachedPrefix | None = None
    """This `CachedPrefix` goes into the cache in place of a prefill of as many leading `ids`."""

    @property
    def positions(self) -> int:
        """The longest branch has this many positions."""
        return len(self.ids[0])

    @property
    def prefill_tokens(self) -> int:
        """The prefill reads this many tokens, over all branches."""
        skipped = 1 if self.cached is None else 1 + self.cached.positions
        return sum(map(len, self.ids)) - skipped * len(self.ids)

    @property
    def fed_steps(self) -> int:
        """The steps after the first for which the prompt has a feed."""
        return 0 if self.feed is None else len(self.feed)

    def unread_after(self, frames: int) -> int:
        """Return how many tokens of the fed text a sequence has not read when it has made so many frames."""
        return max(self.fed_steps - 1 - frames, 0)  # the feed's last token only marks its end
