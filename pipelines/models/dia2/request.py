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
    """A request to a `Dialogue`, whose `text` is a script with `[S1]` and `[S2]` before the speakers' turns.

    A *prefix* is a recording of one speaker, from which the dialogue goes on in that voice.
    """

    groups = ("guidance",)
    example = "'[S1] Hi.'"

    _: KW_ONLY

    prefix_audio_1: RecordingField = None
    """The prefix of `[S1]` is a path, or a pair of samples and their rate."""

    prefix_words_1: TimingsField = None
    """The word timings of the first prefix are a JSON file's path or a list. With None, Whisper finds them."""

    prefix_audio_2: RecordingField = None
    """The prefix of `[S2]` has the same form as that of `[S1]`, and needs that one."""

    prefix_words_2: TimingsField = None
    """The word timings of the second prefix have the same form as those of the first."""

    include_prefix: bool = False
    """If this is true, the sound and the timestamps open with the prefixes."""

    whisper: WhisperField = DEFAULT_WHISPER
    """This Whisper, a hub id or a folder, times the words of a prefix that has no timings."""

    guidance_scale: Annotated[float, between(0, 100), Mark.REMOTE] = 2.0
    """The scale of guidance is from 0 to 100. Guidance takes a second row, and 1 turns it off."""

    guidance_filter_k: Annotated[Count, Mark.REMOTE] = 50
    """Guidance picks this many candidates, and the draw among them is unguided. 0 turns guidance off."""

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
