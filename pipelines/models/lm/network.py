"""A language model's steps: the prefill, and one token."""

from dataclasses import dataclass

import numpy as np
import torch

from ....components.cache.options import Cache
from ....components.graph.policy import GraphPolicy
from ....components.graph.step import Segment, Stage, Step
from ....components.kernels.base import Kernels
from ....components.runtime.rows import Batch, RowState
from ....components.runtime.streams import CudaStream, upload
from ....components.sampling.samplers import SamplingValues
from ....components.sampling.state import HeadState, Sample
from ...parts import FrameMaker
from ...prefill import LONGEST_BUCKET, BucketedPass, prefill_step
from .model import LanguageModel, Network


@dataclass(frozen=True)
class Admission:
    ids: np.ndarray  # int64 [tokens]
    sampling: SamplingValues


class TokenFrames(FrameMaker):
    """A frame is one token. The prefill covers all of the prompt but its last."""

    def __init__(
        self,
        model: LanguageModel,
        network: Network,
        kernels: Kernels,
        cache: Cache,
        policy: GraphPolicy,
        cuda_stream: CudaStream,
        slots: int,
    ) -> None:
        self._network, self._kernels, device = network, kernels, cuda_stream.device
        self.rows = RowState(slots, 1, device)
        self.cache = cache.allocate(network.cache_shape, slots, prompt_pass=LONGEST_BUCKET)
        end_ids = torch.tensor(list(model.end_ids), device=device) if len(model.end_ids) else None
        self._draw = Sample(self.rows, HeadState(slots, device, model.vocabulary), 0, model.vocabulary, end_ids)
        self._ids = torch.zeros(cache.capacity + LONGEST_BUCKET, dtype=torch.int64, device=device)  # being admitted
        self._last_prompt_id = torch.zeros(slots, dtype=torch.int64, device=device)
        self._prefill = BucketedPass(self._prefill_step, self.cache.capacity, policy, cuda_stream)

    def admit(self, slot: int, prompt: Admission) -> int:
        ids = prompt.ids
        upload(self._ids[: len(ids)], ids)
        self.cache.clear(slot, len(ids))
        self._prefill(slot, len(ids) - 1)
        self._last_prompt_id[slot].fill_(int(ids[-1]))
        self._draw.head.start(slot, prompt.sampling)
        self._draw.head.count_as_drawn(slot, ids)
        return len(ids) - 1

    def release(self) -> None:
        self._prefill.release()

    def _prefill_step(self, span: Batch, tokens: int) -> Step:
        hidden = self._network.new_hidden(1, tokens)
        layers = self._network.segments(self._kernels, hidden, self.cache, span)
        return prefill_step(span, hidden, lambda positions: self._network.embed(self._ids[positions], span), layers)

    def step(self, span: Batch, branches: int = 1) -> Step:
        network, rows, slots = self._network, self.rows, span.slots
        hidden = network.new_hidden(len(slots), 1)

        def embed() -> None:
            rows.locate(span)
            ids = torch.where(rows.frames > 0, rows.codes[0], self._last_prompt_id)[slots, None]
            hidden.copy_(network.embed(ids, span))

        def sample() -> None:
            self._kernels.sample(network.logits(self._kernels, hidden), self._draw, span)

        stages = [
            Stage("embed", [Segment(embed)]),
            Stage("backbone", network.segments(self._kernels, hidden, self.cache, span)),
            Stage("sample", [Segment(sample, network.head_weights)]),
            Stage("advance", [Segment(rows.advance)]),
        ]
        return Step("token", stages)
