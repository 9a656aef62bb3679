"""`pipeline=music`."""

import logging
import os
from collections.abc import Iterator
from functools import partial
from typing import Any, ClassVar

import torch

from ....components.cache.options import Cache
from ....components.codecs.spectrostream import SpectroStream, SpectroStreamDecoder, read_decoder
from ....components.codecs.spectrostream_config import FRAMES_PER_SECOND, SAMPLE_RATE, SIDES
from ....components.errors import InputError, brief
from ....components.graph.placement import Placement
from ....components.graph.policy import GraphPolicy
from ....components.kernels.base import KernelChoice, Kernels
from ....components.loading.weights import Shapes
from ....components.runtime.device import choose_dtype
from ....components.runtime.streams import CudaStream
from ....components.sampling.samplers import Sampler
from ...engine.sequence import UNBOUNDED, Job
from ...parts import Parts
from ...pipeline import Plan
from ...sound import SoundPipeline
from .changes import NEGATIVES, STYLE_KEYS, TOKEN_SCALES, Change, ChangeChecker
from .controls import ControlScheduler
from .model import DEFAULT_CHECKPOINT, SAMPLING, MagentaRT2
from .network import BRANCHES, Admission, MusicFrames
from .request import MusicRequest
from .schedule import scripted_changes
from .styles import StyleEncoder

log = logging.getLogger(__name__)

OPENING_KEYS = (*STYLE_KEYS, "notes", "other_notes", "onsets", "drums")


class Music(SoundPipeline[MusicRequest]):
    """Magenta RealTime 2. `model` is a `MagentaRT2`, a hub id or a folder; `rows` streams can play at once."""

    name = "music"
    input_keys = (*OPENING_KEYS, "midi_file", "schedule", "schedule_file", "frames_ahead")
    grouped_keys: ClassVar = {"guidance": (*NEGATIVES, "tokens")}
    sample_rate, channels, silent_frames, command_frames = SAMPLE_RATE, SIDES, 1, 250
    _other_heads, _scratch_values, frame_seconds = ("depth",), 15_000_000, 1 / FRAMES_PER_SECOND

    def __init__(
        self,
        model: MagentaRT2 | str | os.PathLike = DEFAULT_CHECKPOINT,
        *,
        codec: SpectroStream | None = None,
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
        self._codec = self._check_kind("codec", codec or SpectroStream(), SpectroStream)
        self._model = self._take_model(model, MagentaRT2)
        self._codec_source, self.codebooks = self._model.source, self._model.config.codebooks
        self._styles = StyleEncoder(self._model)

    def request_from(self, inputs: dict[str, Any], **common: Any) -> MusicRequest:
        if "text" in inputs:
            raise InputError("task.prompts_file is for speech and text. For music, sweep input.prompt.")
        return MusicRequest(**inputs, **common)

    def fit_rows(self, request: MusicRequest) -> int:
        return self._rows

    def _opening_style(self, request: MusicRequest) -> list[int] | None:
        """As tokens."""
        style = {key: getattr(request, key) for key in STYLE_KEYS}
        return ChangeChecker(self._styles, ())(style, "input.")["style_tokens"]

    def _codec_shapes(self) -> Shapes:
        return self._model.codec_config.shapes()

    def _cache_bytes_per_row(self) -> int:
        stack, (dtype, _) = self._model.config.temporal, choose_dtype(self._dtype, self.device)
        position = 2 * 2 * stack.layers * stack.heads * stack.head_dim  # keys and values of both attentions
        return BRANCHES * (self._model.window + 1) * position * dtype.itemsize

    def _plan(self, request: MusicRequest) -> Plan:
        if not isinstance(request, MusicRequest):
            raise InputError(f"The request is {brief(request)}. Give a MusicRequest, as in MusicRequest('disco funk').")
        sampler = self._sampler_for(request)
        first = sampler.first_values(SAMPLING)
        sampling = first, sampler.head_values("depth", first)
        check = ChangeChecker(
            self._styles, [key for key in NEGATIVES if getattr(request, f"guidance_{key}") is not None]
        )
        script = [(0, _opening(request, check)), *scripted_changes(request, check)]
        conductor, frames = ControlScheduler(script, check, sampling), int(request.max_frames or UNBOUNDED)

        def start() -> Iterator[Job]:
            check.warn()
            if script[-1][0] > frames:
                log.warning(
                    "The changes go on to frame %d, and max_frames is %d. Raise it to hear them all.",
                    script[-1][0],
                    frames,
                )
            branches = 1 + len(check.negatives)
            job = Job(Admission(*sampling, branches), 0, int(request.seed), 0, frames, branches=branches)
            job.run_ahead, job.conduct = int(request.frames_ahead), conductor.conduct
            return iter([job])

        return Plan(start, steer=conductor.steer)

    def _build(self, kernels: Kernels, dtype: torch.dtype, cuda_stream: CudaStream, placement: Placement) -> Parts:
        read = partial(read_decoder, self._model.codec_config)
        codec = self._build_codec(read, kernels, dtype, placement, kind=SpectroStreamDecoder)
        weights = self._model.load(self.device, dtype, placement)
        maker = MusicFrames(self._model.config, weights, kernels, self._cache, self._graph, cuda_stream, self._rows)
        return Parts(maker, codec, self._model.source.fingerprint())


def _opening(request: MusicRequest, check: ChangeChecker) -> Change:
    controls = {key: getattr(request, key) for key in OPENING_KEYS}
    if request.onsets is None:
        controls["onsets"] = request.midi_file is not None
    scales = {key: getattr(request, f"guidance_{key}") for key in check.negatives}
    guidance = check.guidance(scales | {"tokens": request.guidance_tokens or {}}, "guidance")
    return check(controls, "input.") | {"guidance": guidance | {"tokens": TOKEN_SCALES | guidance["tokens"]}}
