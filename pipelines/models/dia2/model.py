"""Dia2 as an option of the `model` group."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ....components.cache.storage import CacheShape
from ....components.codecs.base import CodecSpec
from ....components.codecs.mimi import PUBLISHED_MIMI, Mimi
from ....components.errors import InputError
from ....components.graph.placement import Placement
from ....components.loading.checkpoint import CONFIG, WEIGHTS, Checkpoint, is_file_name
from ....components.loading.config import RawConfig
from ....components.loading.json_tokenizer import JSON_TOKENIZER_FILES
from ....components.loading.weights import FileWeights, Shapes, WeightReader, WeightSource
from ....components.sampling.samplers import SamplingValues
from ....components.sampling.state import Guidance
from ...engine.pieces import piece_bounds, piece_seed
from ...engine.sequence import Limit, Sequence
from ...engine.setup import Setup
from ...model import AudioModel, Plan, Pretrained
from ...network import Network
from ...request import refuse_beside_demo
from .config import Dia2Config
from .network import read_network
from .piece import Piece, closing_steps, first_free_step
from .prefix import ClipEncoder, Prefix, prefix_of, read_clips
from .request import DialogueRequest
from .script import AnyTokenizer, Entry, parse_script, split_script
from .tokenizer import SPEAKER_TAGS, DummyWordTokenizer, WordTokenizer

log = logging.getLogger(__name__)

ASSETS = "dia2_assets.json"
DEMO_TEXT = "[S1] Is this stepgraph? [S2] It is. (laughs) One replay a frame."
PREFIX_KEYS = ("prefix_audio_1", "prefix_words_1", "prefix_audio_2", "prefix_words_2")


class Dia2(Pretrained, AudioModel):
    default_checkpoint = "nari-labs/Dia2-2B"
    request_type = DialogueRequest
    codec_type = Mimi
    max_branches = 2
    times_words = True
    sampling: Mapping[str, SamplingValues | None] = {  # the original's, which no file holds
        "main": SamplingValues(temperature=0.8, top_k=50),
        "depth": None,
        "action": SamplingValues(temperature=0.6, top_k=50),
    }
    _assets = RawConfig({}, ASSETS)

    def configure(self, raw: RawConfig) -> Shapes:
        self.config = Dia2Config(raw)
        self.codebooks = self.config.codebooks
        return self.config.shapes()

    def find_weights(self) -> list[Path]:
        manifest = self.origin.find(CONFIG, optional=[ASSETS]) / ASSETS
        if manifest.is_file():
            self._assets = RawConfig.read(manifest)
        if not is_file_name(name := self._assets.get("weights", WEIGHTS)):
            raise self._assets.fault("weights", "the name of a file beside it")
        return [self.origin.find(name, CONFIG, optional=[ASSETS]) / name]

    def open_weights(self, shapes: Shapes) -> WeightSource:
        source = FileWeights(self.weight_files, shapes, unused="")
        if source.unused:  # the original skips them too
            log.warning(
                "%s has %d tensor(s) with no place in the model, such as %s. They are ignored.",
                *(self.checkpoint, len(source.unused), source.unused[0]),
            )
        return source

    def open_files(self, folder: Path | None) -> None:
        self.tokenizer: AnyTokenizer = DummyWordTokenizer(self.config.text_vocabulary)
        if folder is not None:
            name = self.checkpoint if self.origin.local_folder else self._assets.get("tokenizer", self.checkpoint)
            origin = self.origin if name == self.checkpoint else Checkpoint("model.checkpoint", name)
            self.tokenizer = WordTokenizer(origin.find(*JSON_TOKENIZER_FILES), self.config.text_vocabulary)
        mimi = Checkpoint("codec.checkpoint", self._assets.get("mimi", PUBLISHED_MIMI))
        self.codec = CodecSpec(self.codebooks, self.config.codes, mimi, random=folder is None, encodes=True)
        self._encode = ClipEncoder()

    def cache_shape(self, device: torch.device, dtype: torch.dtype) -> CacheShape:
        return self.config.backbone.cache_shape(device, dtype)

    def load(self, reader: WeightReader, placement: Placement) -> Network:
        return read_network(self.config, reader, placement)

    def demo(self, fields: dict[str, Any]) -> dict[str, Any]:
        if fields.get("text") is not None:
            return fields
        refuse_beside_demo(fields, PREFIX_KEYS)
        return fields | {"text": DEMO_TEXT}

    def preload(self, defaults: DialogueRequest, setup: Setup) -> DialogueRequest:
        clips: list[Any] = [*self._encode(read_clips(defaults, setup.codec), setup), None, None]
        setup.encoders.release()  # callers bring no recordings
        return replace(defaults, prefix_audio_1=clips[0], prefix_audio_2=clips[1])

    def plan(self, request: DialogueRequest, setup: Setup) -> Plan:
        config, sampling, rate = self.config, setup.sampling_for(request), setup.codec.frames_per_second
        entries, clips = parse_script(request.text, self.tokenizer, rate), read_clips(request, setup.codec)
        prefix_frames = sum(clip.frames for clip in clips)
        room = config.context - first_free_step(prefix_frames) - closing_steps(config)
        if room < 1:
            raise InputError(
                f"The voice prefixes take {prefix_frames} frames, which leaves the script none of the model's context "
                f"of {config.context}. Shorten them."
            )
        setup.cache.check_fits(prefix_frames + 1, max(config.delays) - 1)
        cut_first = request.max_frames is not None and request.max_frames <= room
        scripts = split_script(entries, None if cut_first else room, self.tokenizer)
        lengths = [sum(entry.usual_steps for entry in script) for script in scripts]

        def sequences(prefix: Prefix) -> Iterator[Sequence]:
            for index, (script, bounds) in enumerate(zip(scripts, piece_bounds(request, lengths), strict=True)):
                sequence = self._sequence(request, index, prefix, script, sampling, *bounds)
                sequence.is_last, sequence.is_paced = index == len(scripts) - 1, len(scripts) == 1
                sequence.stop_within_cache(setup.cache, "speech")
                yield sequence

        def start() -> Iterator[Sequence]:
            voiceless = {entry.speaker for entry in entries} - set(SPEAKER_TAGS[: len(clips)])
            if len(scripts) > 1 and voiceless:
                log.warning(
                    "The script is too long for the model's context, so it is spoken in %d pieces, and the voice of %s "
                    "will change between them. To hold it, give a voice prefix (input.prefix_audio_1 and _2).",
                    *(len(scripts), " and ".join(sorted(voiceless))),
                )
            return sequences(prefix_of(self._encode(clips, setup), self.tokenizer, self.codebooks, rate))

        kept = first_free_step(prefix_frames) if request.include_prefix else 0
        return Plan(start, len(scripts), sum(lengths) if len(scripts) > 1 else None, kept_frames=kept)

    def _sequence(
        self,
        request: DialogueRequest,
        index: int,
        prefix: Prefix,
        script: list[Entry],
        sampling: Mapping[str, SamplingValues],
        fewest: int,
        most: int,
    ) -> Sequence:
        keeps_prefix = request.include_prefix and index == 0
        piece = Piece(self.config, self.tokenizer.bos, prefix, script, keeps_prefix, request.branches)
        guidance = Guidance([request.guidance_scale - 1], request.guidance_filter_k if request.branches > 1 else 0)
        bounds = fewest + piece.kept_frames, Limit(most + piece.kept_frames)
        sequence = Sequence(piece.prompt, sampling, piece_seed(request, index), *bounds, guidance, piece.pattern, piece)
        frames = self.config.context - piece.first_step - piece.pattern.delay
        warning = (
            f"The speech was cut after {frames} frames, at the end of the model's context. The timestamps show "
            "how far it got: split the script there, or shorten its voice prefixes."
        )
        sequence.stop_at(frames, "budget", warning)
        return sequence
