"""YuE2's token path: the prefill, a token of the score, and a code of the song."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F

from ....components.cache.options import Cache
from ....components.graph.policy import GraphPolicy
from ....components.graph.step import Segment, Stage, Step
from ....components.kernels.base import Kernels
from ....components.kernels.operands import Linear, tensors_of
from ....components.runtime.memory import free_unused_memory
from ....components.runtime.rows import Batch, RowState
from ....components.runtime.streams import CudaStream, upload
from ....components.sampling.samplers import SamplingValues
from ....components.sampling.state import GuidanceState, HeadState, Sample
from ...branches import Branches
from ...drawing import draw_segment
from ...engine.phases import Phase
from ...parts import FrameMaker
from ...prefill import LONGEST_BUCKET, BucketedPass, prefill_step
from .config import CODES, MUSIC_END, TEXT_IDS
from .model import TokenPath

BRANCHES = 2  # the main one, and guidance's, whose prompt is shorter
SCORE, SEMANTIC = "score", "semantic"


@dataclass(frozen=True)
class CacheSize:
    """What a song needs of the cache."""

    cache: Cache
    branches: int


@dataclass(frozen=True)
class Admission:
    phase: Phase
    prompts: Sequence[np.ndarray]  # of each branch; they end in the same id
    sampling: SamplingValues
    guidance_scale: float
    room: CacheSize


class SongFrames(FrameMaker):
    """For one song at a time. If it `moves`, each song gets just its own room, and the flow can have the device."""

    def __init__(
        self,
        load: Callable[[], TokenPath],
        room: CacheSize,
        moves: bool,
        context: int,
        kernels: Kernels,
        policy: GraphPolicy,
        cuda_stream: CudaStream,
    ) -> None:
        self._load, self.moves, self._kernels, self._policy, self._cuda_stream = (
            load,
            moves,
            kernels,
            policy,
            cuda_stream,
        )
        device = cuda_stream.device
        self.rows, self._branches = RowState(1, 1, device), Branches(1, BRANCHES, device)
        self._heads = {
            SCORE: HeadState(1, device, TEXT_IDS + 1, context),
            SEMANTIC: HeadState(1, device, CODES + 1, context),
        }
        self._guidance = GuidanceState(1, BRANCHES - 1, device, picks_candidates=False)
        self._ids = torch.zeros(context + LONGEST_BUCKET, dtype=torch.int64, device=device)  # being prefilled
        self._last_prompt_id = torch.zeros(1, dtype=torch.int64, device=device)
        self._lags = torch.zeros(BRANCHES, dtype=torch.int64, device=device)  # positions behind the main branch
        self.release_steps: Callable[[], None] | None = None  # the loop's
        self._weights: TokenPath | None = None
        self._prefill: BucketedPass | None = None
        self._room: CacheSize | None = None
        self._make_room(room)

    def admit(self, slot: int, prompt: Admission) -> int:
        prompt.phase._begin()
        if self.moves and (prompt.room != self._room or self._prefill is None):
            self._make_room(prompt.room)
        main = prompt.prompts[0]
        self._branches.start(slot, len(prompt.prompts), self.cache)  # the cache never wraps, so nothing is pinned
        for branch, ids in enumerate(prompt.prompts):
            self.prefill(ids[:-1], branch=branch)
            self._lags[branch].fill_(len(main) - len(ids))
        self._last_prompt_id.fill_(int(main[-1]))
        self._heads[prompt.phase.name].start(slot, prompt.sampling)
        self._guidance.set(slot, [prompt.guidance_scale - 1])
        return len(main) - 1

    def prefill(self, ids: np.ndarray, start: int = 0, branch: int = 0) -> None:
        """Of the ids from `start` on. It brings the weights back if they had left."""
        self._bring_on()
        assert self._prefill is not None
        upload(self._ids[: len(ids)], ids)
        self._prefill(branch, len(ids), start)

    def bytes_read(self, phase: str, tokens: int, prompts: Sequence[np.ndarray]) -> float:
        """By the steps that drew these tokens: the weights, and each branch's cache at its mean length."""
        weights = self._tokens
        head = weights.score_head if phase == SCORE else weights.code_head
        cached = sum(len(ids) + tokens / 2 for ids in prompts) * self.cache.bytes_per_position
        return tokens * (sum(weight.nbytes for weight in tensors_of([weights.decoder, head])) + cached)

    def take_off(self, keep_cache: bool) -> None:
        """Drop the graphs, then the weights that they address."""
        self._cuda_stream.synchronize()
        if self.release_steps is not None:
            self.release_steps()
        if self._prefill is not None:
            self._prefill.release()
        self._prefill = self._weights = None
        self._cuda_stream.renew_pool()
        if not keep_cache and self._room is not None:
            self._room = None
            del self.cache
        free_unused_memory()

    def release(self) -> None:
        self.take_off(keep_cache=False)
        self.release_steps = None

    def prelude_step(self, span: Batch) -> Step:
        return self._token_step(span, 1, SCORE, self._tokens.score_head, first_id=0, end=TEXT_IDS)

    def step(self, span: Batch, branches: int = 1) -> Step:
        return self._token_step(span, branches, SEMANTIC, self._tokens.code_head, first_id=MUSIC_END, end=0)

    @property
    def _tokens(self) -> TokenPath:
        assert self._weights is not None
        return self._weights

    def _make_room(self, room: CacheSize) -> None:
        weights = self._weights
        self.take_off(keep_cache=False)
        self._weights = weights = weights or self._load()
        self.cache = room.cache.allocate(weights.decoder.cache_shape, room.branches, prompt_pass=LONGEST_BUCKET)
        self._room, self.branch_counts = room, range(1, room.branches + 1)
        self._bring_on()

    def _bring_on(self) -> None:
        if self._prefill is None:
            self._weights = self._weights or self._load()
            self._prefill = BucketedPass(self._prefill_step, self.cache.capacity, self._policy, self._cuda_stream)

    def _prefill_step(self, span: Batch, tokens: int) -> Step:
        weights = self._tokens
        hidden = weights.decoder.new_hidden(1, tokens)
        layers = weights.decoder.segments(self._kernels, hidden, self.cache, span)
        return prefill_step(span, hidden, lambda positions: F.embedding(self._ids[positions], weights.table), layers)

    def _token_step(self, span: Batch, branches: int, phase: str, head: Linear, first_id: int, end: int) -> Step:
        """A draw is a row of `head`: the id less `first_id`, or `end`."""
        weights, rows, wide = self._tokens, self.rows, self._branches.new_span(span, branches)
        hidden, ends = weights.decoder.new_hidden(branches, 1), torch.tensor([end], device=self._ids.device)
        draw = Sample(
            rows, self._heads[phase], 0, head.outputs, ends, guidance=self._guidance if branches > 1 else None
        )

        def embed() -> None:
            rows.locate(span)
            self._branches.locate(span, wide)
            if branches > 1:
                wide.start.sub_(self._lags).clamp_(min=0)  # an idle row may be anywhere
            ids = torch.where((rows.frames > 0) & (rows.halt == 0), rows.codes[0] + first_id, self._last_prompt_id)
            hidden.copy_(F.embedding(ids, weights.table))

        stages = [
            Stage("embed", [Segment(embed)]),
            Stage("backbone", weights.decoder.segments(self._kernels, hidden, self.cache, wide)),
            Stage("sample", [draw_segment(self._kernels, hidden, weights.decoder.norm, head, draw, span, None)]),
            Stage("advance", [Segment(rows.advance)]),
        ]
        return Step(phase, stages)
