"""`pipeline=talker`."""

import os
from typing import Any

import torch

from stepgraph.components.cache.static import StaticCache
from stepgraph.components.codecs.qwen3_tts import Qwen3TTSCodec
from stepgraph.components.codecs.qwen3_tts_decoder import Qwen3TTSCodecDecoder
from stepgraph.components.codecs.streaming import StreamingCodec
from stepgraph.components.errors import InputError, brief, check_text
from stepgraph.components.graph.policy import GraphPolicy
from stepgraph.components.kernels.base import KernelChoice, Kernels
from stepgraph.components.kernels.operands import bytes_of
from stepgraph.components.loading.text_file import read_text_file
from stepgraph.components.loading.weights import WeightReader
from stepgraph.components.models.qwen3_tts import DEFAULT_CHECKPOINT, Qwen3TTS
from stepgraph.components.runtime.device import DTYPES
from stepgraph.components.runtime.lane import Lane
from stepgraph.components.sampling.samplers import Sampler
from stepgraph.pipelines.job import Job
from stepgraph.pipelines.pipeline import Parts, Pipeline, check_part
from stepgraph.pipelines.talker.frames import Admission, TalkerFrames
from stepgraph.pipelines.talker.prompt import Prompt, build_prompt, languages
from stepgraph.pipelines.talker.request import SpeechRequest

DEMO_TEXT = "Hello from stepgraph. Every frame of this voice was made by one replay of one graph."
DEFAULT_MIN_FRAMES = 2  # the original's
RANDOM_WEIGHTS_FRAMES = 50  # random weights have no reason ever to end
MAX_CHARACTERS_PER_POSITION = 32  # far above any real text's; longer input is refused without being tokenized


class Talker(Pipeline[SpeechRequest]):
    """Qwen3-TTS from text to sound. `model` is a `Qwen3TTS`, a hub id or a folder; `rows` requests can run at once."""

    name = "talker"
    input_keys = ("text", "text_file", "speaker", "language", "instruct", "stream_text")

    def __init__(
        self,
        model: Qwen3TTS | str | os.PathLike = DEFAULT_CHECKPOINT,
        *,
        codec: Qwen3TTSCodec | None = None,
        graph: GraphPolicy | None = None,
        cache: StaticCache | None = None,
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
        options = dict(inputs)
        text, text_file = options.pop("text", None), options.pop("text_file", None)
        if text_file is not None:
            if text is not None:
                raise InputError("Both input.text and input.text_file are set. Give one of them.")
            check_text("input.text_file", text_file)
            text = read_text_file("input.text_file", text_file)
        if text is None and options.get("instruct") is not None:
            raise InputError("input.instruct is set, but there is nothing to say. Give input.text or input.text_file.")
        return SpeechRequest(DEMO_TEXT if text is None else text, **options, **common)

    def _plan(self, request: SpeechRequest) -> Job:
        if not isinstance(request, SpeechRequest):
            raise InputError(f"The request is {brief(request)}. Give a SpeechRequest, as in SpeechRequest('Hello.').")
        prompt, model, sampler = self._prompt(request), self._model, request.sampler or self._sampler
        admission = Admission(
            prompt, sampler.first_values(model.first_sampling), sampler.depth_values(model.depth_sampling)
        )
        min_frames = DEFAULT_MIN_FRAMES if request.min_frames is None else int(request.min_frames)
        budget = RANDOM_WEIGHTS_FRAMES if self._random_weights else model.frame_budget
        job = Job(
            admission, request.seed, min_frames, int(request.max_frames or max(budget, min_frames)), prompt.length
        )
        room = self._cache.capacity - prompt.length + 1  # the last frame is never fed back
        if room < job.max_frames:
            job.max_frames, job.limit_reason = room, "cache_full"
            job.limit_warning = (
                f"The speech was cut after {room} frames, when the cache of {self._cache.capacity} positions was full. "
                "Shorten the text, or raise cache.capacity."
            )
        elif request.max_frames is None and not self._random_weights:
            job.limit_warning = (
                f"The speech was cut at the model's budget of {job.max_frames} frames. Raise max_frames."
            )
        return job

    def _prompt(self, request: SpeechRequest) -> Prompt:
        characters, capacity = len(request.text) + len(request.instruct or ""), self._cache.capacity
        if characters > MAX_CHARACTERS_PER_POSITION * max(capacity, StaticCache.capacity):
            raise InputError(
                f"The text has {characters} characters, far more than fit in the cache's {capacity} positions. "
                "Shorten it, or raise cache.capacity."
            )
        prompt = build_prompt(request, self._model.layout, self._model.tokenizer)
        self._cache.check_fits(prompt.positions)
        return prompt

    def _build(self, kernels: Kernels, dtype: torch.dtype, lane: Lane) -> Parts:
        weights = self._model.load(self.device, dtype)
        maker = TalkerFrames(self._model.layout, weights, kernels, self._cache, self._graph, lane, self._rows)

        codec_lane, chunk_frames = Lane(self.device), self._codec.chunk_frames
        with codec_lane.active():
            reader = WeightReader(self._codec_source, self.device, DTYPES.get(self._codec.dtype, dtype))
            decoder = Qwen3TTSCodecDecoder(self._codec_layout, reader, self._rows, chunk_frames)
        codec = StreamingCodec(decoder, kernels, self._graph, codec_lane, self._rows, chunk_frames)
        return Parts(maker, codec, bytes_of([weights, decoder.weights]), maker.cache.bytes_per_position)
