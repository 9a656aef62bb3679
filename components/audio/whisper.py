"""Whisper, which hears the words of speech, and their times."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch

from ..errors import CheckpointError, first_line
from ..loading.chat_tokenizer import TOKENIZER_FILES
from ..loading.checkpoint import Checkpoint
from ..loading.quiet import quietly
from ..text.languages import base_language
from ..text.word_timings import TimedWord
from .resampling import resample

if TYPE_CHECKING:
    from transformers import BatchFeature

SAMPLE_RATE = 16000
WINDOW_SAMPLES = 30 * SAMPLE_RATE  # that Whisper hears at once
FILES = (
    *TOKENIZER_FILES,
    "generation_config.json",
    "preprocessor_config.json",
    "processor_config.json",  # transformers 5 saves the feature extractor's settings here
    "normalizer.json",
)
# On noise Whisper loops, so a transcript is cut at a number of tokens that follows from its clip's length.
TOKENS_PER_SECOND = 15
FEWEST_TOKENS = 24
MOST_TOKENS = 440


def find_whisper(key: str, checkpoint: str | os.PathLike) -> Path:
    """Return the folder of the Whisper that a hub id or a folder names, and download it first if need be."""
    whisper = Checkpoint(key, checkpoint)
    whisper.config().expect("model_type", "whisper")
    return whisper.find_weights(optional=FILES)[0].parent


def clip_of(audio: np.ndarray, rate: int) -> np.ndarray:
    """Return mono sound as the float32 `[samples]` at 16 kHz that a `Whisper` takes."""
    return resample(audio, rate, SAMPLE_RATE) if len(audio) else audio


class Whisper:
    """A Whisper speech recogniser, loaded from the folder that `find_whisper` returns. It decodes greedily.

    Its methods take the clips that `clip_of` returns, and Whisper's own codes for languages.
    """

    def __init__(self, folder: Path, device: torch.device) -> None:
        from transformers import WhisperForConditionalGeneration, WhisperProcessor

        is_cuda = device.type == "cuda"
        self.clips_at_once = 16 if is_cuda else 4
        try:
            with quietly():
                self._processor = WhisperProcessor.from_pretrained(folder)
                dtype = torch.float16 if is_cuda else torch.float32
                self._model = WhisperForConditionalGeneration.from_pretrained(folder, dtype=dtype).to(device)
        except (OSError, ValueError) as error:
            message = f"Whisper in {folder} can't be loaded ({first_line(error)}). Download it again."
            raise CheckpointError(message) from None
        self.spellings: dict[str, str] = self._processor.tokenizer.english_spelling_normalizer or {}  # British to US
        self._is_multilingual = getattr(self._model.generation_config, "is_multilingual", False)

    @property
    def can_time_words(self) -> bool:
        """This says whether the checkpoint names the attention heads that `time_words` needs.

        A fine-tuned one may not.
        """
        return hasattr(self._model.generation_config, "alignment_heads")

    def code_of(self, language: str | None) -> str | None:
        """Return Whisper's code for a language's name or ISO code, if it has one."""
        from transformers.models.whisper.tokenization_whisper import LANGUAGES, TO_LANGUAGE_CODE

        if not self._is_multilingual:
            return "en"
        name = base_language(language or "")
        return name if name in LANGUAGES else TO_LANGUAGE_CODE.get(name)

    def language_in(self, clip: np.ndarray) -> str:
        """Return Whisper's code for the language that a clip is spoken in."""
        if not self._is_multilingual or not len(clip):
            return "en"
        with quietly(), torch.inference_mode():
            token = self._model.detect_language(self._features([clip[:WINDOW_SAMPLES]]).input_features)
            return self._processor.tokenizer.decode(token).strip("<|>")

    def transcribe(self, clips: Sequence[np.ndarray], languages: Sequence[str]) -> list[str]:
        """Return the words of each clip, given each one's language. Clips of one language are heard in batches."""
        groups = defaultdict(list)
        for index, (clip, language) in enumerate(zip(clips, languages, strict=True)):
            if len(clip):
                groups[language, len(clip) > WINDOW_SAMPLES].append(index)
        transcripts = [""] * len(clips)
        for (language, _), indices in groups.items():
            for first in range(0, len(indices), self.clips_at_once):
                batch = indices[first : first + self.clips_at_once]
                heard = self._transcribe_batch([clips[index] for index in batch], language)
                for index, transcript in zip(batch, heard, strict=True):
                    transcripts[index] = transcript
        return transcripts

    def time_words(self, clip: np.ndarray, language: str) -> list[TimedWord]:
        """Return a clip's words, with the seconds at which each starts and ends."""
        from transformers import AutomaticSpeechRecognitionPipeline

        with quietly():
            recognize = AutomaticSpeechRecognitionPipeline(
                self._model,
                feature_extractor=self._processor.feature_extractor,
                tokenizer=self._processor.tokenizer,
                device=self._model.device,
            )
            heard = recognize(clip, return_timestamps="word", generate_kwargs=self._options(language))
            self._model.set_attn_implementation("sdpa")  # timing leaves it on the slow kind, which shows its weights
        seconds = len(clip) / SAMPLE_RATE
        words = []
        for chunk in heard["chunks"]:
            start, end = (seconds if time is None else min(time, seconds) for time in chunk["timestamp"])
            if chunk["text"].strip():
                words.append(TimedWord(chunk["text"].strip(), start, end))
        return words

    def _transcribe_batch(self, clips: Sequence[np.ndarray], language: str) -> list[str]:
        options = self._options(language)
        longest = max(map(len, clips))
        if longest > WINDOW_SAMPLES:
            options["return_timestamps"] = True  # by which it moves from window to window
        else:
            tokens = FEWEST_TOKENS + round(TOKENS_PER_SECOND * longest / SAMPLE_RATE)
            options["max_new_tokens"] = min(tokens, MOST_TOKENS)
        with quietly():
            ids = self._model.generate(**self._features(clips), **options)
            return [text.strip() for text in self._processor.batch_decode(ids, skip_special_tokens=True)]

    def _options(self, language: str) -> dict[str, object]:
        options: dict[str, object] = {"num_beams": 1}
        if self._is_multilingual:
            options |= {"language": language, "task": "transcribe"}
        return options

    def _features(self, clips: Sequence[np.ndarray]) -> "BatchFeature":
        is_long = max(map(len, clips)) > WINDOW_SAMPLES
        features = self._processor.feature_extractor(
            list(clips),
            sampling_rate=SAMPLE_RATE,
            return_tensors="pt",
            return_attention_mask=True,
            truncation=not is_long,
            padding="longest" if is_long else "max_length",
        )
        return features.to(self._model.device, self._model.dtype)
