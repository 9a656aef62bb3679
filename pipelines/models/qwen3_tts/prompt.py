"""Qwen3-TTS's prompt, as ids. Every row the talker reads is a text-side vector plus a codec-side one."""

import numpy as np

from ....components.errors import unknown_choice
from ....components.loading.tokenizer import DummyTokenizer, Qwen2Tokenizer
from ...contract.prompt import NOTHING, Prompt
from ...speech.request import SpeechRequest
from ...speech.voice import Voice
from .config import Qwen3TTSConfig
from .variants import language_named

Tokenizer = Qwen2Tokenizer | DummyTokenizer
DEFAULT_SPEAKER = "ryan"
ROLE_TOKENS = 2  # "assistant" and a line break


def turn_tokens(text: str, tokenizer: Tokenizer) -> list[int]:
    """As in the original, the role and the text are encoded together: a leading line break fuses with the role's."""
    return tokenizer.encode(f"assistant\n{text}")


class PromptWriter:
    """Holds all of a request's prompt but the text."""

    def __init__(
        self, request: SpeechRequest, config: Qwen3TTSConfig, tokenizer: Tokenizer, voice: Voice | None
    ) -> None:
        self._config = config
        self._tokenizer = tokenizer
        self._embedding = None if voice is None else voice.embedding
        self._context = None if voice is None else voice.codes
        by_default = config.kind == "base" or not isinstance(request.text, str)
        self._streamed = by_default if request.stream_text is None else request.stream_text
        self._instruction = _instruction(request.instruct or "", config, tokenizer)
        self._transcript = turn_tokens(voice.text, tokenizer)[ROLE_TOKENS:] if voice and voice.text else []
        speaker = speaker_named(request.speaker, config)
        self._tags = _language_tags(request.language or "auto", speaker, config)
        if config.kind != "voice_design":
            self._tags.append(NOTHING if speaker is None else config.speaker_ids[speaker])

    def __call__(self, text: str, complete: bool) -> Prompt | None:
        """Text that is left over once the prompt's positions are full is fed beside the frames."""
        turn = turn_tokens(text, self._tokenizer)
        text_ids, control = self._config.text_ids, self._config.control_ids
        pad, words = text_ids["tts_pad"], [*self._transcript, *turn[ROLE_TOKENS:]]
        sound_rows = 1 + (0 if self._context is None else len(self._context))
        if not complete and (not self._streamed or len(words) < sound_rows):
            return None
        opening = [*self._instruction, text_ids["im_start"], *turn[:ROLE_TOKENS]]
        text_side = [*opening, *[pad] * len(self._tags), text_ids["tts_bos"], *words]
        text_side += [text_ids["tts_eos"]] if complete else []
        code_side = [*[NOTHING] * len(opening), *self._tags, control["pad"]]
        if not self._streamed:
            code_side += [control["pad"]] * (len(words) + 1)
        length = len(code_side) + sound_rows
        code_side.append(control["bos"])

        ids = np.full((length, self._config.codebooks + 1), NOTHING, np.int64)  # a frame or a control id, then text
        ids[: len(code_side), 0], ids[:, -1] = code_side, [*text_side, *[pad] * length][:length]
        if self._context is not None:
            ids[len(code_side) :, :-1] = self._context
        vectors = {} if self._embedding is None else {len(opening) + len(self._tags) - 1: self._embedding}
        feed, shared = np.array(text_side[length:], np.int64)[:, None], len(opening) + len(self._tags) + 1
        return Prompt([ids], feed, vectors, self._context, shared=shared + len(self._transcript))


def speaker_named(name: str | int | None, config: Qwen3TTSConfig) -> str | None:
    if name is None:
        return DEFAULT_SPEAKER if DEFAULT_SPEAKER in config.speaker_ids else next(iter(config.speaker_ids), None)
    known = {speaker.casefold(): speaker for speaker in config.speaker_ids}
    if str(name).casefold() not in known:
        raise unknown_choice("input.speaker", name, sorted(config.speaker_ids))
    return known[str(name).casefold()]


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
