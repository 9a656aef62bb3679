"""Dia2 as an option of the `model` group."""

import logging
from bisect import bisect_left
from collections import abc
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from ....components.codecs.base import CodecSpec
from ....components.codecs.mimi import PUBLISHED_MIMI, Mimi
from ....components.errors import InputError
from ....components.loading.checkpoint import CONFIG, WEIGHTS, Checkpoint, RawConfig, is_file_name
from ....components.loading.content_ids import id_of_folder, id_of_values
from ....components.loading.tokenizer import JSON_TOKENIZER_FILES
from ....components.loading.weights import FileWeights, Shapes, WeightReader
from ....components.sampling.samplers import SamplingValues
from ....components.text.lexicon import respeller
from ....components.text.sentences import has_words
from ...engine.sequence import Sequence, piece_bounds, piece_seed
from ...model import AudioModel, Plan, Pretrained, Setup
from ...network import Network
from ...request import Generation, refuse_beside_demo
from ...speech.narrator import Span, first_long_enough
from .config import Dia2Config
from .network import read_network
from .opening import CONTEXT_SHARE, opening_clip, voiceless
from .piece import Piece, closing_steps, first_free_step
from .prefix import Clip, ClipEncoder, prefix_of, read_clips
from .request import DialogueRequest
from .script import (
    AnyTokenizer,
    DummyWordTokenizer,
    Entry,
    WordTokenizer,
    parse_script,
    places_in,
    split_script,
    written,
)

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
            self.tokenizer_folder = origin.find(*JSON_TOKENIZER_FILES)
            self.tokenizer = WordTokenizer(self.tokenizer_folder, self.config.text_vocabulary)
        if isinstance(self.source, FileWeights) and (unused := self.source.unused):
            message = "%s has %d tensor(s) with no place in the model, such as %s. They are ignored."
            log.warning(message, self.checkpoint, len(unused), unused[0])
        mimi = Checkpoint("codec.checkpoint", self._assets.get("mimi", PUBLISHED_MIMI))
        self.codec = CodecSpec(self.codebooks, self.config.codes, mimi, random=folder is None, encodes=True)
        self._encode = ClipEncoder()

    def content_id(self) -> str:
        return id_of_values(super().content_id(), id_of_folder(self.tokenizer_folder, JSON_TOKENIZER_FILES))

    def load(self, reader: WeightReader) -> Network:
        return read_network(self.config, reader)

    def demo(self, fields: dict[str, Any]) -> dict[str, Any]:
        if fields.get("text") is not None:
            return fields
        refuse_beside_demo(fields, PREFIX_KEYS)
        return fields | {"text": DEMO_TEXT}

    def preload(self, defaults: DialogueRequest, setup: Setup) -> DialogueRequest:
        clips = self._encode(read_clips(defaults, setup.codec), setup)
        setup.encoders.release()  # callers bring no recordings
        return _with_clips(defaults, clips)

    def plan(self, request: DialogueRequest, setup: Setup) -> Plan:
        config, sampling, rate = self.config, setup.sampling_for(request), setup.codec.frames_per_second
        entries = parse_script(respeller(request.lexicon)(request.text), self.tokenizer, rate)
        clips = read_clips(request, setup.codec)
        prefix_frames, room = sum(clip.frames for clip in clips), self._room(clips)
        setup.cache.check_fits(prefix_frames + 1, max(config.delays) - 1)
        cut_first = request.max_frames is not None and request.max_frames <= room
        scripts = split_script(entries, None, self.tokenizer) if cut_first else self._split([entries], clips)
        lengths = [sum(entry.usual_steps for entry in script) for script in scripts]
        kept = first_free_step(prefix_frames) if request.include_prefix else 0

        def sequences(clips: list[Clip]) -> Iterator[Sequence | None]:
            prefix = prefix_of(clips, self.tokenizer, self.codebooks, rate)
            for index, (script, bounds) in enumerate(zip(scripts, piece_bounds(request, lengths), strict=True)):
                piece = Piece(config, self.tokenizer.bos, prefix, script, request.include_prefix and index == 0)
                piece.codes = [] if index == 0 and len(scripts) > 1 and voiceless(entries, len(clips)) else None
                sequence = piece.sequence(request, sampling, piece_seed(request, index), *bounds)
                sequence.is_last, sequence.is_paced = index == len(scripts) - 1, len(scripts) == 1
                sequence.stop_within_cache(setup.cache, "speech")
                yield sequence
                while piece.codes is not None and not sequence.done:
                    yield None
                if piece.codes:
                    _warn_of_drift(entries, script, clips)
                    spoken = script, piece.word_frames, np.concatenate(piece.codes)[kept:]
                    opening = opening_clip(*spoken, clips, int(CONTEXT_SHARE * room), rate)
                    prefix = prefix_of([*clips, *opening], self.tokenizer, self.codebooks, rate)

        typical_frames = sum(lengths) if len(scripts) > 1 else None
        return Plan(lambda: sequences(self._encode(clips, setup)), len(scripts), typical_frames, kept_frames=kept)

    def spans_of(self, text: str, chapters: abc.Sequence[int], request: DialogueRequest, setup: Setup) -> list[Span]:
        """A piece goes on over paragraphs and breaks, which the model paces itself."""
        rate, spans, taken = setup.codec.frames_per_second, list[Span](), 0
        entries = parse_script(text, self.tokenizer, rate)
        places = places_in(text, entries)
        cuts = sorted({0, *(bisect_left(places, (offset, 0)) for offset in chapters), len(entries)})
        for script in self._split([entries[a:b] for a, b in pairwise(cuts)], read_clips(request, setup.codec)):
            first = next(at for at in range(taken, len(entries)) if entries[at].word == script[0].word)
            taken, changes = first + len(script), {"include_prefix": request.include_prefix and not spans}
            if any(has_words(entry.word) for entry in script):
                spans.append(Span(places[first][0], places[taken - 1][1], written(script, rate), changes))
        return spans

    def opening_of(self, request: DialogueRequest, spans: abc.Sequence[Span]) -> int | None:
        """The first that has all who need a voice."""
        clips = [clip for clip in (request.prefix_audio_1, request.prefix_audio_2) if clip is not None]
        scripts = [parse_script(span.text, self.tokenizer, 1) for span in spans]
        if not any(counts := [len(voiceless(script, len(clips))) for script in scripts]):
            return None
        choices = [index for index, count in enumerate(counts) if count == max(counts)]
        opening = 0 if request.include_prefix else choices[first_long_enough([spans[index] for index in choices])]
        _warn_of_drift(list(chain(*scripts)), scripts[opening], clips)
        return opening

    def cloner(self) -> None:
        return None

    def following(self, opening: DialogueRequest, speech: Generation, setup: Setup) -> DialogueRequest:
        rate, clips = setup.codec.frames_per_second, self._encode(read_clips(opening, setup.codec), setup)
        prefix = prefix_of(clips if opening.include_prefix else [], self.tokenizer, self.codebooks, rate)
        kept, script = first_free_step(len(prefix.codes)), parse_script(opening.text, self.tokenizer, rate)
        frames = [round(seconds * rate) - kept for _, seconds in speech.timestamps[len(prefix.entries) :]]
        clips += opening_clip(script, frames, speech.codes[kept:], clips, int(CONTEXT_SHARE * self._room(clips)), rate)
        return _with_clips(opening, clips)

    def _room(self, clips: abc.Sequence[Clip]) -> int:
        """Steps, for a script."""
        frames = sum(clip.frames for clip in clips)
        if (room := self.config.context - first_free_step(frames) - closing_steps(self.config)) < 1:
            raise InputError(
                f"The voice prefixes take {frames} frames, which leaves the script none of the model's context "
                f"of {self.config.context}. Shorten them."
            )
        return room

    def _split(self, chapters: list[list[Entry]], clips: abc.Sequence[Clip]) -> list[list[Entry]]:
        """If there are several pieces, they leave room for a stretch of the opening one."""
        room, entries = self._room(clips), list(chain(*chapters))
        if voiceless(entries, len(clips)) and (len(chapters) > 1 or sum(each.usual_steps for each in entries) > room):
            room -= int(CONTEXT_SHARE * room)
        return [script for chapter in chapters for script in split_script(chapter, room, self.tokenizer)]


def _with_clips(request: DialogueRequest, clips: abc.Sequence[Any]) -> DialogueRequest:
    first, second, *_ = *clips, None, None
    return replace(request, prefix_audio_1=first, prefix_audio_2=second)


def _warn_of_drift(entries: list[Entry], opening: list[Entry], clips: abc.Sized) -> None:
    if missing := voiceless(entries, len(clips)) - voiceless(opening, len(clips)):
        log.warning(
            "%s has no word in the opening piece, so that voice will change from piece to piece. "
            "To hold it, give a voice prefix (input.prefix_audio_1 and _2).",
            " and ".join(sorted(missing)),
        )
