"""What the pipelines that make sound have in common."""

import math
from collections.abc import Callable
from typing import Any

import torch

from ..components.cache.storage import CacheShape
from ..components.codecs.base import CodecDecoder
from ..components.codecs.decoder import TransformerCodecDecoder
from ..components.codecs.option import CodecOption
from ..components.codecs.streaming import StreamingCodec
from ..components.graph.placement import Placement
from ..components.kernels.base import Kernels
from ..components.kernels.operands import bytes_of
from ..components.layers.config import DecoderConfig
from ..components.loading.weights import Shapes, WeightReader, WeightSource
from ..components.runtime.device import DTYPES, GIGABYTE, choose_dtype
from ..components.runtime.streams import CudaStream
from .pipeline import Pipeline, RequestT

MOST_FITTED_ROWS = {"cuda": 16, "cpu": 4}
STREAMED_SHARE = 0.8  # of the layers' bytes; depth stacks and the slots stay
CACHE_SHARE = 0.25  # of a card's memory, for the rows that a long text is given


class SoundPipeline(Pipeline[RequestT]):
    _model: Any
    _codec: CodecOption
    _codec_source: WeightSource
    _backbone: DecoderConfig
    _most_branches = 1
    _scratch_values = 3_500_000  # that the codec's graphs keep for each frame of a row's chunk, as measured
    _can_pool = False  # its jobs have budgets far below the cache's capacity, so its rows can share their positions
    _pool_positions: int | None = None
    frame_seconds: float

    def fit_rows(self, request: RequestT) -> int:
        """One for each piece, as far as the device suits."""
        self._rows = min(self._plan(request).pieces, MOST_FITTED_ROWS[self.device.type])
        if self._rows > 1 and self.device.type == "cuda":
            room = CACHE_SHARE * torch.cuda.get_device_properties(self.device).total_memory
            self._rows = max(min(self._rows, int(room // self._cache_bytes_per_row())), 1)
        return self._rows

    def _memory_needed(self) -> tuple[int, int]:
        """About how many bytes the weights will take on the device, and each row beside its cache. It loads nothing."""
        dtype, _ = choose_dtype(self._dtype, self.device)
        codec_size = DTYPES.get(self._codec.dtype, dtype).itemsize
        shapes, codec_shapes = self._model.source.shapes, self._codec_shapes()
        layers = sum(
            math.prod(shape)
            for name, shape in shapes.items()
            if len(shape) > 1 and "layers" in name and name not in codec_shapes
        )
        others = sum(math.prod(shape) for name, shape in shapes.items() if name not in codec_shapes) - layers
        layer_bytes = layers * (1 if self._model.int8 else dtype.itemsize)
        weights = layer_bytes + others * dtype.itemsize + codec_size * sum(map(math.prod, codec_shapes.values()))
        if (resident_gb := getattr(self._graph, "resident_gb", None)) is not None:
            weights = min(weights, max(int(resident_gb * GIGABYTE), weights - int(STREAMED_SHARE * layer_bytes)))
        scratch = self._codec.chunk_frames * self._scratch_values * codec_size if self.device.type == "cuda" else 0
        return weights, scratch

    def _codec_shapes(self) -> Shapes:
        return self._codec_source.shapes

    def _cache_bytes_per_row(self) -> int:
        stack, (dtype, _) = self._backbone, choose_dtype(self._dtype, self.device)
        shape = CacheShape(stack.layers, stack.kv_heads, stack.head_dim, torch.device("meta"), dtype)
        return self._cache.allocate(shape, self._most_branches, prompt_pass=1).storage.nbytes

    def _build_codec(
        self,
        read: Callable[[WeightReader], Any],
        kernels: Kernels,
        dtype: torch.dtype,
        placement: Placement,
        takes_context: bool = False,
        kind: Callable[[Any, int, int], CodecDecoder] = TransformerCodecDecoder,
    ) -> StreamingCodec:
        cuda_stream, chunk_frames = CudaStream(self.device), self._codec.chunk_frames
        with cuda_stream.active():
            weights = read(WeightReader(self._codec_source, self.device, DTYPES.get(self._codec.dtype, dtype)))
            decoder = kind(weights, self._rows, chunk_frames)
        placement.keep(bytes_of(weights))
        return StreamingCodec(decoder, kernels, self._graph, cuda_stream, self._rows, chunk_frames, takes_context)
