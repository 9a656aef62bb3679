"""Qwen3-TTS's steps: embedding a prompt, the prefill, and one frame."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F

from ....components.cache.options import Cache
from ....components.cache.storage import PooledKVCache
from ....components.graph.policy import GraphPolicy
from ....components.graph.step import Segment, Stage, Step
from ....components.kernels.base import Kernels
from ....components.kernels.operands import tensors_of
from ....components.kernels.plain import normalize
from ....components.runtime.rows import Batch, RowState
from ....components.runtime.streams import CudaStream, upload
from ....components.sampling.samplers import SamplingValues
from ....components.sampling.state import HeadState, Sample
from ...drawing import draw_segment
from ...parts import FrameMaker
from ...prefill import LONGEST_BUCKET, BucketedPass, prefill_step
from .config import Qwen3TTSConfig
from .model import Qwen3TTSWeights
from .prompt import NO_CODE, Prompt

EMBEDDED_ROWS = 64  # in every pass, so that a row rounds the same however its text was cut


@dataclass(frozen=True)
class Admission:
    prompt: Prompt
    first_sampling: SamplingValues
    depth_sampling: SamplingValues


class TalkerFrames(FrameMaker):
    """At position `p` the talker reads `feed[slot, p]` plus the embedding of the last frame, if there is one.

    The prefill covers all of the prompt but its last row, so every frame begins with one pass of the talker.
    """

    def __init__(
        self,
        config: Qwen3TTSConfig,
        weights: Qwen3TTSWeights,
        kernels: Kernels,
        cache: Cache,
        policy: GraphPolicy,
        cuda_stream: CudaStream,
        slots: int,
        pool_positions: int | None = None,
    ) -> None:
        self._config, self._weights, self._kernels = config, weights, kernels
        device = cuda_stream.device
        self.rows = RowState(slots, config.codebooks, device)
        shape = weights.talker.cache_shape
        if pool_positions is None:
            self.cache = cache.allocate(shape, slots, prompt_pass=LONGEST_BUCKET)
        else:
            self.cache = PooledKVCache(shape, slots, cache.capacity, pool_positions, cache.split_keys)
        self._depth_cache = weights.predictor.new_cache(slots, config.codebooks)  # scratch: each frame starts it anew
        self._first_head = HeadState(slots, device, penalized_vocabulary=config.vocabulary)
        self._depth_head = HeadState(slots, device)
        self._end_ids = torch.full((1,), config.control_ids["eos_token"], device=device)

        feed_rows = cache.capacity + LONGEST_BUCKET  # a bucket may run past the last real row
        self._ids = torch.zeros(feed_rows, 1 + config.codebooks, dtype=torch.int64, device=device)  # being embedded
        self._voice = torch.zeros(config.talker.width, device=device)
        self._feed = weights.talker.new_hidden(slots, feed_rows)
        self._fed_rows = [0] * slots
        self._last_feed_row = torch.zeros(slots, dtype=torch.int64, device=device)
        self._embed_prompt = BucketedPass(
            self._embedding_step, EMBEDDED_ROWS, policy, cuda_stream, shortest=EMBEDDED_ROWS
        )
        self._prefill = BucketedPass(self._prefill_step, self.cache.capacity, policy, cuda_stream)

    def admit(self, slot: int, prompt: Admission) -> int:
        self._fed_rows[slot] = 0
        self.amend(slot, prompt)
        length, voice = prompt.prompt.length, prompt.prompt.voice
        if voice is not None:
            row, embedding = voice
            upload(self._voice, embedding)
            self._feed[slot, row] += self._voice
        self.cache.clear(slot, length)
        self._prefill(slot, length - 1)
        self._depth_cache.clear(slot)
        self._first_head.start(slot, prompt.first_sampling)
        self._depth_head.start(slot, prompt.depth_sampling)
        return length - 1

    def amend(self, slot: int, prompt: Admission) -> None:
        ids, start = prompt.prompt.ids, self._fed_rows[slot]
        upload(self._ids[start : len(ids)], ids[start:])
        self._embed_prompt(slot, len(ids), start)
        self._fed_rows[slot] = len(ids)
        self._last_feed_row[slot].fill_(len(ids) - 1)

    def release(self) -> None:
        self._embed_prompt.release()
        self._prefill.release()

    def _embedding_step(self, span: Batch, tokens: int) -> Step:
        weights, kernels = self._weights, self._kernels
        offsets = torch.arange(tokens, device=self._ids.device)

        def embed() -> None:
            positions = span.start[:, None] + offsets
            ids = self._ids[positions]
            text_ids, code_ids = ids[:, :, 0], ids[:, :, 1:]
            widen, narrow = weights.text_projection
            inner = kernels.project(F.embedding(text_ids, weights.text_table), widen, activation="silu")
            code_side = F.embedding(code_ids.clamp(min=0) + weights.code_offsets, weights.code_table)
            rows = code_side.masked_fill((code_ids == NO_CODE)[..., None], 0).sum(2)
            self._feed[span.slots[:, None], positions] = kernels.project(inner, narrow, out=rows, accumulate=True)

        return Step("embed prompt", [Stage("embed", [Segment(embed, tensors_of(weights.text_projection))])])

    def _prefill_step(self, span: Batch, tokens: int) -> Step:
        talker = self._weights.talker
        hidden = talker.new_hidden(1, tokens)
        layers = talker.segments(self._kernels, hidden, self.cache, span)
        return prefill_step(span, hidden, lambda positions: self._feed[span.slots[:, None], positions], layers)

    def step(self, span: Batch, branches: int = 1) -> Step:
        weights, config, batch = self._weights, self._config, len(span.slots)
        hidden = weights.talker.new_hidden(batch, 1)
        # The predictor's first two positions, the talker's output and code 0, share one pass.
        opening, depth_hidden = weights.predictor.new_hidden(batch, 2), weights.predictor.new_hidden(batch, 1)

        tables = [*weights.predictor_tables, None]
        first_draw = Sample(self.rows, self._first_head, 0, config.first_codes, self._end_ids, tables[0])
        first_code = draw_segment(
            self._kernels, hidden, weights.talker.norm, weights.head, first_draw, span, opening[:, 1:]
        )
        stages = [
            Stage("embed", [self._input_segment(span, hidden)]),
            Stage("backbone", weights.talker.segments(self._kernels, hidden, self.cache, span)),
            Stage("sample", [self._hand_over_segment(hidden, opening[:, :1]), first_code]),
        ]
        for codebook, head in enumerate(weights.predictor_heads, 1):
            x = opening if codebook == 1 else depth_hidden
            places = span.at(codebook + 1 - x.shape[1], x.shape[1])
            layers = weights.predictor.segments(self._kernels, x, self._depth_cache, places)
            draw = Sample(self.rows, self._depth_head, codebook, config.depth_vocabulary, table=tables[codebook])
            code = draw_segment(self._kernels, x[:, -1:], weights.predictor.norm, head, draw, span, depth_hidden)
            stages.append(Stage(f"depth {codebook}", [*layers, code]))
        return Step("frame", [*stages, Stage("advance", [Segment(self.rows.advance)])])

    def _input_segment(self, span: Batch, hidden: torch.Tensor) -> Segment:
        rows, weights = self.rows, self._weights

        def embed() -> None:
            rows.locate(span)
            text_side = self._feed[span.slots, torch.minimum(span.start, self._last_feed_row[span.slots])]
            last_frame = weights.code_table[rows.codes.T[span.slots] + weights.code_offsets].sum(1)
            torch.where(rows.frames[span.slots, None] > 0, text_side + last_frame, text_side, out=hidden[:, 0])

        return Segment(embed)

    def _hand_over_segment(self, hidden: torch.Tensor, out: torch.Tensor) -> Segment:
        """The talker's output as the predictor's first input."""
        norm, projection = self._weights.talker.norm, self._weights.to_predictor

        def hand_over() -> None:
            if projection is None:
                out.copy_(normalize(hidden, norm))
            else:
                self._kernels.project(hidden, projection, norm=norm, out=out)

        return Segment(hand_over, tensors_of([norm, projection]))
