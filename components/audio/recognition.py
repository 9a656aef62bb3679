"""Judging speech: what Whisper hears in it, and how like a recording its speaker sounds."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..errors import CheckpointError, first_line
from ..loading.checkpoint import Checkpoint
from .transcribing import SAMPLE_RATE, quietly

CLIPS_AT_ONCE = {"cpu": 4, "cuda": 16}
WINDOW_SECONDS = 30  # that Whisper hears at once
TOKENS_PER_SECOND, FEWEST_TOKENS, MOST_TOKENS = 15, 24, 440  # a transcript is cut there: on noise, Whisper loops


class Recognizer:
    """Greedy transcripts of clips at `SAMPLE_RATE`."""

    def __init__(self, folder: Path, device: torch.device) -> None:
        from transformers import WhisperForConditionalGeneration, WhisperProcessor

        dtype = torch.float16 if device.type == "cuda" else torch.float32
        try:
            with quietly():
                self._processor: Any = WhisperProcessor.from_pretrained(folder)
                self._model: Any = WhisperForConditionalGeneration.from_pretrained(folder, dtype=dtype).to(device)
        except (OSError, ValueError) as error:
            raise CheckpointError(
                f"Whisper in {folder} can't be loaded ({first_line(error)}). Download it again."
            ) from None
        self.spellings: dict[str, str] = self._processor.tokenizer.english_spelling_normalizer or {}
        self._is_multilingual = getattr(self._model.generation_config, "is_multilingual", False)

    def code_of(self, language: str | None) -> str | None:
        """Whisper's, for a language's name or ISO code. None if it has none."""
        from transformers.models.whisper.tokenization_whisper import LANGUAGES, TO_LANGUAGE_CODE

        name = re.split("[-_]", (language or "").strip().lower())[0]
        return "en" if not self._is_multilingual else name if name in LANGUAGES else TO_LANGUAGE_CODE.get(name)

    def language_in(self, clip: np.ndarray) -> str:
        with quietly(), torch.inference_mode():
            token = self._model.detect_language(self._features([clip[: WINDOW_SECONDS * SAMPLE_RATE]]).input_features)
            return self._processor.tokenizer.decode(token).strip("<|>")

    def transcribe(self, clips: Sequence[np.ndarray], language: str) -> list[str]:
        options: dict[str, Any] = {"language": language, "task": "transcribe"} if self._is_multilingual else {}
        if (seconds := max(map(len, clips)) / SAMPLE_RATE) > WINDOW_SECONDS:
            options["return_timestamps"] = True  # by which it moves from window to window
        else:
            options["max_new_tokens"] = min(FEWEST_TOKENS + round(TOKENS_PER_SECOND * seconds), MOST_TOKENS)
        with quietly():
            ids = self._model.generate(**self._features(clips), num_beams=1, **options)
            return [text.strip() for text in self._processor.batch_decode(ids, skip_special_tokens=True)]

    def _features(self, clips: Sequence[np.ndarray]) -> Any:
        is_long = max(map(len, clips)) > WINDOW_SECONDS * SAMPLE_RATE
        whole = {"truncation": False, "padding": "longest"} if is_long else {}
        options = {"sampling_rate": SAMPLE_RATE, "return_tensors": "pt", "return_attention_mask": True} | whole
        return self._processor.feature_extractor(list(clips), **options).to(self._model.device, self._model.dtype)


class SpeakerVerifier:
    """Any model that `transformers` opens as `AutoModelForAudioXVector`. `key` names it."""

    def __init__(self, key: str, checkpoint: str, device: torch.device) -> None:
        from transformers import AutoFeatureExtractor, AutoModelForAudioXVector

        name = Checkpoint(key, checkpoint).local_folder or checkpoint
        try:
            with quietly():
                self._extractor: Any = AutoFeatureExtractor.from_pretrained(name)
                self._model, loaded = AutoModelForAudioXVector.from_pretrained(name, output_loading_info=True)
        except (OSError, ValueError) as error:
            raise CheckpointError(f"{key} is '{checkpoint}', which can't be loaded ({first_line(error)}).") from None
        if loaded["missing_keys"]:
            raise CheckpointError(f"{key} is '{checkpoint}', which has no trained head for speaker verification.")
        self._model.to(device)

    def similarity(self, one: np.ndarray, other: np.ndarray) -> float:
        """The cosine of the embeddings of two clips at `SAMPLE_RATE`."""
        return torch.cosine_similarity(self._embedding(one), self._embedding(other)).item()

    def _embedding(self, clip: np.ndarray) -> torch.Tensor:
        clip = np.resize(clip, np.clip(len(clip), SAMPLE_RATE, WINDOW_SECONDS * SAMPLE_RATE))  # a short one repeats
        with quietly(), torch.inference_mode():
            features = self._extractor(clip, sampling_rate=SAMPLE_RATE, return_tensors="pt")
            return self._model(**features.to(self._model.device)).embeddings
