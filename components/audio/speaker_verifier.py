"""Judging how like a recording the speaker of some speech sounds."""

import numpy as np
import torch

from ..errors import CheckpointError, first_line
from ..loading.checkpoint import Checkpoint
from ..loading.quiet import quietly
from .whisper import SAMPLE_RATE, WINDOW_SAMPLES


class SpeakerVerifier:
    """Any model that `transformers` opens as `AutoModelForAudioXVector`. `key` names it."""

    def __init__(self, key: str, checkpoint: str, device: torch.device) -> None:
        from transformers import AutoFeatureExtractor, AutoModelForAudioXVector

        name = Checkpoint(key, checkpoint).local_folder or checkpoint
        try:
            with quietly():
                self._extractor = AutoFeatureExtractor.from_pretrained(name)
                self._model, loaded = AutoModelForAudioXVector.from_pretrained(name, output_loading_info=True)
        except (OSError, ValueError) as error:
            raise CheckpointError(f"{key} is '{checkpoint}', which can't be loaded ({first_line(error)}).") from None
        if loaded["missing_keys"]:
            raise CheckpointError(f"{key} is '{checkpoint}', which has no trained head for speaker verification.")
        self._model.to(device)

    def similarity(self, one: np.ndarray, other: np.ndarray) -> float:
        """Return the cosine of the embeddings of two clips at `SAMPLE_RATE`."""
        return torch.cosine_similarity(self._embedding(one), self._embedding(other)).item()

    def _embedding(self, clip: np.ndarray) -> torch.Tensor:
        clip = np.resize(clip, np.clip(len(clip), SAMPLE_RATE, WINDOW_SAMPLES))  # a short one repeats
        with quietly(), torch.inference_mode():
            features = self._extractor(clip, sampling_rate=SAMPLE_RATE, return_tensors="pt")
            return self._model(**features.to(self._model.device)).embeddings
