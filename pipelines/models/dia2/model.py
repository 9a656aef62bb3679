"""Dia2 as an option of the `model` group."""

import logging
from collections import abc
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ....components.codecs.base import CodecSpec
from ....components.codecs.mimi import PUBLISHED_MIMI, Mimi
from ....components.loading.checkpoint import CONFIG, WEIGHTS, Checkpoint, RawConfig, is_file_name
from ....components.loading.content_ids import id_of_folder, id_of_values
from ....components.loading.tokenizer import JSON_TOKENIZER_FILES
from ....components.loading.weights import FileWeights, Shapes, WeightReader
from ....components.sampling.samplers import SamplingValues
from ...contract.model import Pretrained
from ...contract.network import Network
from ...contract.plan import Plan
from ...contract.results import Generation
from ...contract.setup import Setup
from ...speech.narrator import Narrator, PieceWriter
from ...speech.planner import plan_speech
from .config import Dia2Config
from .network import read_network
from .opening import CONTEXT_SHARE, opening_clip
from .piece import first_free_step
from .prefix import ClipEncoder, prefix_of, read_clips
from .request import DialogueRequest
from .script import (
    AnyTokenizer,
    DummyWordTokenizer,
    WordTokenizer,
    parse_script,
)
from .writer import DialogueWriter, script_room

log = logging.getLogger(__name__)

ASSETS = "dia2_assets.json"


class Dia2(Pretrained, Narrator):
    """Nari Labs' Dia2, which speaks a script for two speakers in a `Dialogue`.

    Its arguments are those of `Pretrained`, and the checkpoint is `nari-labs/Dia2-2B` by default.
    """

    default_checkpoint = "nari-labs/Dia2-2B"
    unused_tensors = ""  # the original skips any
    request_type = DialogueRequest
    codec_type = Mimi
    max_branches = 2
    times_words = True
    demo_text = "[S1] Is this stepgraph? [S2] It is. (laughs) One replay a frame."
    voice_fields = ("prefix_audio_1", "prefix_words_1", "prefix_audio_2", "prefix_words_2")
    sampling: Mapping[str, SamplingValues | None] = {  # the original's, which no file holds
        "main": SamplingValues(temperature=0.8, top_k=50),
        "depth": None,
        "action": SamplingValues(temperature=0.6, top_k=50),
    }
    _assets = RawConfig({}, ASSETS)

    def configure(self, raw: RawConfig) -> Shapes:
        self.config = Dia2Config(raw)
        self.codebooks = self.config.codebooks
        self.cache_sizes = self.config.backbone.cache_sizes
        return self.config.shapes()

    def find_weights(self) -> list[Path]:
        self._assets = RawConfig.read_optional(self.origin.find(CONFIG, optional=[ASSETS]), ASSETS)
        if not is_file_name(name := self._assets.get("weights", WEIGHTS)):
            raise self._assets.fault("weights", "the name of a file beside it")
        return [self.origin.find(name, CONFIG, optional=[ASSETS]) / name]

    def open_files(self, folder: Path | None) -> None:
        self.tokenizer: AnyTokenizer = DummyWordTokenizer(self.config.text_vocabulary)
        if folder is not None:
            name = self.checkpoint if self.origin.local_folder else self._assets.get("tokenizer", self.checkpoint)
            origin = self.origin if name == self.checkpoint else Checkpoint("model.checkpoint", name)
            self.tokenizer_folder = origin.find(*JSON_TOKENIZER_FILES)
            self.tokenizer = WordTokenizer(self.tokenizer_folder, self.config.text_vocabulary)
        if isinstance(self.source, FileWeights) and (unused := self.source.unused):
            message = "%s has tensors with no place in the model (%d in all, such as %s). They are ignored."
            log.warning(message, self.checkpoint, len(unused), unused[0])
        mimi = Checkpoint("codec.checkpoint", self._assets.get("mimi", PUBLISHED_MIMI))
        self.codec = CodecSpec(self.codebooks, self.config.codes, mimi, random=folder is None, encodes=True)
        self._encode = ClipEncoder()

    def content_id(self) -> str:
        return id_of_values(super().content_id(), id_of_folder(self.tokenizer_folder, JSON_TOKENIZER_FILES))

    def load(self, reader: WeightReader) -> Network:
        return read_network(self.config, reader)

    def preload(self, defaults: DialogueRequest, setup: Setup) -> DialogueRequest:
        clips = self._encode(read_clips(defaults, setup.codec), setup)
        setup.encoders.release()  # callers bring no recordings
        return _with_clips(defaults, clips)

    def plan(self, request: DialogueRequest, setup: Setup) -> Plan:
        return plan_speech(self, request, setup)

    def piece_writer(self, request: DialogueRequest, setup: Setup) -> PieceWriter:
        return DialogueWriter(self.config, self.tokenizer, self._encode, request, setup)

    def for_later_piece(self, request: DialogueRequest) -> DialogueRequest:
        return replace(request, include_prefix=False) if request.include_prefix else request

    def following(self, request: DialogueRequest, text: str, speech: Generation, setup: Setup) -> DialogueRequest:
        rate = setup.codec.frames_per_second
        clips = self._encode(read_clips(request, setup.codec), setup)
        included = prefix_of(clips if request.include_prefix else [], self.tokenizer, self.codebooks, rate)
        kept = first_free_step(len(included.codes))
        word_frames = [round(seconds * rate) - kept for _, seconds in speech.timestamps[len(included.entries) :]]
        share = CONTEXT_SHARE / 2 if any(clip.made_up_speakers for clip in clips) else CONTEXT_SHARE
        most = int(share * script_room(self.config, clips))
        script = parse_script(text, self.tokenizer.encode, rate)
        return _with_clips(request, clips + opening_clip(script, word_frames, speech.codes[kept:], clips, most, rate))


def _with_clips(request: DialogueRequest, clips: abc.Sequence[Any]) -> DialogueRequest:
    first, second, *_ = *clips, None, None
    return replace(request, prefix_audio_1=first, prefix_audio_2=second)
