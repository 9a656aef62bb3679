"""`pipeline=talker`."""

import os
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from stepgraph.components.audio.recording import Recording
from stepgraph.components.cache.options import Cache
from stepgraph.components.codecs.qwen3_tts import Qwen3TTSCodec
from stepgraph.components.codecs.qwen3_tts_decoder import read_decoder
from stepgraph.components.errors import InputError, brief, check_text
from stepgraph.components.graph.placement import Placement
from stepgraph.components.graph.policy import GraphPolicy
from stepgraph.components.kernels.base import KernelChoice, Kernels
from stepgraph.components.models.qwen3_tts import DEFAULT_CHECKPOINT, Qwen3TTS
from stepgraph.components.runtime.lane import Lane
from stepgraph.components.sampling.samplers import Sampler
from stepgraph.components.text.wrapping import unwrap
from stepgraph.pipelines.job import Job
from stepgraph.pipelines.live_text import LiveText
from stepgraph.pipelines.parts import Parts
from stepgraph.pipelines.pipeline import Plan
from stepgraph.pipelines.request import check_characters, pop_text, refuse_beside_demo
from stepgraph.pipelines.sound import SoundPipeline
from stepgraph.pipelines.talker.cloning import Cloner
from stepgraph.pipelines.talker.frames import TalkerFrames
from stepgraph.pipelines.talker.languages import languages
from stepgraph.pipelines.talker.prompt import PromptWriter
from stepgraph.pipelines.talker.request import REFERENCE_KEYS, Reference, SpeechRequest
from stepgraph.pipelines.talker.script import Script
from stepgraph.pipelines.talker.variants import check_variant
from stepgraph.pipelines.talker.voice import Voice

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
        self._codec_layout, self._codec_source = codec.open(self._model)
        self.frame_seconds = 1 / self._codec_layout.frames_per_second
        self._backbone = self._model.layout.talker
        self.sample_rate, self.codebooks = self._codec_layout.sample_rate, self._codec_layout.codebooks
        self._cloner = Cloner(self._model, self._codec_layout, self._codec_source, self.device)

    @property
    def speakers(self) -> list[str]:
        return sorted(self._model.layout.speaker_ids)

    @property
    def languages(self) -> list[str]:
        return languages(self._model.layout)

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
            text, options["instruct"] = DEMO_TEXT, DEMO_VOICE if self._model.layout.kind == "voice_design" else None
        check_text("input.text", text)
        return SpeechRequest(text, **options, **common)

    def close(self) -> None:
        self._cloner.encoders.release()
        super().close()

    def _clone_on_host(self) -> None:
        """So that preparing a voice takes neither the GPU's time nor its memory."""
        self._cloner.encoders.release()
        self._cloner = Cloner(self._model, self._codec_layout, self._codec_source, torch.device("cpu"))

    def _plan(self, request: SpeechRequest) -> Plan:
        if not isinstance(request, SpeechRequest):
            raise InputError(
                f"The request is {brief(request)}. Give a SpeechRequest, as in SpeechRequest('Hello.') "
                "or SpeechRequest(iterator_of_text)."
            )
        model, cloner = self._model, self._cloner
        check_variant(request, model.layout)
        check_characters("input.instruct", len(request.instruct or ""), self._cache)
        reference = request.reference and cloner.read(request.reference)
        voice = cloner.stand_in_for(reference) if reference else cloner.checked_voice(request)
        script = Script(request, model, self._sampler_for(request), self._cache, self._codec_layout.frames_per_second)
        writer = PromptWriter(request, model.layout, model.tokenizer, voice)
        script.check(writer)
        live = None if isinstance(request.text, str) else LiveText(request.text)

        def start() -> Iterator[Job | None]:
            ready = (
                PromptWriter(request, model.layout, model.tokenizer, cloner.encode(reference)) if reference else writer
            )
            return script.jobs(ready) if live is None else script.live_jobs(ready, live)

        return Plan(start, script.pieces, script.typical_frames, live)

    def _build(self, kernels: Kernels, dtype: torch.dtype, lane: Lane, placement: Placement) -> Parts:
        read, clones = partial(read_decoder, self._codec_layout), self._model.layout.kind == "base"
        codec = self._build_codec(read, kernels, dtype, placement, takes_context=clones)
        weights = self._model.load(self.device, dtype, placement)
        sizes = self._rows, self._pool_positions
        maker = TalkerFrames(self._model.layout, weights, kernels, self._cache, self._graph, lane, *sizes)
        return Parts(maker, codec, self._model.source.fingerprint())
