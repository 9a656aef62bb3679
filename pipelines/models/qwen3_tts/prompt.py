"""Qwen3-TTS's prompt config, as ids. Every row the talker reads is a text-side vector plus a codec-side one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ....components.errors import check_choice
from ....components.loading.tokenizer import Tokenizer
from .config import Qwen3TTSConfig
from .languages import language_named
from .request import SpeechRequest
from .voice import Voice

NO_CODE = -1  # adds nothing to its row
DEFAULT_SPEAKER = "ryan"
ROLE_TOKENS = 2  # "assistant" and a line break


@dataclass(frozen=True)
class Prompt:
    """The prompt's rows, then the text that is fed beside the frames, then the padding row that repeats for ever."""

    ids: np.ndarray  # int64 [rows, 1 + codebooks]: the text side, then a reference's frame or a lone control id
    length: int  # of the prompt proper
    text_frames: int  # rows of text after it
    voice: tuple[int, np.ndarray] | None  # a row, and the speaker embedding that is its codec side

    @property
    def positions(self) -> int:
        """How many the talker must go through to read all the text."""
        return max(len(self.ids) - 1, self.length)


def turn_tokens(text: str, tokenizer: Tokenizer) -> list[int]:
    """As in the original, the role and the text are encoded together: a leading line break fuses with the role's."""
    return tokenizer.encode(f"assistant\n{text}")


class PromptWriter:
    """Holds all of a request's prompt but the text."""

    def __init__(
        self, request: SpeechRequest, config: Qwen3TTSConfig, tokenizer: Tokenizer, voice: Voice | None
    ) -> None:
        self._config = config
        self._embedding = None if voice is None else voice.embedding
        self.context = None if voice is None else voice.codes
        by_default = config.kind == "base" or not isinstance(request.text, str)
        self._streamed = by_default if request.stream_text is None else request.stream_text
        self._instruction = _instruction(request.instruct or "", config, tokenizer)
        self._transcript = turn_tokens(voice.text, tokenizer)[ROLE_TOKENS:] if voice and voice.text else []
        speaker = _speaker(request.speaker, config)
        self._tags = _language_tags(request.language or "auto", speaker, config)
        if config.kind != "voice_design":
            self._tags.append(NO_CODE if speaker is None else config.speaker_ids[speaker])

    def write(self, turn: Sequence[int], complete: bool = True) -> Prompt | None:
        """From `turn_tokens`. Unless `complete` more may follow, and None means that speech can't start yet."""
        text_ids, control = self._config.text_ids, self._config.control_ids
        pad, words = text_ids["tts_pad"], [*self._transcript, *turn[ROLE_TOKENS:]]
        sound_rows = 1 + (0 if self.context is None else len(self.context))
        if not complete and (not self._streamed or len(words) < sound_rows):
            return None
        opening = [*self._instruction, text_ids["im_start"], *turn[:ROLE_TOKENS]]
        text_side = [*opening, *[pad] * len(self._tags), text_ids["tts_bos"], *words]
        text_side += [text_ids["tts_eos"]] if complete else []
        code_side = [*[NO_CODE] * len(opening), *self._tags, control["pad"]]
        if not self._streamed:
            code_side += [control["pad"]] * (len(words) + 1)
        length = len(code_side) + sound_rows
        code_side.append(control["bos"])

        ids = np.full((max(len(text_side), length) + complete, 1 + self._config.codebooks), NO_CODE, np.int64)
        ids[:, 0] = pad
        ids[: len(text_side), 0], ids[: len(code_side), 1] = text_side, code_side
        if self.context is not None:
            ids[len(code_side) : length, 1:] = self.context
        voice = None if self._embedding is None else (len(opening) + len(self._tags) - 1, self._embedding)
        return Prompt(ids, length, max(len(words) - sound_rows, 0) if self._streamed else 0, voice)


def _speaker(name: str | None, config: Qwen3TTSConfig) -> str | None:
    if name is None:
        return DEFAULT_SPEAKER if DEFAULT_SPEAKER in config.speaker_ids else next(iter(config.speaker_ids), None)
    known = {speaker.casefold(): speaker for speaker in config.speaker_ids}
    if name.casefold() not in known:
        check_choice("input.speaker", name, sorted(config.speaker_ids))
    return known[name.casefold()]


def _language_tags(name: str, speaker: str | None, config: Qwen3TTSConfig) -> list[int]:
    language, control = language_named(name, config), config.control_ids
    if language in ("auto", "chinese"):
        language = config.dialects.get(speaker, language)
    if language == "auto":
        return [control["nothink"], control["think_bos"], control["think_eos"]]
    return [control["think"], control["think_bos"], config.language_ids[language], control["think_eos"]]


def _instruction(instruct: str, config: Qwen3TTSConfig, tokenizer: Tokenizer) -> list[int]:
    if not instruct.strip():
        return []
    start, end = config.text_ids["im_start"], config.text_ids["im_end"]
    return [start, *tokenizer.encode(f"user\n{instruct}"), end, *tokenizer.encode("\n")]
