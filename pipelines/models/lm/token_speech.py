"""Speech from a language model whose vocabulary holds a codec's codes, as Orpheus's, Llasa's and NeuTTS's do."""

import re
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
import torch

from ....components.codecs.base import CodecSpec
from ....components.errors import CheckpointError, InputError, brief, unknown_choice, unused_key
from ....components.kernels.base import Linear
from ....components.layers.config import HEAD, TABLE
from ....components.loading.checkpoint import GENERATION_CONFIG, Checkpoint, RawConfig
from ....components.loading.tokenizer import JSON_TOKENIZER_FILES, DummyTokenizer, JsonTokenizer
from ....components.loading.weights import Shapes, WeightReader
from ....components.sampling.samplers import SamplingValues
from ....components.validation import Give, validate
from ...contract.model import Pretrained
from ...contract.network import Head, Network, TorchHead
from ...contract.patterns import Flattened
from ...contract.prompt import Prompt
from ...speech.model import SpeechModel
from ...speech.prompted_pieces import Prompter
from ...speech.request import SpeechRequest
from ...speech.voice import Voice
from .causal_lm import CausalLM, CausalLMConfig, TokenNetwork
from .model import USUAL_SAMPLING

OPTIONAL_FIELDS = ("instruct", "stream_text", "voice", "ref_audio", "xvector_only")


def _are_code_ranges(ranges: Any) -> bool:
    are_ranges = isinstance(ranges, list | tuple) and all(isinstance(ids, range) and ids.step == 1 for ids in ranges)
    return are_ranges and len(set(map(len, ranges))) == 1 and len(ranges[0]) > 0


CodeRanges = Annotated[Any, Give("a list of ranges of one length", _are_code_ranges)]


class TokenSpeech(SpeechModel):
    """A frame is a token from each of `code_ranges` in turn. In place of a frame, one of `end_ids` ends speech."""

    vocabulary: int
    """The model has this many token ids. A `SpeechLM` reads that from its config."""

    code_ranges: Sequence[range]
    """A frame is one token from each of these ranges of ids in turn. The ranges have one length.

    A code is an id less its range's start.
    """

    end_ids: Sequence[int] = ()
    """Drawing one of these ids ends the speech. They can come only between two frames."""

    sampling: Mapping[str, SamplingValues | None] = {"main": USUAL_SAMPLING}
    shortest_live_piece = 1  # it reads a piece whole

    @abstractmethod
    def prompt_ids(self, text: str, request: SpeechRequest) -> Sequence[int]:
        """Return the prompt's ids for one piece of the text, up to where its first code comes."""

    def cloning_ids(self, text: str, request: SpeechRequest, voice: Voice) -> Sequence[int]:
        """Return the prompt's ids for one piece in the voice of a recording.

        `voice.text` is the recording's words, and `self.ids_of(voice.codes)` its tokens. The speech goes on from those
        codes. A model clones voices if it has this method, and its codec has an `encode`.
        """
        raise InputError(f"{type(self).__name__} has no cloning_ids, so it can't take on a voice. Write that method.")

    def ids_of(self, codes: np.ndarray) -> list[int]:
        """Return the tokens of these codes, `[frames, codebooks]`, in the order in which the model draws them."""
        return (codes + [ids.start for ids in self.code_ranges]).ravel().tolist()

    @property
    def needs_voice(self) -> bool:
        return False  # `prompt_ids` speaks without one

    @property
    def codebooks(self) -> int:  # type: ignore[override]
        ranges = getattr(self, "code_ranges", None)
        return len(validate(f"{type(self).__name__}.code_ranges", ranges, CodeRanges))

    @property
    def pattern(self) -> Flattened:  # type: ignore[override]
        return Flattened(self.codebooks)

    @property
    def codec(self) -> CodecSpec:  # type: ignore[override]
        origin = Checkpoint("codec.checkpoint", self.codec_type.published or self.checkpoint)
        clones = type(self).cloning_ids is not TokenSpeech.cloning_ids
        sizes = self.codebooks, len(self.code_ranges[0])
        return CodecSpec(*sizes, origin, random=self.weights == "random", encodes=clones, takes_context=clones)

    def speaker_of(self, request: SpeechRequest) -> str | None:
        """Return the one of `speakers` that the request names, in any letter case, or else the first of them."""
        if request.speaker is None:
            return next(iter(self.speakers), None)
        for speaker in self.speakers:
            if speaker.lower() == str(request.speaker).strip().lower():
                return speaker
        if not self.speakers:
            raise InputError("input.speaker is set, but this model has no speakers. Leave it out.")
        raise unknown_choice("input.speaker", request.speaker, self.speakers)

    def check(self, request: SpeechRequest) -> None:
        self.speaker_of(request)
        language = re.sub(r"^eng?([-_].*)?$", "english", (request.language or "auto").strip().lower())
        if language not in self.languages:
            raise unknown_choice("input.language", request.language, self.languages)
        taken = {"instruct": self.takes_instruction, "voice": self.clones, "ref_audio": self.clones}
        for key in filter(request.is_set, OPTIONAL_FIELDS):
            if not taken.get(key):
                raise unused_key(f"input.{key}")

    def prompter(self, request: SpeechRequest, voice: Voice | None) -> Prompter:
        def write(text: str, _: bool) -> Prompt:
            written = self.prompt_ids(text, request) if voice is None else self.cloning_ids(text, request, voice)
            ids = np.array(written, np.int64)
            if ids.ndim != 1 or not len(ids) or ids.min() < 0 or ids.max() >= self.vocabulary:
                method = "prompt_ids" if voice is None else "cloning_ids"
                raise InputError(
                    f"{type(self).__name__}.{method} gave {brief(ids.tolist())}. "
                    f"Return a list of ids from 0 to {self.vocabulary - 1}."
                )
            return Prompt([ids[:, None]], penalized=ids, codec_context=None if voice is None else voice.codes)

        return write

    def check_ids(self, vocabulary: int) -> None:
        """Against the rows of its head."""
        ids = [*self.end_ids, *(self.code_ranges[n][end] for n in range(self.codebooks) for end in (0, -1))]
        if min(ids) < 0 or max(ids) >= vocabulary:
            raise CheckpointError(
                f"{type(self).__name__} draws ids from {min(ids)} to {max(ids)}, and {self.record_name()} has "
                f"{vocabulary}. Check that this is the right checkpoint."
            )

    def range_heads(
        self,
        project: Callable[[torch.Tensor, torch.Tensor | None], Linear | TorchHead],
        weight: torch.Tensor,
        bias: torch.Tensor | None = None,
    ) -> list[Head]:
        """Each has its range's rows of `weight` and `bias`. The first has the ends' after those."""
        heads = []
        for number, ids in enumerate(self.code_ranges):
            ends = [] if number else list(self.end_ids)
            rows = [*ids, *ends] if ends else slice(ids.start, ids.stop)
            own = project(weight[rows], None if bias is None else bias[rows])
            heads.append(Head(own, eos=tuple(range(len(ids), own.outputs)), first_id=ids.start))
        return heads


class SpeechLM(Pretrained, TokenSpeech):
    """The base class of a Llama or a Qwen whose vocabulary holds a codec's codes, such as `Orpheus`.

    A subclass sets `default_checkpoint`, `codec_type`, `code_ranges` and `end_ids`, and writes `prompt_ids`. Unless it
    sets `sampling`, that comes from `generation_config.json`. The checkpoint is in the layout of `transformers`, with
    `config.json`, safetensors, `tokenizer.json` and `tokenizer_config.json`.
    """

    files = JSON_TOKENIZER_FILES
    optional_files = (GENERATION_CONFIG,)
    unused_tensors = CausalLM.unused_tensors

    reserved_tokens: ClassVar[str] = r"<\|.*\|>"
    """A user's text never becomes a special token, nor an added token that matches this regular expression."""

    def configure(self, raw: RawConfig) -> Shapes:
        self.config = CausalLMConfig(raw)
        self.vocabulary = self.config.vocabulary
        self.cache_sizes = self.config.decoder.cache_sizes
        self.tied_tensors = (TABLE, HEAD) if self.config.tied else ()
        self.check_ids(self.vocabulary)
        return self.config.shapes()

    def open_files(self, folder: Path | None) -> None:
        self._tokenizer: DummyTokenizer | JsonTokenizer = DummyTokenizer(self.vocabulary)
        if folder is not None:
            self._tokenizer = JsonTokenizer(folder, self.vocabulary, self.reserved_tokens)
        if self.sampling is TokenSpeech.sampling:
            self.sampling = {"main": self.generation.sampling("", asdict(USUAL_SAMPLING))}

    def encode(self, text: str) -> list[int]:
        """Return a text's ids. No special token is added, and none is read from the text."""
        return self._tokenizer.encode(text)

    def load(self, reader: WeightReader) -> Network:
        reader = reader.compact()
        table = reader.table(TABLE)
        heads = self._heads(reader, reader.tied(HEAD, table), table)
        backbone = self.config.decoder.load(reader, [table, heads])
        return TokenNetwork(backbone=backbone, heads=heads, table=table, is_flattened=True)

    def _heads(self, reader: WeightReader, weight: torch.Tensor, table: torch.Tensor) -> list[Head]:
        """They are views of the table. Of a head with its own `weight`, only the rows that are drawn stay."""
        return self.range_heads(lambda rows, _: reader.packed(rows if weight is table else rows.clone()), weight)
