"""The words of an English recording and their times, from Whisper."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..errors import CheckpointError, first_line
from ..loading.chat_tokenizer import TOKENIZER_FILES
from ..loading.checkpoint import Checkpoint
from ..text.word_timings import TimedWord
from .resampling import resample

SAMPLE_RATE = 16000
FILES = (*TOKENIZER_FILES, "generation_config.json", "preprocessor_config.json", "normalizer.json")


def find_whisper(key: str, checkpoint: str | os.PathLike) -> Path:
    whisper = Checkpoint(key, checkpoint)
    whisper.config().expect("model_type", "whisper")
    return whisper.find_weights(optional=FILES)[0].parent


class Transcriber:
    def __init__(self, folder: Path, device: torch.device) -> None:
        from transformers import pipeline

        dtype = torch.float16 if device.type == "cuda" else torch.float32
        try:
            with quietly():
                self._recognize: Any = pipeline("automatic-speech-recognition", str(folder), device=device, dtype=dtype)
        except (OSError, ValueError) as error:
            raise CheckpointError(
                f"Whisper in {folder} can't be loaded ({first_line(error)}). Download it again."
            ) from None
        multilingual = getattr(self._recognize.model.generation_config, "is_multilingual", False)
        self._options = {"num_beams": 1} | ({"language": "en", "task": "transcribe"} if multilingual else {})

    def __call__(self, audio: np.ndarray, rate: int) -> list[TimedWord]:
        with quietly():
            samples = resample(audio, rate, SAMPLE_RATE)
            heard = self._recognize(samples, return_timestamps="word", generate_kwargs=dict(self._options))
        seconds, words = len(audio) / rate, []
        for chunk in heard["chunks"]:
            start, end = (seconds if time is None else min(time, seconds) for time in chunk["timestamp"])
            if chunk["text"].strip():
                words.append(TimedWord(chunk["text"].strip(), start, end))
        return words


@contextmanager
def quietly() -> Iterator[None]:
    """`transformers` has advice on its own settings, which our users can't act on."""
    from transformers.utils import logging as theirs

    level = theirs.get_verbosity()
    theirs.set_verbosity_error()
    hook = theirs.set_tqdm_hook(lambda make, args, kwargs: make(*args, **kwargs | {"disable": True}))
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        theirs.set_verbosity(level)
        theirs.set_tqdm_hook(hook)
