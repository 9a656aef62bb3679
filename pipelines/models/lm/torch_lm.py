"""A user's own PyTorch model, of text or of speech, under every policy, cache and sampler."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F

from ....components.errors import InputError
from ....components.loading.content_ids import id_of_own_module
from ....components.loading.weights import WeightReader
from ....components.sampling.noise import Vocabulary
from ....components.validation import Positive, validate
from ...contract.model import Model
from ...contract.network import Head, Network, TorchHead
from ...contract.patterns import Flattened
from ...contract.torch_network import TorchNetwork
from .model import LanguageModel
from .token_speech import TokenSpeech


class _OwnModule(Model):
    kv_heads: int
    head_dim: int

    @abstractmethod
    def build(self) -> torch.nn.Module:
        """A new module on the CPU, with `embed(ids, positions)`, `layers` and `head(hidden)`.

        Each layer is called as `layer(hidden, positions, attend)`, and calls `attend(query, key, value)` once.
        """

    @abstractmethod
    def _heads(self, head: Any) -> Sequence[Head]: ...

    def fingerprint(self) -> str:
        return self.record_name()

    def content_id(self) -> str:
        return id_of_own_module(self.checkpoint, self.build)

    def load(self, reader: WeightReader) -> Network:
        sizes = {key: self._size(key) for key in ("kv_heads", "head_dim")}
        module: Any = self.build()
        if not all(hasattr(module, name) for name in ("embed", "layers", "head")):
            raise InputError(f"{type(self).__name__}.build() must give a module with `embed`, `layers` and `head`.")
        is_flattened = isinstance(self.pattern, Flattened)
        return TorchNetwork.load(module, reader, lambda: self._heads(module.head), **sizes, is_flattened=is_flattened)

    def _size(self, key: str, kind: Any = Positive) -> int:
        return validate(f"{type(self).__name__}.{key}", getattr(self, key, None), kind)


class TorchLM(_OwnModule, LanguageModel):
    """Subclass it: set `checkpoint`, `vocabulary`, `kv_heads` and `head_dim`; write `encode`, `decode` and `build`."""

    def _heads(self, head: Any) -> Sequence[Head]:
        weights = list(head.parameters()) if isinstance(head, torch.nn.Module) else []
        return [Head(TorchHead(head, self._size("vocabulary", Vocabulary), weights), eos=tuple(self.end_ids))]


class TorchSpeechLM(_OwnModule, TokenSpeech):
    """As `SpeechLM`, from a module that `build` makes. Set `vocabulary`, `layers`, `kv_heads` and `head_dim` too.

    Its `head` is a `Linear`, or a `Sequential` that ends in one, so that a draw can read its own rows alone.
    """

    layers: int

    @property
    def cache_sizes(self) -> tuple[int, int, int]:
        return self._size("layers"), self._size("kv_heads"), self._size("head_dim")

    def _heads(self, head: Any) -> Sequence[Head]:
        *before, last = head if isinstance(head, torch.nn.Sequential) else [head]
        if not isinstance(last, torch.nn.Linear):
            raise InputError(f"The head of {type(self).__name__} ends in a {type(last).__name__}. End it in a Linear.")
        self.check_ids(last.out_features)
        first = torch.nn.Sequential(*before)

        def project(weight: torch.Tensor, bias: torch.Tensor | None) -> TorchHead:
            return TorchHead(lambda hidden: F.linear(first(hidden), weight, bias), len(weight), [weight])

        return self.range_heads(project, last.weight, last.bias)
