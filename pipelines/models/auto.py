"""The named pipelines. Each is a `Pipeline` with a default model, which a hub id or a folder can stand for."""

import os
from functools import partial
from typing import Any

from ...components.audio.recording import Recording
from ...components.cache.kv_cache import FlashCache
from ...components.errors import InputError
from ...components.loading.checkpoint import Checkpoint
from ...components.runtime.rows import Rows
from ...components.sampling.samplers import TopP
from ...components.validation import validate, validated
from ..model import Model, Pretrained
from ..pipeline import Pipeline
from ..request import DEFAULT_WHISPER
from ..speech.model import SpeechModel
from ..speech.request import Speaker, SpeechRequest
from ..speech.voice import Voice
from .csm import CSM
from .dia2.model import Dia2
from .dia2.request import DialogueRequest
from .lm.causal_lm import CausalLM
from .lm.model import LanguageModel
from .lm.request import TextRequest
from .magenta.model import MagentaRT2
from .magenta.request import MusicRequest
from .qwen3_tts.model import Qwen3TTS
from .yue2.model import YuE2
from .yue2.request import SongRequest

SPEECH_MODELS: dict[str, type[Pretrained]] = {"qwen3_tts": Qwen3TTS, "csm": CSM}  # by a config's `model_type`
SONG_POSITIONS = 24_576  # the official model's context


class Talker(Pipeline[SpeechRequest]):
    """Text to speech. `model` is a `Qwen3TTS`, a `CSM`, any other `SpeechModel`, a hub id or a folder."""

    name = "talker"
    model_type = SpeechModel
    model: SpeechModel

    def open_checkpoint(self, *name: Any) -> Model:
        raw = Checkpoint("model.checkpoint", *name or [Qwen3TTS.default_checkpoint]).config()
        if (family := SPEECH_MODELS.get(str(raw.get("model_type")))) is None:
            raise raw.fault("model_type", " or ".join(map(repr, SPEECH_MODELS)))
        return family(*name)

    @property
    def speakers(self) -> list[str]:
        return list(self.model.speakers)

    @property
    def languages(self) -> list[str]:
        return list(self.model.languages)

    def prepare_voice(
        self,
        ref_audio: Recording,
        ref_text: str | None = None,
        *,
        xvector_only: bool = False,
        ref_pad_seconds: float | None = None,
        ref_trim: bool = False,
        speaker: Speaker | None = None,
        whisper: str | os.PathLike = DEFAULT_WHISPER,
    ) -> Voice:
        """Encode a reference once, for any number of requests. It loads only the encoders."""
        fields = {"xvector_only": xvector_only, "ref_pad_seconds": ref_pad_seconds, "ref_trim": ref_trim}
        prepare = partial(self.model.prepare_voice, self.setup, ref_audio=ref_audio, ref_text=ref_text, speaker=speaker)
        return self.run_explained(partial(prepare, whisper=whisper, **fields))


class Dialogue(Pipeline[DialogueRequest]):
    """A script to sound. `model` is a `Dia2`, a hub id or a folder."""

    name = "dialogue"
    model_type = Dia2


class Music(Pipeline[MusicRequest]):
    """Endless music that can be steered. `model` is a `MagentaRT2`, a hub id or a folder."""

    name = "music"
    model_type = MagentaRT2


class Song(Pipeline[SongRequest]):
    """One song at a time. With `low_memory`, only the phase that runs has its weights on the device."""

    name = "song"
    model_type = YuE2

    @validated("pipeline.")
    def __init__(
        self, model: YuE2 | str | os.PathLike | None = None, *, low_memory: bool = False, **parts: Any
    ) -> None:
        if (rows := validate("batch.rows", parts.get("rows", 1), Rows)) != 1:
            raise InputError(f"batch.rows is {rows}, and a song's flow takes the whole device. Set it to 1.")
        defaults: dict[str, Any] = {"cache": FlashCache(capacity=SONG_POSITIONS), "sampler": TopP()}
        super().__init__(model, **parts | {key: part for key, part in defaults.items() if parts.get(key) is None})
        self.setup.low_memory = low_memory


class LM(Pipeline[TextRequest]):
    """A language model, a token a frame. `model` is a `CausalLM`, a `TorchLM`, a hub id or a folder."""

    name = "lm"
    model_type = LanguageModel

    def open_checkpoint(self, *name: Any) -> Model:
        return CausalLM(*name)
