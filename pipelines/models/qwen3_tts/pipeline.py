"""`pipeline=talker`."""

import os
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from ....components.audio.recording import Recording
from ....components.cache.options import Cache
from ....components.codecs.qwen3_tts import Qwen3TTSCodec
from ....components.codecs.qwen3_tts_decoder import read_decoder
from ....components.errors import InputError, brief, check_text
from ....components.graph.placement import Placement
from ....components.graph.policy import GraphPolicy
from ....components.kernels.base import KernelChoice, Kernels
from ....components.runtime.streams import CudaStream
from ....components.sampling.samplers import Sampler
from ....components.text.wrapping import unwrap
from ...engine.live_text import LiveText
from ...engine.sequence import Job
from ...parts import Parts
from ...pipeline import Plan
from ...request import check_characters, pop_text, refuse_beside_demo
from ...sound import SoundPipeline
from .cloning import Cloner
from .languages import languages
from .model import DEFAULT_CHECKPOINT, Qwen3TTS
from .network import TalkerFrames
from .prompt import PromptWriter
from .request import REFERENCE_KEYS, Reference, SpeechRequest
from .script import Script
from .variants import check_variant
from .voice import Voice

DEMO_TEXT = "Hello from stepgraph. Each frame is one replay of one graph."
DEMO_VOICE = "A warm, clear voice, speaking at an easy pace."  # for VoiceDesign


class Talker(SoundPipeline[SpeechRequest]):
    """Qwen3-TTS from text to sound. `model` is a `Qwen3TTS`, a hub id or a folder; `rows` pieces can run at once."""

    name = "talker"
    input_keys = (
        *("text", "text_file", "speaker", "language", "instruct", "stream_text", "voice"),
        *(*REFERENCE_KEYS, "ref_text_file"),
    )
    _other_heads, _can_pool = ("depth",), True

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
        self._codec = codec = self._check_kind("codec", codec or Qwen3TTSCodec(), Qwen3TTSCodec)
        self._model = self._take_model(model, Qwen3TTS)
        self._codec_config, self._codec_source = codec.open(self._model)
        self.frame_seconds = 1 / self._codec_config.frames_per_second
        self._backbone = self._model.config.talker
        self.sample_rate, self.codebooks = self._codec_config.sample_rate, self._codec_config.codebooks
        self._cloner = Cloner(self._model, self._codec_config, self._codec_source, self.device)

    @property
    def speakers(self) -> list[str]:
        return sorted(self._model.config.speaker_ids)

    @property
    def languages(self) -> list[str]:
        return languages(self._model.config)

    def prepare_voice(
        self,
        ref_audio: Recording,
        ref_text: str | None = None,
        *,
        xvector_only: bool = False,
        ref_pad_seconds: float = 0.0,
        ref_trim: bool = False,
    ) -> Voice:
        """Encode a reference once, for any number of requests. It needs a Base checkpoint, and loads no talker."""
        self._refuse_if_closed()
        reference = self._cloner.read(Reference(ref_audio, ref_text, xvector_only, ref_pad_seconds, ref_trim))
        return self._explaining(partial(self._cloner.encode, reference))

    def request_from(self, inputs: dict[str, Any], **common: Any) -> SpeechRequest:
        text, options = pop_text(inputs, tidy=unwrap)
        ref_text, options = pop_text(options, "ref_text", unwrap)
        options["ref_text"] = ref_text
        if text is None:
            refuse_beside_demo(options, ("instruct", "ref_audio", "ref_text", "voice"))
            text, options["instruct"] = DEMO_TEXT, DEMO_VOICE if self._model.config.kind == "voice_design" else None
        check_text("input.text", text)
        return SpeechRequest(text, **options, **common)

    def close(self) -> None:
        self._cloner.encoders.release()
        super().close()

    def _clone_on_host(self) -> None:
        """So that preparing a voice takes neither the GPU's time nor its memory."""
        self._cloner.encoders.release()
        self._cloner = Cloner(self._model, self._codec_config, self._codec_source, torch.device("cpu"))

    def _plan(self, request: SpeechRequest) -> Plan:
        if not isinstance(request, SpeechRequest):
            raise InputError(
                f"The request is {brief(request)}. Give a SpeechRequest, as in SpeechRequest('Hello.') "
                "or SpeechRequest(iterator_of_text)."
            )
        model, cloner = self._model, self._cloner
        check_variant(request, model.config)
        check_characters("input.instruct", len(request.instruct or ""), self._cache)
        reference = request.reference and cloner.read(request.reference)
        voice = cloner.dummy_for(reference) if reference else cloner.checked_voice(request)
        script = Script(request, model, self._sampler_for(request), self._cache, self._codec_config.frames_per_second)
        writer = PromptWriter(request, model.config, model.tokenizer, voice)
        script.check(writer)
        live = None if isinstance(request.text, str) else LiveText(request.text)

        def start() -> Iterator[Job | None]:
            ready = (
                PromptWriter(request, model.config, model.tokenizer, cloner.encode(reference)) if reference else writer
            )
            return script.jobs(ready) if live is None else script.live_jobs(ready, live)

        return Plan(start, script.pieces, script.typical_frames, live)

    def _build(self, kernels: Kernels, dtype: torch.dtype, cuda_stream: CudaStream, placement: Placement) -> Parts:
        read, clones = partial(read_decoder, self._codec_config), self._model.config.kind == "base"
        codec = self._build_codec(read, kernels, dtype, placement, takes_context=clones)
        weights = self._model.load(self.device, dtype, placement)
        sizes = self._rows, self._pool_positions
        maker = TalkerFrames(self._model.config, weights, kernels, self._cache, self._graph, cuda_stream, *sizes)
        return Parts(maker, codec, self._model.source.fingerprint())
