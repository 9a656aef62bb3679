"""A script, its voices and its guidance."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from ....components.errors import InputError
from ....components.text.word_timings import WordTimings
from ....components.validation import UNCHECKED, Count, between
from ...contract.request import DEFAULT_WHISPER, Mark, RecordingField, SpokenRequest, WhisperField

TimingsField = Annotated[WordTimings | None, Mark.FILE, UNCHECKED]


@dataclass(frozen=True)
class DialogueRequest(SpokenRequest):
    """A prefix is a recording of a speaker, which the dialogue goes on from. `whisper` times its words if need be."""

    groups = ("guidance",)
    example = "'[S1] Hi.'"

    _: KW_ONLY
    prefix_audio_1: RecordingField = None
    prefix_words_1: TimingsField = None
    prefix_audio_2: RecordingField = None
    prefix_words_2: TimingsField = None
    include_prefix: bool = False
    whisper: WhisperField = DEFAULT_WHISPER
    guidance_scale: Annotated[float, between(0, 100), Mark.REMOTE] = 2.0
    guidance_filter_k: Annotated[Count, Mark.REMOTE] = 50

    def __post_init__(self) -> None:
        super().__post_init__()
        for key, needed in (
            *((f"prefix_words_{n}", f"prefix_audio_{n}") for n in (1, 2)),
            *((key, "prefix_audio_1") for key in ("prefix_audio_2", "include_prefix")),
        ):
            if self.is_set(key) and not self.is_set(needed):
                raise InputError(f"input.{key} is set, and input.{needed} is not. Give both, or leave the first out.")

    @property
    def branches(self) -> int:
        """Guidance only picks candidates, so with no filter it would do nothing."""
        return 1 if self.guidance_scale == 1 or self.guidance_filter_k == 0 else 2
