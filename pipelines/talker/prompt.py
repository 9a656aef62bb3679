"""Qwen3-TTS's prompt layout, as ids. Every row the talker reads is a text-side vector plus a codec-side one."""

from dataclasses import dataclass

import numpy as np

from stepgraph.components.errors import InputError, check_choice
from stepgraph.components.loading.tokenizer import Tokenizer
from stepgraph.components.models.qwen3_tts_layout import Qwen3TTSLayout
from stepgraph.pipelines.talker.request import SpeechRequest

NO_CODE = -1  # a row with no codec side, or one whose codec side is a frame yet to be drawn
DEFAULT_SPEAKER = "ryan"


@dataclass(frozen=True)
class Prompt:
    """The prompt's rows, then the text that is fed beside the frames, then the padding row that repeats for ever."""

    ids: np.ndarray  # int64 [2, rows]: text side, codec side
    length: int  # of the prompt proper

    @property
    def positions(self) -> int:
        """How many the talker must go through to read all the text."""
        return self.ids.shape[1] - 1


def build_prompt(request: SpeechRequest, layout: Qwen3TTSLayout, tokenizer: Tokenizer) -> Prompt:
    text_ids, control = layout.text_ids, layout.control_ids
    pad = text_ids["tts_pad"]
    speaker = _speaker(request, layout)
    voice = [*_language_tags(request, speaker, layout), layout.speaker_ids[speaker]]
    # As in the original, the role and the text are encoded together: a leading line break fuses with the role's.
    turn = [text_ids["im_start"], *tokenizer.encode(f"assistant\n{request.text}")]
    role, text = turn[:3], [*turn[3:], text_ids["tts_eos"]]

    rows = [(token, NO_CODE) for token in (*_instruction(request, layout, tokenizer), *role)]
    rows += [(pad, tag) for tag in voice]
    rows.append((text_ids["tts_bos"], control["pad"]))
    if request.stream_text:
        rows.append((text[0], control["bos"]))
        trailing = text[1:]
    else:
        rows += [*((token, control["pad"]) for token in text), (pad, control["bos"])]
        trailing = []
    fed = [*rows, *((token, NO_CODE) for token in (*trailing, pad))]
    return Prompt(np.array(fed, dtype=np.int64).T.copy(), len(rows))


def languages(layout: Qwen3TTSLayout) -> list[str]:
    """Dialects come with their speakers, and can't be asked for."""
    return ["auto", *sorted(name for name in layout.language_ids if "dialect" not in name)]


def _speaker(request: SpeechRequest, layout: Qwen3TTSLayout) -> str:
    if request.speaker is None:
        return DEFAULT_SPEAKER if DEFAULT_SPEAKER in layout.speaker_ids else next(iter(layout.speaker_ids))
    return _known_name("input.speaker", request.speaker, sorted(layout.speaker_ids))


def _language_tags(request: SpeechRequest, speaker: str, layout: Qwen3TTSLayout) -> list[int]:
    language = (
        "auto" if request.language is None else _known_name("input.language", request.language, languages(layout))
    )
    if language in ("auto", "chinese"):
        language = layout.dialects.get(speaker, language)
    control = layout.control_ids
    if language == "auto":
        return [control["nothink"], control["think_bos"], control["think_eos"]]
    return [control["think"], control["think_bos"], layout.language_ids[language], control["think_eos"]]


def _known_name(key: str, name: str, names: list[str]) -> str:
    if name.lower() not in names:
        check_choice(key, name, names)
    return name.lower()


def _instruction(request: SpeechRequest, layout: Qwen3TTSLayout, tokenizer: Tokenizer) -> list[int]:
    if not (request.instruct or "").strip():
        return []
    if not layout.takes_instruction:
        raise InputError(
            "input.instruct is set, but the 0.6B CustomVoice model takes no instruction. "
            "Leave it out, or use Qwen/Qwen3-TTS-12Hz-1.7B-CustomVoice (model=qwen3_tts_1.7b)."
        )
    start, end = layout.text_ids["im_start"], layout.text_ids["im_end"]
    return [start, *tokenizer.encode(f"user\n{request.instruct}"), end, *tokenizer.encode("\n")]
