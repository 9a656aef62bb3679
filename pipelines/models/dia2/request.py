"""A script, its voices and its guidance."""

import os
from dataclasses import KW_ONLY, dataclass

from ....components.audio.recording import Recording
from ....components.audio.transcribing import DEFAULT_WHISPER
from ....components.errors import InputError, check_flag, check_integer, check_number
from ....components.text.word_timings import WordTimings
from ...request import SoundRequest, check_spoken_text

MAX_GUIDANCE = 100


@dataclass(frozen=True)
class DialogueRequest(SoundRequest):
    """A prefix is a recording of a speaker, which the dialogue goes on from. `whisper` times its words if need be."""

    text: str
    _: KW_ONLY
    prefix_audio_1: Recording | None = None
    prefix_words_1: WordTimings | None = None
    prefix_audio_2: Recording | None = None
    prefix_words_2: WordTimings | None = None
    include_prefix: bool = False
    whisper: str | os.PathLike = DEFAULT_WHISPER
    guidance_scale: float = 2.0
    guidance_filter_k: int = 50

    def __post_init__(self) -> None:
        super().__post_init__()
        check_spoken_text(self.text)
        check_flag("input.include_prefix", self.include_prefix)
        check_number("guidance.scale", self.guidance_scale, 0, MAX_GUIDANCE)
        check_integer("guidance.filter_k", self.guidance_filter_k, 0)
        for key, needed in (
            *((f"prefix_words_{n}", f"prefix_audio_{n}") for n in (1, 2)),
            *((key, "prefix_audio_1") for key in ("prefix_audio_2", "include_prefix")),
        ):
            if getattr(self, key) is not None and getattr(self, key) is not False and getattr(self, needed) is None:
                raise InputError(f"input.{key} is set, and input.{needed} is not. Give both, or leave the first out.")

    @property
    def branches(self) -> int:
        """Guidance only picks candidates, so with no filter it would do nothing."""
        return 1 if self.guidance_scale == 1 or self.guidance_filter_k == 0 else 2
