"""A user's own PyTorch language model under every policy, cache and sampler."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import torch

from ....components.cache.attention import attend_heads
from ....components.cache.kv_cache import CacheShape, KVCache, LayerCache
from ....components.errors import InputError
from ....components.graph.placement import Placement, StreamedLayer, load_layers
from ....components.graph.step import Segment
from ....components.kernels.base import Kernels
from ....components.loading.weights import WeightReader
from ....components.runtime.rows import Batch
from ....components.sampling.noise import Vocabulary
from ....components.validation import Positive, validate
from ...network import Head, Network
from .model import LanguageModel


class TorchLM(LanguageModel):
    """Subclass it: set `checkpoint`, `vocabulary`, `kv_heads` and `head_dim`; write `encode`, `decode` and `build`."""

    kv_heads: int
    head_dim: int

    @abstractmethod
    def build(self) -> torch.nn.Module:
        """A new module on the CPU, with `embed(ids, positions)`, `layers` and `head(hidden)`.

        Each layer is called as `layer(hidden, positions, attend)`, and calls `attend(query, key, value)` once.
        """

    def fingerprint(self) -> str:
        return self.record_name()

    def load(self, reader: WeightReader) -> Network:
        for key, kind in (("vocabulary", Vocabulary), ("kv_heads", Positive), ("head_dim", Positive)):
            validate(f"{type(self).__name__}.{key}", getattr(self, key, None), kind)
        module: Any = self.build().eval().requires_grad_(False)
        if not all(hasattr(module, name) for name in ("embed", "layers", "head")):
            raise InputError(f"{type(self).__name__}.build() must give a module with `embed`, `layers` and `head`.")
        shape = CacheShape(len(module.layers), self.kv_heads, self.head_dim, reader.device, reader.dtype)
        backbone: Any = ModuleLayers(module, shape, _place(module, shape, reader.placement or Placement(reader.device)))
        weights = list(module.head.parameters()) if isinstance(module.head, torch.nn.Module) else []
        head: Any = ModuleHead(self.vocabulary, weights)
        return ModuleNetwork(backbone=backbone, heads=[Head(head, eos=tuple(self.end_ids))], module=module)


@dataclass(frozen=True)
class ModuleHead:
    """What the engine reads of a `Linear`."""

    outputs: int
    weights: list[torch.nn.Parameter]


class ModuleLayers:
    """What the engine calls of a `Decoder`."""

    norm = None

    def __init__(self, module: Any, shape: CacheShape, streamed: list[StreamedLayer | None]) -> None:
        self.cache_shape = shape
        self._layers = module.layers
        self._streamed = streamed
        first = torch.zeros(1, 1, dtype=torch.int64, device=shape.device)
        self._example = module.embed(first, first)
        self._no_rotation = torch.zeros(shape.head_dim, dtype=torch.float32, device=shape.device)

    def new_hidden(self, rows: int, steps: int) -> torch.Tensor:
        return self._example.new_zeros(rows, steps, self._example.shape[2])

    def segments(self, ops: Kernels, hidden: torch.Tensor, cache: KVCache, batch: Batch) -> list[Segment]:
        def run(layer: torch.nn.Module, layer_cache: LayerCache) -> None:
            attend = partial(attend_heads, ops, layer_cache, batch, self._no_rotation)
            hidden.copy_(layer(hidden, batch.positions(hidden.shape[1]), attend))

        return [
            Segment(partial(run, layer, layer_cache), list(layer.parameters()), streamed)
            for layer, layer_cache, streamed in zip(self._layers, cache.layers, self._streamed, strict=True)
        ]


@dataclass(eq=False, kw_only=True)
class ModuleNetwork(Network):
    module: Any

    def embed(self, ops: Kernels, ids: torch.Tensor, batch: Batch) -> torch.Tensor:
        return self.module.embed(ids[:, :, 0], batch.positions(ids.shape[1]))

    def logits(self, ops: Kernels, hidden: torch.Tensor, head: Head) -> torch.Tensor:
        return self.module.head(hidden).float().contiguous()


def _place(module: Any, shape: CacheShape, placement: Placement) -> list[StreamedLayer | None]:
    """Move the module to the device: its parameters in the pipeline's dtype, and its buffers in their own."""

    def dtype_of(tensor: torch.Tensor) -> torch.dtype:
        return shape.dtype if isinstance(tensor, torch.nn.Parameter) and tensor.is_floating_point() else tensor.dtype

    def sizes(tensors: Iterable[torch.Tensor]) -> list[int]:
        return [tensor.numel() * dtype_of(tensor).itemsize for tensor in tensors]

    def move(tensors: Iterable[torch.Tensor], home: StreamedLayer | None) -> None:
        for tensor in tensors:
            if home is None:
                tensor.data = tensor.to(shape.device, dtype_of(tensor))
            else:
                tensor.data = home.allocate(tensor.shape, dtype_of(tensor)).copy_(tensor)

    uses = [id(tensor) for _, tensor in module.named_parameters(remove_duplicate=False)]
    matrices = [[x for x in layer.parameters() if x.dim() > 1 and uses.count(id(x)) == 1] for layer in module.layers]
    streamable = set(map(id, chain(*matrices)))
    others = [tensor for tensor in chain(module.parameters(), module.buffers()) if id(tensor) not in streamable]
    placement.keep(sum(sizes(others)))
    streamed = placement.place([sizes(layer) for layer in matrices])
    move(others, None)
    load_layers(streamed, lambda number, home: move(matrices[number], home))
    return streamed
