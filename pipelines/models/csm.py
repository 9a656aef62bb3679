"""Sesame's CSM: a Llama draws each frame's first Mimi code, and a small Llama draws the others."""

import re
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from ...components.codecs.base import CodecSpec, random_weights
from ...components.codecs.mimi import PUBLISHED_MIMI, Mimi
from ...components.errors import InputError, brief, unknown_choice, unused_key
from ...components.kernels.base import Kernels
from ...components.layers.config import HEAD, DecoderConfig
from ...components.layers.embedding import SummedEmbedding
from ...components.loading.checkpoint import GENERATION_CONFIG, Checkpoint, RawConfig
from ...components.loading.tokenizer import JSON_TOKENIZER_FILES, DummyTokenizer, JsonTokenizer
from ...components.loading.weights import FileWeights, Shapes, WeightReader
from ...components.runtime.rows import Batch
from ..contract.model import Pretrained
from ..contract.network import Head, Network
from ..contract.prompt import NOTHING, Prompt
from ..speech.model import SpeechModel
from ..speech.prompted_pieces import Prompter
from ..speech.request import SpeechRequest
from ..speech.voice import Voice

TEXT_TABLE, CODE_TABLE = "embed_text_tokens.weight", "backbone_model.embed_tokens.embed_audio_tokens.weight"
DEPTH_TABLE, DEPTH_HEADS = "depth_decoder.model.embed_tokens.weight", "depth_decoder.codebooks_head.weight"
PROJECTOR, CODEC = "depth_decoder.model.inputs_embeds_projector", "codec_model."
SAMPLING = {"temperature": 0.9, "top_k": 50, "top_p": 1.0}  # Sesame's own, for both heads
# The defaults of `transformers`, which are the published model's sizes.
STACK: dict[str, Any] = {"intermediate_size": 8192, "hidden_act": "silu", "rms_norm_eps": 1e-5, "rope_theta": 500_000}
BACKBONE_DEFAULTS = STACK | {"hidden_size": 2048, "num_hidden_layers": 16, "max_position_embeddings": 2048}
BACKBONE_DEFAULTS |= {"num_attention_heads": 32, "num_key_value_heads": 8, "tie_codebooks_embeddings": True}
BACKBONE_DEFAULTS |= {"num_codebooks": 32, "vocab_size": 2051, "text_vocab_size": 128_256, "codebook_eos_token_id": 0}
DEPTH_DEFAULTS = STACK | {"hidden_size": 1024, "num_hidden_layers": 4, "max_position_embeddings": 33}
DEPTH_DEFAULTS |= {"num_attention_heads": 8, "num_key_value_heads": 2}


@dataclass(eq=False, kw_only=True)
class CSMNetwork(Network):
    """A position is a frame or a text token. Text is only ever in the prompt."""

    embedding: SummedEmbedding
    end_code: int

    feed_streams = 1

    def embed(self, ops: Kernels, ids: torch.Tensor, batch: Batch) -> torch.Tensor:
        return self.embedding(ids, ops)

    def is_finished(self, outputs: torch.Tensor) -> torch.Tensor:
        return (outputs[:-1] == self.end_code).all(0)  # as in `transformers`, whatever the last code is


class CSM(Pretrained, SpeechModel):
    """Sesame's CSM speech model, for a `Talker`. Its arguments are those of `Pretrained`.

    The checkpoint is in the layout of `transformers`, and is `sesame/csm-1b` by default. If it holds no Mimi codec, the
    published one is used.
    """

    default_checkpoint = "sesame/csm-1b"
    files = JSON_TOKENIZER_FILES
    optional_files = (GENERATION_CONFIG,)
    unused_tensors = re.escape(CODEC)
    codec_type = Mimi
    longest_piece, shortest_live_piece = 160, 1  # about ten seconds, which is what Sesame's script allows
    continues_voice = True  # with no context, it makes one up
    speakers = ("0", "1")
    languages = ("auto", "english")
    last_speaker = 99

    def configure(self, raw: RawConfig) -> Shapes:
        raw.expect("model_type", "csm")
        self._raw = raw = raw.with_defaults(**BACKBONE_DEFAULTS)
        depth = raw.section("depth_decoder_config").with_defaults(**DEPTH_DEFAULTS)
        self.backbone = DecoderConfig.from_config(raw, "backbone_model")
        self.depth = DecoderConfig.from_config(depth, "depth_decoder.model")
        self.codebooks = raw.size("num_codebooks", 2)
        self.cache_sizes = self.backbone.cache_sizes
        self._mimi = raw.section("codec_config").with_defaults(model_type="mimi", codebook_size=2048)
        self._codes = self._mimi.size("codebook_size")  # the ids beyond them must never reach the codec
        self._vocabulary = raw.size("vocab_size", self._codes)
        self._end_code = raw.token_id("codebook_eos_token_id", self._codes)
        self.tied_tensors = (CODE_TABLE, DEPTH_TABLE) if raw.get("tie_codebooks_embeddings") else ()
        width, table = self.backbone.width, (self.codebooks * self._vocabulary, self.backbone.width)
        return {
            TEXT_TABLE: (raw.size("text_vocab_size"), width),
            **dict.fromkeys([CODE_TABLE] if self.tied_tensors else [CODE_TABLE, DEPTH_TABLE], table),
            HEAD: (self._vocabulary, width),
            f"{PROJECTOR}.weight": (self.depth.width, width),
            DEPTH_HEADS: (self.codebooks - 1, self.depth.width, self._vocabulary),
            **self.backbone.shapes(),
            **self.depth.shapes(),
        }

    def open_files(self, folder: Path | None) -> None:
        vocabulary, generation = self._raw.size("text_vocab_size"), self.generation
        self.sampling = {
            "main": generation.sampling("", SAMPLING | {"repetition_penalty": 1.0}),
            "depth": generation.sampling("depth_decoder_", SAMPLING),
        }
        self._tokenizer: DummyTokenizer | JsonTokenizer = DummyTokenizer(vocabulary)
        self._text_marks = 0, 1
        if folder is not None:
            tokenizer, marks = JsonTokenizer(folder, vocabulary), {"bos": "<|begin_of_text|>", "eos": "<|end_of_text|>"}
            bos, eos = (tokenizer.id_of(tokenizer.special_token(f"{role}_token", mark)) for role, mark in marks.items())
            self._tokenizer, self._text_marks = tokenizer, (bos, eos)
        mimi = Checkpoint("codec.checkpoint", PUBLISHED_MIMI)
        self.codec = CodecSpec(self.codebooks, self._codes, mimi, random=folder is None, encodes=True)
        if not isinstance(self.source, FileWeights):
            self.codec = replace(self.codec, raw=self._mimi, open_weights=random_weights)
        elif self.source.unused:
            own = partial(FileWeights, self.weight_files, prefix=CODEC)
            self.codec = replace(self.codec, raw=self._mimi, open_weights=own)

    def load(self, reader: WeightReader) -> Network:
        codes, sizes = self._codes, [*[self._codes] * self.codebooks, self._raw.size("text_vocab_size")]
        compact = reader.compact()
        embedding = SummedEmbedding.zeros(
            sizes, self.backbone.width, reader, compact.table_dtype(CODE_TABLE, TEXT_TABLE)
        )
        table = reader.read(CODE_TABLE)
        reader.source.fill(TEXT_TABLE, embedding.parts[-1])
        for part, rows in zip(embedding.parts, table.split(self._vocabulary), strict=False):
            part.copy_(rows[:codes])
        # Projecting the tables once saves a pass over the projection for every code.
        projection, table = replace(reader, int8=False).linear(PROJECTOR), reader.tied(DEPTH_TABLE, table)
        tables = [*(F.linear(rows[:codes], projection.weight) for rows in table.split(self._vocabulary)[:-1]), None]
        del table, rows
        depth = self.depth.load(reader)
        heads = [Head(compact.packed(reader.read(HEAD)[:codes]), next_input=tables[0])] + [
            Head(compact.packed(weight.T[:codes]), "depth", depth=depth, next_input=following)
            for weight, following in zip(reader.read(DEPTH_HEADS), tables[1:], strict=True)
        ]
        backbone = self.backbone.load(reader, [embedding, projection, heads])
        return CSMNetwork(
            backbone=backbone, heads=heads, depth_projection=projection, embedding=embedding, end_code=self._end_code
        )

    def check(self, request: SpeechRequest) -> None:
        if request.speaker is not None and str(request.speaker) not in map(str, range(self.last_speaker + 1)):
            raise InputError(f"input.speaker is {brief(request.speaker)}. Give a number from 0 to {self.last_speaker}.")
        if not re.fullmatch(r"auto|english|eng?([-_].*)?", (request.language or "auto").strip(), re.IGNORECASE):
            raise unknown_choice("input.language", request.language, self.languages)
        for key in ("instruct", "stream_text", "xvector_only"):
            if getattr(request, key):
                raise unused_key(f"input.{key}")

    def speaker_of(self, request: SpeechRequest) -> str:
        return _speaker_in(request, self._saved_voice(request))

    def prompter(self, request: SpeechRequest, voice: Voice | None) -> Prompter:
        """A recording comes first: its text, its frames, and the frame that ends speech."""
        own = voice and voice.speaker
        speaker = _speaker_in(request, voice)
        context = []
        if voice is not None and voice.codes is not None and voice.text is not None:
            frames = np.pad(voice.codes, ((0, 1), (0, 1)), constant_values=self._end_code)
            frames[:, -1] = NOTHING
            context = [self._turn(own or speaker, voice.text), frames]
        shared = sum(map(len, context))
        return lambda text, _: Prompt([np.concatenate([*context, self._turn(speaker, text)])], shared=shared)

    def _turn(self, speaker: str | int, text: str) -> np.ndarray:
        tokens = [self._text_marks[0], *self._tokenizer.encode(f"[{speaker}]{text}"), self._text_marks[1]]
        ids = np.full((len(tokens), self.codebooks + 1), NOTHING, np.int64)
        ids[:, -1] = tokens
        return ids


def _speaker_in(request: SpeechRequest, voice: Voice | None) -> str:
    if request.speaker is not None:
        return str(request.speaker)
    return (voice and voice.speaker) or "0"
