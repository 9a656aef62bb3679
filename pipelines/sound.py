"""What the pipelines that make sound have in common."""

from collections.abc import Callable
from typing import Any

import torch

from stepgraph.components.cache.storage import CacheShape
from stepgraph.components.codecs.base import CodecDecoder
from stepgraph.components.codecs.decoder import TransformerCodecDecoder
from stepgraph.components.codecs.option import CodecOption
from stepgraph.components.codecs.streaming import StreamingCodec
from stepgraph.components.graph.placement import Placement
from stepgraph.components.kernels.base import Kernels
from stepgraph.components.kernels.operands import bytes_of
from stepgraph.components.loading.weights import WeightReader, WeightSource
from stepgraph.components.models.decoder_layout import DecoderLayout
from stepgraph.components.runtime.device import DTYPES, choose_dtype
from stepgraph.components.runtime.lane import Lane
from stepgraph.pipelines.pipeline import Pipeline, RequestT

MOST_FITTED_ROWS = {"cuda": 16, "cpu": 4}
CACHE_SHARE = 0.25  # of a card's memory, for the rows that a long text is given


class SoundPipeline(Pipeline[RequestT]):
    _codec: CodecOption
    _codec_source: WeightSource
    _backbone: DecoderLayout
    _most_branches = 1

    def fit_rows(self, request: RequestT) -> int:
        """One for each piece, as far as the device suits."""
        self._rows = min(self._plan(request).pieces, MOST_FITTED_ROWS[self.device.type])
        if self._rows > 1 and self.device.type == "cuda":
            stack, (dtype, _) = self._backbone, choose_dtype(self._dtype, self.device)
            shape = CacheShape(stack.layers, stack.kv_heads, stack.head_dim, torch.device("meta"), dtype)
            row_bytes = self._cache.allocate(shape, self._most_branches, prompt_pass=1).storage.nbytes
            room = CACHE_SHARE * torch.cuda.get_device_properties(self.device).total_memory
            self._rows = max(min(self._rows, int(room // row_bytes)), 1)
        return self._rows

    def _build_codec(
        self,
        read: Callable[[WeightReader], Any],
        kernels: Kernels,
        dtype: torch.dtype,
        placement: Placement,
        takes_context: bool = False,
        kind: Callable[[Any, int, int], CodecDecoder] = TransformerCodecDecoder,
    ) -> StreamingCodec:
        lane, chunk_frames = Lane(self.device), self._codec.chunk_frames
        with lane.active():
            weights = read(WeightReader(self._codec_source, self.device, DTYPES.get(self._codec.dtype, dtype)))
            decoder = kind(weights, self._rows, chunk_frames)
        placement.keep(bytes_of(weights))
        return StreamingCodec(decoder, kernels, self._graph, lane, self._rows, chunk_frames, takes_context)
