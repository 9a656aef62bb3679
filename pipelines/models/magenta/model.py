"""Magenta RealTime 2 as an option of the `model` group."""

import logging
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

import numpy as np

from ....components.codecs.base import CodecSpec, random_weights
from ....components.codecs.spectrostream import SpectroStream, SpectroStreamConfig, codec_sizes_of
from ....components.errors import InputError, StepgraphError, brief
from ....components.loading.adapter import refuse_adapter
from ....components.loading.checkpoint import Checkpoint, RawConfig, is_file_name
from ....components.loading.content_ids import id_of_values
from ....components.loading.weights import FileWeights, FoundShapes, RandomWeights, WeightReader
from ....components.sampling.samplers import SamplingValues
from ....components.validation import between, validated
from ...contract.model import AudioModel, Quantization, Weights
from ...contract.network import Network
from ...contract.plan import UNKNOWN_FRAMES, Plan
from ...contract.prompt import NOTHING, Prompt
from ...contract.sequence import UNBOUNDED, Limit, Sequence
from ...contract.setup import Setup
from .changes import KEYS, NEGATIVES, STYLE_KEYS, TOKEN_SCALES, Change, ChangeChecker
from .config import MagentaConfig, sizes_of
from .controls import ControlScheduler
from .network import BRANCHES, read_network
from .request import MusicRequest
from .schedule import scripted_changes
from .styles import StyleEncoder

log = logging.getLogger(__name__)

WINDOWS = {"mrt2_small": 41, "mrt2_base": 25}  # earlier frames that a frame sees; no file holds them
UNUSED_TENSORS = "params/soundstream/encoder/"
OPENING_KEYS = (*STYLE_KEYS, "notes", "other_notes", "onsets", "drums")
REMOTE_CONTROLS = tuple(key for key in KEYS if key != "prompt_audio")


class MagentaRT2(AudioModel):
    """Google's Magenta RealTime 2, which makes endless music in a `Music` pipeline.

    `size` names a file in the checkpoint's `checkpoints/` folder. `window` is the number of earlier frames that a frame
    sees, which is known for `mrt2_small` and `mrt2_base` and must be given for any other file. The other arguments mean
    what those of `Pretrained` do.
    """

    default_checkpoint = "google/magenta-realtime-2"
    request_type = MusicRequest
    codec_type = SpectroStream
    max_branches = BRANCHES
    is_endless = True
    sampling: Mapping[str, SamplingValues | None] = {"main": SamplingValues(temperature=1.3, top_k=40), "depth": None}
    style_controls = STYLE_KEYS

    @validated("model.")
    def __init__(
        self,
        checkpoint: str | os.PathLike = default_checkpoint,
        *,
        size: str = "mrt2_small",
        window: Annotated[int, between(1, 4096)] | None = None,
        revision: str | None = None,
        weights: Weights = "checkpoint",
        quantize: Quantization = None,
        dummy: Mapping[str, Any] | None = None,
    ) -> None:
        if not is_file_name(size) or (window is None and size not in WINDOWS):
            raise InputError(
                f"model.size is {brief(size)}. Choose one of {', '.join(WINDOWS)}, "
                "or name another file in checkpoints/ and give its model.window."
            )
        self.checkpoint = checkpoint
        self.weights = weights
        self.int8 = quantize == "int8"
        self.ring_positions: int = (window or WINDOWS[size]) + 1
        origin, random, files = Checkpoint("model.checkpoint", checkpoint, revision), weights == "random", []
        refuse_adapter(origin)
        if random and dummy and dummy["checkpoint"] == checkpoint and size in dummy:
            raw = RawConfig({**dummy["shared"], **dummy[size]}, "model.dummy")
        else:
            name = f"checkpoints/{size}.safetensors"
            files = [origin.find(name) / name]
            found = FoundShapes(files[0])
            raw = RawConfig(sizes_of(found) | codec_sizes_of(found), found.origin)
        self.config = config = MagentaConfig(raw)
        self.codebooks = config.codebooks
        self.cache_sizes = 2 * config.temporal.layers, config.temporal.heads, config.temporal.head_dim
        shapes = config.shapes() | SpectroStreamConfig(raw).shapes()
        self.source = RandomWeights(shapes)
        if not random:
            self.source = FileWeights(files, shapes, UNUSED_TENSORS, "its first layers")
        open_codec = random_weights if random else partial(FileWeights, files)
        self.codec = CodecSpec(config.codebooks, config.codes, origin, random, raw=raw, open_weights=open_codec)
        self.styles = StyleEncoder(origin, random)
        self._takes_prompts = True  # from a server's callers

    def content_id(self) -> str:
        return id_of_values(self.source.content_id(), self.styles.content_id())

    def load(self, reader: WeightReader) -> Network:
        return read_network(self.config, self.ring_positions, reader)

    def plan(self, request: MusicRequest, setup: Setup) -> Plan:
        sampling = setup.sampling_for(request)
        check = ChangeChecker(self.styles, [key for key in NEGATIVES if request.is_set(f"guidance_{key}")])
        script = [(0, _opening(request, check)), *scripted_changes(request, check)]
        controls, limit = ControlScheduler(script, check), Limit(request.max_frames or UNBOUNDED)

        def start() -> Iterator[Sequence]:
            check.warn()
            if (last := script[-1][0]) > limit.frames:
                message = "The changes go on to frame %d, and max_frames is %d. Raise it to hear them all."
                log.warning(message, last, limit.frames)
            prompt = Prompt([np.full((1, self.codebooks), NOTHING)] * (1 + len(check.negatives)))
            yield Sequence(prompt, sampling, request.seed, 0, limit, hooks=controls)

        expected = request.max_frames or UNKNOWN_FRAMES
        return Plan(start, expected_frames=expected, frames_ahead=request.frames_ahead, steer=controls.steer)

    def served(self, defaults: MusicRequest) -> MusicRequest:
        """The style becomes tokens, so that no caller's request reads a path."""
        for key in ("midi_file", "schedule", "schedule_file"):
            if defaults.is_set(key):
                raise InputError(f"input.{key} is set, and a server's music is steered by its callers. Leave it out.")
        style = ChangeChecker(self.styles, ())({key: getattr(defaults, key) for key in STYLE_KEYS}, "input.")
        return replace(defaults, prompt=None, prompt_audio=None, blend=None, style_tokens=style["style_tokens"])

    def preload(self, defaults: MusicRequest, setup: Setup) -> MusicRequest:
        try:
            self.styles.load()
        except StepgraphError as error:
            self._takes_prompts = False
            log.warning("The server can't take prompts in words, so callers must give style_tokens. %s", error)
        return defaults

    def warm_up_request(self, defaults: MusicRequest) -> MusicRequest:
        return replace(defaults, guidance_style=0.0, guidance_notes=0.0)

    def check_remote(self, change: Mapping[str, Any]) -> None:
        if unknown := [key for key in change if key not in REMOTE_CONTROLS]:
            raise InputError(f"{brief(unknown[0])} is not a control here. The keys are: {', '.join(REMOTE_CONTROLS)}.")
        parts = change.get("blend")
        if isinstance(parts, list) and any(isinstance(part, Mapping) and "audio" in part for part in parts):
            raise InputError('blend has a recording, which a caller can\'t name. Give {"text": ..., "weight": ...}.')
        if not self._takes_prompts and (change.get("prompt") is not None or parts is not None):
            raise InputError("prompt is set, and this server has no style encoder. Give style_tokens.")

    def for_keyboard(self, request: MusicRequest) -> MusicRequest:
        if request.midi_file is not None:
            raise InputError("task.midi_port is for music with no input.midi_file. Leave one of them out.")
        return replace(request, notes=request.notes or [], onsets=request.onsets is not False)


def _opening(request: MusicRequest, check: ChangeChecker) -> Change:
    controls = {key: getattr(request, key) for key in OPENING_KEYS}
    if request.onsets is None:
        controls["onsets"] = request.midi_file is not None
    scales = {key: getattr(request, f"guidance_{key}") for key in check.negatives}
    guidance = check.guidance(scales | {"tokens": request.guidance_tokens or {}}, "guidance")
    return check(controls, "input.") | {"guidance": guidance | {"tokens": TOKEN_SCALES | guidance["tokens"]}}
