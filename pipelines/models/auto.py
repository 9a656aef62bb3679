"""`pipeline=talker`, which knows a hub id or a folder by its config. It imports only the family that it opens."""

import os
from importlib import import_module
from typing import Any

from ...components.audio.recording import Recording
from ...components.loading.adapter import find_base_and_adapter
from ...components.loading.checkpoint import Checkpoint
from ..contract.model import Model
from ..contract.request import DEFAULT_WHISPER
from ..pipeline import Pipeline
from ..speech.model import SpeechModel
from ..speech.request import SpeakerName, SpeechRequest
from ..speech.voice import Voice
from .pocket_tts.files import is_pocket_tts

SPEECH_MODELS = {  # by a config's `model_type`: the module and the class
    "qwen3_tts": (".qwen3_tts.model", "Qwen3TTS"),
    "csm": (".csm", "CSM"),
    "llama": (".lm.orpheus", "Orpheus"),
    "voxcpm2": (".voxcpm2.model", "VoxCPM2"),  # its config calls that `architecture`
    "pocket-tts": (".pocket_tts.model", "PocketTTS"),  # its repositories have no config, so they are known by name
}
DEFAULT_MODEL_TYPE = "qwen3_tts"


class Talker(Pipeline[SpeechRequest]):
    """A pipeline from text to speech, which takes a `SpeechRequest`.

    `model` is a `Qwen3TTS`, a `CSM`, a `SmallVoice`, an `Orpheus`, a `PocketTTS`, a `VoxCPM2` or any other
    `SpeechModel`. A hub id or a folder is opened by the `model_type` in its config. The default is Qwen3-TTS 0.6B
    CustomVoice.
    """

    name = "talker"
    model_type = SpeechModel
    model: SpeechModel

    def open_checkpoint(self, *name: Any) -> Model:
        model_type = DEFAULT_MODEL_TYPE
        if name and is_pocket_tts(Checkpoint("model.checkpoint", *name)):
            model_type = "pocket-tts"
        elif name:
            base, _ = find_base_and_adapter(Checkpoint("model.checkpoint", *name))
            raw = base.config()
            model_type = str(raw.get("model_type", raw.get("architecture")))
            if model_type not in SPEECH_MODELS:
                raise raw.fault("model_type", " or ".join(map(repr, SPEECH_MODELS)))
        module, family = SPEECH_MODELS[model_type]
        return getattr(import_module(module, __package__), family)(*name)

    @property
    def speakers(self) -> list[str]:
        """These are the names of the checkpoint's built-in speakers."""
        return list(self.model.speakers)

    @property
    def languages(self) -> list[str]:
        """These are the languages that a request can name, `auto` among them."""
        return list(self.model.languages)

    def prepare_voice(
        self,
        ref_audio: Recording,
        ref_text: str | None = None,
        *,
        xvector_only: bool = False,
        ref_pad_seconds: float | None = None,
        ref_trim: bool = False,
        speaker: SpeakerName | None = None,
        whisper: str | os.PathLike = DEFAULT_WHISPER,
    ) -> Voice:
        """Encode a recording once, and return a `Voice` for any number of requests. Only the encoders are loaded.

        The arguments are the fields of the same names in a `SpeechRequest`.
        """
        request = self.model.request_type(
            self.model.warm_up_text,
            ref_audio=ref_audio,
            ref_text=ref_text,
            xvector_only=xvector_only,
            ref_pad_seconds=ref_pad_seconds,
            ref_trim=ref_trim,
            speaker=speaker,
            whisper=whisper,
        )
        return self.encode_voice(request)
