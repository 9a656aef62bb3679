"""What a sequence starts from."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

NOTHING = -1  # as an id


@dataclass(frozen=True, eq=False)
class CachedPrefix:
    """The keys and values of a prompt's first positions, for a voice that is published in that form."""

    keys_values: np.ndarray  # float32 [layers, 2, kv_heads, positions, head_dim]; the keys have been through RoPE

    @property
    def positions(self) -> int:
        return self.keys_values.shape[3]

    @cached_property
    def digest(self) -> bytes:
        """A hash of its values, by which prompts share its blocks of the cache."""
        return hashlib.sha256(np.ascontiguousarray(self.keys_values).data).digest()


@dataclass(frozen=True)
class Prompt:
    """The ids that a sequence reads before it draws, on the host.

    A position has an id for each of the network's streams: its outputs, then its feed. A `Flattened` network has one
    stream. The prefill reads all positions but the last, which is the first step's input.
    """

    ids: list[np.ndarray]  # int64 [positions, streams] for each branch; none is longer than the first
    feed: np.ndarray | None = None  # [steps, feed streams], from the second step on: text, then its end mark
    vectors: Mapping[int, np.ndarray] = field(default_factory=dict)  # added to the prefill's input, by position
    codec_context: np.ndarray | None = None  # codes that the codec goes on from
    rope_offset: int = 0  # of the steps, from their place in the cache
    penalized: np.ndarray | None = None  # ids that the repetition penalty counts as drawn
    shared: int = 0  # leading positions that other prompts are likely to have too, such as a voice's
    extra: Any = None  # for the network's `start`
    latents: np.ndarray | None = None  # float32 [positions, width], which `embed` finds in `batch.latents`; None is 0
    closing_frames: int = 1  # of a model of latents: how many it makes from the step that draws the stop on
    cached: CachedPrefix | None = None  # goes into the cache in place of a prefill of so many leading `ids`

    @property
    def positions(self) -> int:
        """The length of the longest branch."""
        return len(self.ids[0])

    @property
    def prefill_tokens(self) -> int:
        """The tokens that the prefill reads, over all branches."""
        skipped = 1 if self.cached is None else 1 + self.cached.positions
        return sum(map(len, self.ids)) - skipped * len(self.ids)

    @property
    def fed_steps(self) -> int:
        """The steps after the first for which the prompt has a feed."""
        return 0 if self.feed is None else len(self.feed)

    def unread_after(self, frames: int) -> int:
        """Return how many tokens of the fed text a sequence has not read when it has made so many frames."""
        return max(self.fed_steps - 1 - frames, 0)  # the feed's last token only marks its end
