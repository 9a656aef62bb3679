"""`pipeline=talker`."""

import os
from typing import Any

import torch

from stepgraph.components.cache.options import Cache
from stepgraph.components.codecs.qwen3_tts import Qwen3TTSCodec
from stepgraph.components.codecs.qwen3_tts_decoder import Qwen3TTSCodecDecoder
from stepgraph.components.codecs.streaming import StreamingCodec
from stepgraph.components.errors import InputError, brief, check_part
from stepgraph.components.graph.placement import Placement
from stepgraph.components.graph.policy import GraphPolicy
from stepgraph.components.kernels.base import KernelChoice, Kernels
from stepgraph.components.kernels.operands import bytes_of
from stepgraph.components.loading.weights import WeightReader
from stepgraph.components.models.qwen3_tts import DEFAULT_CHECKPOINT, Qwen3TTS
from stepgraph.components.runtime.device import DTYPES
from stepgraph.components.runtime.lane import Lane
from stepgraph.components.sampling.samplers import Sampler
from stepgraph.pipelines.job import Job
from stepgraph.pipelines.pipeline import Parts, Pipeline
from stepgraph.pipelines.request import check_characters, pop_text
from stepgraph.pipelines.talker.frames import Admission, TalkerFrames
from stepgraph.pipelines.talker.prompt import build_prompt, languages
from stepgraph.pipelines.talker.request import SpeechRequest

DEMO_TEXT = "Hello from stepgraph. Every frame of this voice was made by one replay of one graph."
DEFAULT_MIN_FRAMES = 2  # the original's


class Talker(Pipeline[SpeechRequest]):
    """Qwen3-TTS from text to sound. `model` is a `Qwen3TTS`, a hub id or a folder; `rows` requests can run at once."""

    name = "talker"
    input_keys = ("text", "text_file", "speaker", "language", "instruct", "stream_text")
    _output = "speech"

    def __init__(
        self,
        model: Qwen3TTS | str | os.PathLike = DEFAULT_CHECKPOINT,
        *,
        codec: Qwen3TTSCodec | None = None,
        graph: GraphPolicy | None = None,
        cache: Cache | None = None,
        kernels: KernelChoice | None = None,
        sampler: Sampler | None = None,
        device: str | torch.device = "auto",
        dtype: str | torch.dtype = "auto",
        rows: int = 1,
    ) -> None:
        super().__init__(
            graph=graph, cache=cache, kernels=kernels, sampler=sampler, device=device, dtype=dtype, rows=rows
        )
        check_part("codec", codec, "open", "stepgraph.Qwen3TTSCodec()")
        if not isinstance(model, Qwen3TTS | str | os.PathLike):
            raise InputError(f"model is a {type(model).__name__}, and pipeline=talker needs a Qwen3TTS.")
        self._model = model if isinstance(model, Qwen3TTS) else Qwen3TTS(model)
        self._codec = codec or Qwen3TTSCodec()
        self._codec_layout, self._codec_source = self._codec.open(self._model)
        self._checkpoint, self._random_weights = str(self._model.checkpoint), self._model.weights == "random"
        self.sample_rate, self.codebooks = self._codec_layout.sample_rate, self._codec_layout.codebooks

    @property
    def speakers(self) -> list[str]:
        return sorted(self._model.layout.speaker_ids)

    @property
    def languages(self) -> list[str]:
        return languages(self._model.layout)

    def request_from(self, inputs: dict[str, Any], **common: Any) -> SpeechRequest:
        text, options = pop_text(inputs)
        if text is None and options.get("instruct") is not None:
            raise InputError("input.instruct is set, but there is nothing to say. Give input.text or input.text_file.")
        return SpeechRequest(DEMO_TEXT if text is None else text, **options, **common)

    def _plan(self, request: SpeechRequest) -> Job:
        if not isinstance(request, SpeechRequest):
            raise InputError(f"The request is {brief(request)}. Give a SpeechRequest, as in SpeechRequest('Hello.').")
        model, sampler = self._model, self._sampler_for(request)
        check_characters(len(request.text) + len(request.instruct or ""), self._cache)
        prompt = build_prompt(request, model.layout, model.tokenizer)
        self._cache.check_fits(prompt.length, prompt.positions - prompt.length)
        admission = Admission(
            prompt, sampler.first_values(model.first_sampling), sampler.depth_values(model.depth_sampling)
        )
        return self._job(request, admission, prompt.length, DEFAULT_MIN_FRAMES, model.frame_budget)

    def _build(self, kernels: Kernels, dtype: torch.dtype, lane: Lane, placement: Placement) -> Parts:
        codec_lane, chunk_frames = Lane(self.device), self._codec.chunk_frames
        with codec_lane.active():
            reader = WeightReader(self._codec_source, self.device, DTYPES.get(self._codec.dtype, dtype))
            decoder = Qwen3TTSCodecDecoder(self._codec_layout, reader, self._rows, chunk_frames)
        placement.keep(bytes_of(decoder.weights))
        codec = StreamingCodec(decoder, kernels, self._graph, codec_lane, self._rows, chunk_frames)

        weights = self._model.load(self.device, dtype, placement)
        maker = TalkerFrames(self._model.layout, weights, kernels, self._cache, self._graph, lane, self._rows)
        return Parts(maker, codec, self._model.source.fingerprint())
