"""What `pipeline=lm` needs of a model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Protocol

import torch

from ....components.cache.storage import CacheShape, KVCache
from ....components.graph.placement import Placement
from ....components.graph.step import Segment
from ....components.kernels.base import Kernels
from ....components.runtime.rows import Batch
from ....components.sampling.samplers import SamplingValues

USUAL_SAMPLING = SamplingValues(top_k=50)  # as `transformers` samples where a checkpoint says nothing


class Network(Protocol):
    """A language model's weights on a device. Hidden states are `[rows, steps, width]`."""

    @property
    def cache_shape(self) -> CacheShape: ...

    @property
    def head_weights(self) -> Sequence[torch.Tensor]: ...

    def new_hidden(self, rows: int, steps: int) -> torch.Tensor: ...

    def embed(self, ids: torch.Tensor, span: Batch) -> torch.Tensor: ...

    def segments(self, kernels: Kernels, hidden: torch.Tensor, cache: KVCache, span: Batch) -> list[Segment]: ...

    def logits(self, kernels: Kernels, hidden: torch.Tensor) -> torch.Tensor:
        """Float32 `[rows, 1, vocabulary]`."""


class LanguageModel(ABC):
    checkpoint: object = None
    vocabulary: int
    end_ids: Sequence[int] = ()
    weights = "checkpoint"  # or "random"
    sampling = USUAL_SAMPLING
    token_budget = 1024
    max_positions: int | None = None  # where a table of positions ends

    @abstractmethod
    def encode(self, text: str, chat: bool | None) -> Sequence[int]:
        """The prompt's ids. `chat` asks for the text as a user's turn; None leaves that to the model."""

    @abstractmethod
    def decode(self, ids: Sequence[int]) -> str: ...

    @abstractmethod
    def load(self, device: torch.device, dtype: torch.dtype, placement: Placement) -> Network: ...

    def record_name(self) -> str:
        return type(self).__name__ if self.checkpoint is None else str(self.checkpoint)

    def fingerprint(self) -> str:
        """Equal for runs on the same weights."""
        return self.record_name()
