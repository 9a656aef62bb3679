"""What each checkpoint can do, and in which languages. A refusal names one that can."""

from ....components.errors import InputError, brief
from ....components.text.languages import base_language
from ...speech.request import SpeechRequest
from .config import Qwen3TTSConfig

ISO_CODES = {  # ISO 639-1, then 639-2 and 639-3
    "chinese": ("zh", "zho", "chi", "cmn"),
    "english": ("en", "eng"),
    "french": ("fr", "fra", "fre"),
    "german": ("de", "deu", "ger"),
    "italian": ("it", "ita"),
    "japanese": ("ja", "jpn"),
    "korean": ("ko", "kor"),
    "portuguese": ("pt", "por"),
    "russian": ("ru", "rus"),
    "spanish": ("es", "spa"),
}
KIND_NAMES = {"custom_voice": "CustomVoice", "voice_design": "VoiceDesign", "base": "Base"}


def languages(config: Qwen3TTSConfig) -> list[str]:
    """Dialects come with their speakers, and can't be asked for."""
    return ["auto", *sorted(name for name in config.language_ids if "dialect" not in name)]


def language_named(name: str, config: Qwen3TTSConfig) -> str:
    """From a name in any letter case, or an ISO code with or without a region, as in `pt-BR`."""
    known, wanted = languages(config), name.strip().lower()
    code = base_language(name)
    for language in known:
        if wanted == language or code in ISO_CODES.get(language, ()):
            return language
    raise InputError(f"input.language is {brief(name)}. Choose one of: {', '.join(known)}, or its ISO code.")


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
