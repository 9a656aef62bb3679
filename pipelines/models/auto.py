"""The named pipelines. Each is a `Pipeline` with a default model, which a hub id or a folder can stand for."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ...components.audio.recording import Recording
from ...components.cache.options import Cache, FlashCache
from ...components.codecs.oobleck import YuE2VAE
from ...components.errors import InputError
from ...components.graph.policy import GraphPolicy
from ...components.kernels.base import KernelChoice
from ...components.loading.checkpoint import Checkpoint
from ...components.runtime.rows import Rows
from ...components.sampling.noise import Vocabulary
from ...components.sampling.samplers import Sampler, TopP
from ...components.validation import validate
from ..model import Model, Pretrained
from ..pipeline import Pipeline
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


def _opened(model: Any, kind: Callable[..., Model]) -> Any:
    return kind() if model is None else kind(model) if isinstance(model, str | os.PathLike) else model


def _speech_model(checkpoint: str | os.PathLike = Qwen3TTS.default_checkpoint) -> Model:
    raw = Checkpoint("model.checkpoint", checkpoint).config()
    if str(raw.get("model_type")) not in SPEECH_MODELS:
        raise raw.fault("model_type", " or ".join(map(repr, SPEECH_MODELS)))
    return SPEECH_MODELS[raw.get("model_type")](checkpoint)


class Talker(Pipeline[SpeechRequest]):
    """Text to speech. `model` is a `Qwen3TTS`, a `CSM`, any other `SpeechModel`, a hub id or a folder."""

    name = "talker"
    model: SpeechModel

    def open_model(self, model: Any) -> Model:
        return self.require("model", _opened(model, _speech_model), SpeechModel, "Qwen3TTS, a CSM or a SpeechModel")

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
        ref_pad_seconds: float = 0.0,
        ref_trim: bool = False,
        speaker: Speaker | None = None,
    ) -> Voice:
        """Encode a reference once, for any number of requests. It loads only the encoders."""
        fields = {"xvector_only": xvector_only, "ref_pad_seconds": ref_pad_seconds, "ref_trim": ref_trim}
        prepare = partial(self.model.prepare_voice, self.setup, ref_audio=ref_audio, ref_text=ref_text, speaker=speaker)
        return self.run_explained(partial(prepare, **fields))


class Dialogue(Pipeline[DialogueRequest]):
    """A script to sound. `model` is a `Dia2`, a hub id or a folder."""

    name = "dialogue"

    def open_model(self, model: Any) -> Model:
        return self.require("model", _opened(model, Dia2), Dia2)


class Music(Pipeline[MusicRequest]):
    """Endless music that can be steered. `model` is a `MagentaRT2`, a hub id or a folder."""

    name = "music"

    def open_model(self, model: Any) -> Model:
        return self.require("model", _opened(model, MagentaRT2), MagentaRT2)


class Song(Pipeline[SongRequest]):
    """One song at a time. With `low_memory`, only the phase that runs has its weights on the device."""

    name = "song"

    def __init__(
        self,
        model: YuE2 | str | os.PathLike | None = None,
        *,
        codec: YuE2VAE | None = None,
        graph: GraphPolicy | None = None,
        cache: Cache | None = None,
        kernels: KernelChoice | None = None,
        sampler: Sampler | None = None,
        device: str | torch.device = "auto",
        dtype: str | torch.dtype = "auto",
        rows: int = 1,
        low_memory: bool = False,
    ) -> None:
        if validate("batch.rows", rows, Rows) != 1:
            raise InputError(f"batch.rows is {rows}, and a song's flow takes the whole device. Set it to 1.")
        validate("pipeline.low_memory", low_memory, bool)
        cache, sampler = cache or FlashCache(capacity=SONG_POSITIONS), sampler or TopP()
        super().__init__(
            model, codec=codec, graph=graph, cache=cache, kernels=kernels, sampler=sampler, device=device, dtype=dtype
        )
        self.setup.low_memory = low_memory

    def open_model(self, model: Any) -> Model:
        return self.require("model", _opened(model, YuE2), YuE2)


class LM(Pipeline[TextRequest]):
    """A language model, a token a frame. `model` is a `CausalLM`, a `TorchLM`, a hub id or a folder."""

    name = "lm"

    def open_model(self, model: Any) -> Model:
        opened = self.require("model", _opened(model, CausalLM), LanguageModel, "CausalLM or a TorchLM")
        validate(f"{type(opened).__name__}.vocabulary", getattr(opened, "vocabulary", None), Vocabulary)
        return opened
