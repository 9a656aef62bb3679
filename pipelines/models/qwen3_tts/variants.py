"""Which checkpoint can do what. A refusal names one that can."""

from ....components.errors import InputError
from ...speech.request import SpeechRequest
from .config import Qwen3TTSConfig

KIND_NAMES = {"custom_voice": "CustomVoice", "voice_design": "VoiceDesign", "base": "Base"}


def _official(name: str, option: str) -> str:
    return f"Qwen/Qwen3-TTS-12Hz-{name} (model=qwen3_tts_{option})"


SMALL_CUSTOM, LARGE_CUSTOM = _official("0.6B-CustomVoice", "0.6b"), _official("1.7B-CustomVoice", "1.7b")
SMALL_BASE, LARGE_BASE = _official("0.6B-Base", "0.6b_base"), _official("1.7B-Base", "1.7b_base")
DESIGN = _official("1.7B-VoiceDesign", "1.7b_design")
BASE_BY_WIDTH = {1024: SMALL_BASE, 2048: LARGE_BASE}


def check_variant(request: SpeechRequest, config: Qwen3TTSConfig) -> None:
    kind = KIND_NAMES[config.kind]
    for key in ("voice", "ref_audio", "xvector_only"):
        if request.is_set(key) and config.kind != "base":
            raise InputError(f"input.{key} is set, but a {kind} model can't clone. Use {SMALL_BASE} or {LARGE_BASE}.")
    if request.speaker is not None and config.kind != "custom_voice":
        raise InputError(
            f"input.speaker is set, but a {kind} model has no named speakers. "
            f"Leave it out, or use {SMALL_CUSTOM} or {LARGE_CUSTOM}."
        )
    if (request.instruct or "").strip() and not config.takes_instruction:
        model = "a Base" if config.kind == "base" else f"the 0.6B {kind}"
        raise InputError(
            f"input.instruct is set, but {model} model takes no instruction. "
            f"Leave it out, or use {LARGE_CUSTOM} for a style, or {DESIGN} for a described voice."
        )
    if config.kind == "base" and request.voice is None and request.ref_audio is None:
        raise InputError(
            "A Base model has no voice of its own. Give input.ref_audio with input.ref_text, or a saved input.voice; "
            f"for ready voices, use {SMALL_CUSTOM}."
        )
