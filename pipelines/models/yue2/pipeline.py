"""`pipeline=song`."""

import logging
import os
from collections.abc import Iterator
from functools import partial
from typing import Any, ClassVar, cast

import torch

from ....components.cache.options import Cache, FlashCache
from ....components.codecs.oobleck import Oobleck, YuE2VAE
from ....components.codecs.oobleck_config import SIDES
from ....components.errors import InputError, brief, check_flag
from ....components.graph.placement import Placement
from ....components.graph.policy import GraphPolicy
from ....components.kernels.base import KernelChoice, Kernels
from ....components.runtime.device import DTYPES
from ....components.runtime.streams import CudaStream
from ....components.sampling.samplers import Sampler, TopP
from ....components.text.section_tags import odd_tags
from ...engine.loop import GenerationLoop
from ...engine.sequence import Job
from ...parts import Parts
from ...pipeline import Pipeline, Plan
from ...request import pop_text
from .acoustic_decoder import AcousticDecoder
from .model import DEFAULT_CHECKPOINT, TokenPath, YuE2
from .network import BRANCHES, CacheSize, SongFrames
from .plan import SongPlan
from .request import SAMPLING_KEYS, SongRequest
from .sequences import SongJobs

log = logging.getLogger(__name__)

DEMO_STYLE = "English, folk, acoustic guitar, warm voice, 96 BPM"
DEMO_LYRICS = "[Verse]\nThe ferry leaves at seven\nThe gulls are on the line\n\n[Chorus]\nRow me, row me home"
CONTEXT = 24_576  # the official model's
IDLE_POSITIONS = 8192  # of a low-memory pipeline's cache, until a song says what it needs
MOST_NAMED_TAGS = 5


class Song(Pipeline[SongRequest]):
    """YuE2, one song at a time. With `low_memory`, only the phase that runs has its weights on the device."""

    name = "song"
    input_keys = ("style", "lyrics", "lyrics_file", "abc", "abc_file", "noise")
    grouped_keys: ClassVar = {
        "guidance": ("scale",),
        "score": ("mode", "min_tokens", "max_tokens", *SAMPLING_KEYS),
        "flow": ("steps", "context"),
    }
    channels, codebooks = SIDES, 1
    _memory_remedy = "Set pipeline.low_memory=true, lower max_frames or codec.tile_frames, or use a freer device."

    def __init__(
        self,
        model: YuE2 | str | os.PathLike = DEFAULT_CHECKPOINT,
        *,
        codec: YuE2VAE | None = None,
        graph: GraphPolicy | None = None,
        cache: Cache | None = None,
        kernels: KernelChoice | None = None,
        sampler: Sampler | None = None,
        device: str | torch.device = "auto",
        dtype: str | torch.dtype = "auto",
        rows: int = 1,
        low_memory: bool = False,
    ) -> None:
        cache, sampler = cache or FlashCache(capacity=CONTEXT), sampler or TopP()
        super().__init__(
            graph=graph, cache=cache, kernels=kernels, sampler=sampler, device=device, dtype=dtype, rows=rows
        )
        if rows != 1:
            raise InputError(f"batch.rows is {rows}, and a song's flow takes the whole device. Set it to 1.")
        check_flag("pipeline.low_memory", low_memory)
        self._low_memory, self._codec = low_memory, self._check_kind("codec", codec or YuE2VAE(), YuE2VAE)
        self._model = self._take_model(model, YuE2)
        self._codec_config, self._codec_source = self._codec.open(self._model)
        self.sample_rate = self._codec_config.sample_rate

    def request_from(self, inputs: dict[str, Any], **common: Any) -> SongRequest:
        if "text" in inputs:
            raise InputError("task.prompts_file is for speech and text. For songs, sweep input.lyrics_file.")
        if all(value is None for value in inputs.values()):
            return SongRequest(DEMO_STYLE, DEMO_LYRICS, **common)
        lyrics, options = pop_text(inputs, "lyrics", exact=True)
        abc, options = pop_text(options, "abc", exact=True)
        return SongRequest(options.pop("style", None), lyrics, abc=abc, **options, **common)

    def fit_cache(self, request: SongRequest) -> None:
        self._cache = self._brief(request).room.cache

    def _brief(self, request: SongRequest) -> SongPlan:
        if not isinstance(request, SongRequest):
            raise InputError(f"The request is {brief(request)}. Give a SongRequest, as in SongRequest(style, lyrics).")
        return SongPlan(request, self._model, self._sampler_for(request), self._cache)

    def _plan(self, request: SongRequest) -> Plan:
        decode, warns = self._model.tokenizer.decode, not self._random_weights
        song = SongJobs(self._brief(request), decode, self.rate_of(request), warns)

        def start() -> Iterator[Job | None]:
            for line, nearest in list(odd_tags(request.lyrics).items())[:MOST_NAMED_TAGS]:
                log.warning("The lyrics have %r, which is passed on as it is. Did you mean %s?", line, nearest)
            parts = self._loaded_loop().parts
            return song.jobs(cast(SongFrames, parts.maker), cast(AcousticDecoder, parts.renderer))

        return Plan(start, phases=song.phases)

    def _build(self, kernels: Kernels, dtype: torch.dtype, cuda_stream: CudaStream, placement: Placement) -> Parts:
        model, device, moves = self._model, self.device, self._low_memory
        vae = self._codec_config, self._codec_source, device, DTYPES.get(self._codec.dtype, dtype)
        loaders = partial(model.load_flow, device, dtype), partial(Oobleck.load, *vae)
        studio = AcousticDecoder(*loaders, not moves, self._codec.tile_frames, kernels, cuda_stream)
        placement.keep(studio.resident_bytes)
        placements, resident_gb = [placement], getattr(self._graph, "resident_gb", None)

        def load_tokens() -> TokenPath:
            return model.load_tokens(device, dtype, placements.pop() if placements else Placement(device, resident_gb))

        positions = min(IDLE_POSITIONS, model.config.context) if moves else model.config.context
        room = CacheSize(self._cache.within(positions), 1 if moves else BRANCHES)
        frames = SongFrames(load_tokens, room, moves, model.config.context, kernels, self._graph, cuda_stream)
        return Parts(frames, studio, model.source.fingerprint())

    def _start_loop(self) -> GenerationLoop:
        loop = super()._start_loop()
        if self._low_memory:
            cast(SongFrames, loop.parts.maker).release_steps = loop.steps.release
        return loop
