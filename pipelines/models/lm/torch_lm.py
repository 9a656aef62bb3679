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
    """Each attention layer has this many heads of keys and values."""

    head_dim: int
    """Each attention head has this size."""

    @abstractmethod
    def build(self) -> torch.nn.Module:
        """Return a new module on the CPU, with `embed(ids, positions)`, `layers` and `head(hidden)`.

        stepgraph moves it to the device, and streams its layers if asked to. Each layer is called as
        `layer(hidden, positions, attend)`, with `[rows, tokens, width]` and `[rows, tokens]`. It calls
        `attend(query, key, value)` once, as it would `AttentionCache.attend`, and keeps no other state from token to
        token.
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
    """The base class that gives an `LM` any PyTorch decoder with causal attention, under every policy, cache and
    sampler.

    A subclass sets `checkpoint`, `vocabulary`, `kv_heads` and `head_dim`, and writes `encode`, `decode` and `build`. It
    may also set `end_ids` and `max_positions`.
    """

    def _heads(self, head: Any) -> Sequence[Head]:
        weights = list(head.parameters()) if isinstance(head, torch.nn.Module) else []
        return [Head(TorchHead(head, self._size("vocabulary", Vocabulary), weights), eos=tuple(self.end_ids))]


class TorchSpeechLM(_OwnModule, TokenSpeech):
    """The base class of a model like a `SpeechLM`, on a PyTorch module of your own and with its own tokenizer.

    A subclass sets `codec_type`, `code_ranges`, `end_ids`, `checkpoint`, `vocabulary`, `layers`, `kv_heads` and
    `head_dim`, and writes `prompt_ids` and `build`. The module's `head` must be a `torch.nn.Linear`, or a
    `torch.nn.Sequential` that ends in one, so that a draw can read its own rows alone.
    """

    layers: int
    """The module has this many layers."""

    @property
    def cache_sizes(self) -> tuple[int, int, int]:
        """These are `layers`, `kv_heads` and `head_dim`, by which memory is planned before the module is built."""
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
