"""Dia2 as an option of the `model` group."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ....components.codecs.base import CodecSpec
from ....components.codecs.mimi import PUBLISHED_MIMI, Mimi
from ....components.errors import InputError
from ....components.loading.checkpoint import CONFIG, WEIGHTS, Checkpoint, RawConfig, is_file_name
from ....components.loading.tokenizer import JSON_TOKENIZER_FILES
from ....components.loading.weights import FileWeights, Shapes, WeightReader
from ....components.sampling.samplers import SamplingValues
from ...engine.sequence import Sequence, piece_bounds, piece_seed
from ...model import AudioModel, Plan, Pretrained, Setup
from ...network import Network
from ...request import refuse_beside_demo
from .config import Dia2Config
from .network import read_network
from .piece import Piece, closing_steps, first_free_step
from .prefix import ClipEncoder, Prefix, prefix_of, read_clips
from .request import DialogueRequest
from .script import SPEAKER_TAGS, AnyTokenizer, DummyWordTokenizer, WordTokenizer, parse_script, split_script

log = logging.getLogger(__name__)

ASSETS = "dia2_assets.json"
DEMO_TEXT = "[S1] Is this stepgraph? [S2] It is. (laughs) One replay a frame."
PREFIX_KEYS = ("prefix_audio_1", "prefix_words_1", "prefix_audio_2", "prefix_words_2")


class Dia2(Pretrained, AudioModel):
    default_checkpoint = "nari-labs/Dia2-2B"
    unused_tensors = ""  # the original skips any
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
            self.tokenizer = WordTokenizer(origin.find(*JSON_TOKENIZER_FILES), self.config.text_vocabulary)
        if isinstance(self.source, FileWeights) and (unused := self.source.unused):
            message = "%s has %d tensor(s) with no place in the model, such as %s. They are ignored."
            log.warning(message, self.checkpoint, len(unused), unused[0])
        mimi = Checkpoint("codec.checkpoint", self._assets.get("mimi", PUBLISHED_MIMI))
        self.codec = CodecSpec(self.codebooks, self.config.codes, mimi, random=folder is None, encodes=True)
        self._encode = ClipEncoder()

    def load(self, reader: WeightReader) -> Network:
        return read_network(self.config, reader)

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
                piece = Piece(config, self.tokenizer.bos, prefix, script, request.include_prefix and index == 0)
                sequence = piece.sequence(request, sampling, piece_seed(request, index), *bounds)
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
