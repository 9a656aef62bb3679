"""A `Network` of a user's own PyTorch layers, for a block that the decoder core lacks."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, Self

import torch

from ...components.cache.attention import attend_heads
from ...components.cache.kv_cache import CacheShape, KVCache, LayerCache
from ...components.errors import InputError
from ...components.graph.placement import Placement, StreamedLayer, load_layers
from ...components.graph.step import Segment
from ...components.kernels.base import Kernels
from ...components.loading.weights import WeightReader
from ...components.runtime.precision import without_tf32_convolutions
from ...components.runtime.rows import Batch
from ...components.validation import Positive, validated
from .network import Head, Network


@dataclass(eq=False, kw_only=True)
class TorchNetwork(Network):
    """A `Network` made of your own PyTorch layers, for a block that `Decoder` lacks. Make one with `load`.

    Attention and the draw are still stepgraph's, so every policy and cache works with it.
    """

    module: Any
    """The module has `layers` and `embed(ids, positions)`, whose `ids` are `[rows, tokens, streams]`.

    With one stream they have no last axis. Each layer is called as `layer(hidden, positions, attend)`, and calls
    `attend(query, key, value)` once.
    """

    has_window = False

    @classmethod
    @validated()
    def load(
        cls,
        module: Any,
        reader: WeightReader,
        heads: Callable[[], Sequence[Head]],
        *,
        kv_heads: Positive,
        head_dim: Positive,
        **fields: Any,
    ) -> Self:
        """Move a module to the device, and return its network. Its layers are streamed if the policy says so.

        `heads` is called once the module is on the device, and returns a `Head` for each draw. `fields` are further
        fields of the `Network`.
        """
        if not all(hasattr(module, name) for name in ("embed", "layers")):
            raise InputError(f"The module is a {type(module).__name__}. Give one with `embed` and `layers`.")
        module.eval().requires_grad_(False)
        if reader.device.type == "meta":  # a rehearsal; the module has its weights already, and can stay where it is
            reader = replace(reader, device=torch.device("cpu"))
        shape = CacheShape(len(module.layers), kv_heads, head_dim, reader.device, reader.dtype)
        streamed = _place(module, shape, reader.placement or Placement(reader.device))
        unknown: Any = None  # the backbone needs an example of the activations, and that the number of streams
        network = cls(backbone=unknown, heads=heads(), module=module, **fields)
        ids = torch.zeros(1, 1, network.streams, dtype=torch.int64, device=reader.device)
        layers: Any = _Layers(module.layers, shape, streamed, module.embed(ids.squeeze(2), ids[:, :, 0]))
        network.backbone = layers
        return network

    def embed(self, ops: Kernels, ids: torch.Tensor, batch: Batch) -> torch.Tensor:
        return self.module.embed(ids.squeeze(2), batch.positions(ids.shape[1]))


class _Layers:
    """What the engine calls of a `Decoder`."""

    norm = None

    def __init__(
        self, layers: Any, shape: CacheShape, streamed: list[StreamedLayer | None], example: torch.Tensor
    ) -> None:
        self.cache_shape = shape
        self._layers = layers
        self._streamed = streamed
        self._example = example  # of its activations
        self._no_rotation = torch.zeros(shape.head_dim, dtype=torch.float32, device=shape.device)

    def new_hidden(self, rows: int, steps: int) -> torch.Tensor:
        return self._example.new_zeros(rows, steps, self._example.shape[2])

    def segments(self, ops: Kernels, hidden: torch.Tensor, cache: KVCache, batch: Batch) -> list[Segment]:
        def run(layer: torch.nn.Module, layer_cache: LayerCache) -> None:
            attend = partial(attend_heads, ops, layer_cache, batch, self._no_rotation)
            with without_tf32_convolutions:
                hidden.copy_(layer(hidden, batch.positions(hidden.shape[1]), attend))

        return [
            Segment(partial(run, layer, layer_cache), list(layer.parameters()), streamed)
            for layer, layer_cache, streamed in zip(self._layers, cache.layers, self._streamed, strict=True)
        ]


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
