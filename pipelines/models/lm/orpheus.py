"""Canopy Labs' Orpheus: a Llama that draws the seven SNAC codes of each frame as tokens."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from ....components.codecs.snac import SNAC
from ....components.errors import CheckpointError, brief
from ....components.loading.tokenizer import JsonTokenizer
from ....components.sampling.samplers import SamplingValues, TopP
from ....components.validation import Give, Text, validated
from ...speech.request import SpeechRequest
from .token_speech import SpeechLM

BEGIN_OF_TEXT, END_OF_TEXT = 128_000, 128_009
START_OF_SPEECH, END_OF_SPEECH, START_OF_HUMAN, END_OF_HUMAN, START_OF_AI = range(128_257, 128_262)
FIRST_CODE, CODES, CODEBOOKS = 128_266, 4096, 7
VOICES = ("tara", "leah", "jess", "leo", "dan", "mia", "zac", "zoe")

Speakers = Annotated[list[Text] | tuple[Text, ...], Give("a list of names")]


class Orpheus(SpeechLM):
    """Canopy Labs' Orpheus speech model, for a `Talker`. The checkpoint is `canopylabs/orpheus-3b-0.1-ft` by default.

    `speakers` are the names that the checkpoint was tuned on, and with none the prompt names no voice. The other
    arguments are those of `Pretrained`.
    """

    default_checkpoint = "canopylabs/orpheus-3b-0.1-ft"
    codec_type = SNAC
    code_ranges = tuple(
        range(first, first + CODES) for first in range(FIRST_CODE, FIRST_CODE + CODEBOOKS * CODES, CODES)
    )
    end_ids = (END_OF_SPEECH,)
    reserved_tokens = r"<\|.*\|>|<custom_token_\d+>"
    sampler = TopP()
    sampling: Mapping[str, SamplingValues | None] = {  # those of its own engine, which reads no file for them
        "main": SamplingValues(temperature=0.6, top_p=0.8, repetition_penalty=1.3)
    }
    longest_piece = 200  # about the 14 seconds at which its own engine stops

    @validated("model.")
    def __init__(
        self, checkpoint: str | os.PathLike | None = None, *, speakers: Speakers = VOICES, **options: Any
    ) -> None:
        self.speakers = tuple(speakers)
        self.languages = ("auto", "english") if self.speakers == VOICES else ("auto",)  # a prompt names none
        super().__init__(checkpoint, **options)

    def open_files(self, folder: Path | None) -> None:
        """Any Llama is taken for an Orpheus, and another's ids would come out as noise."""
        super().open_files(folder)
        if isinstance(self._tokenizer, JsonTokenizer):
            token = self._tokenizer.backend.id_to_token(FIRST_CODE) or ""
            if token.startswith("<|"):
                raise CheckpointError(
                    f"{self.record_name()} has {brief(token)} where Orpheus has its first code, <custom_token_10>. "
                    "For another Llama that speaks, subclass stepgraph.SpeechLM."
                )

    def prompt_ids(self, text: str, request: SpeechRequest) -> Sequence[int]:
        speaker = self.speaker_of(request)
        ids = self.encode(text if speaker is None else f"{speaker}: {text}")
        return [START_OF_HUMAN, BEGIN_OF_TEXT, *ids, END_OF_TEXT, END_OF_HUMAN, START_OF_AI, START_OF_SPEECH]
