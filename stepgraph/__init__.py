"""Autoregressive audio models, as fast as a GPU allows.

The names in `__all__` are the public API. Modules below this one are internal.
"""

# ruff: noqa: F403, F405

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

_ROOT = Path(__file__).resolve().parent
if not (_ROOT / "components").is_dir():  # in a checkout the subpackages stand beside this folder
    __path__.append(str(_ROOT.parent))

__version__ = "0.1.0"
__all__ = [
    "LM",
    "AsyncStream",
    "AttentionCache",
    "AutoKernels",
    "CaptureError",
    "CausalLM",
    "CheckpointError",
    "Chunk",
    "Dia2",
    "Dialogue",
    "DialogueRequest",
    "Eager",
    "FlashCache",
    "Generation",
    "GenerationError",
    "GraphRunner",
    "Greedy",
    "InputError",
    "MagentaRT2",
    "Mimi",
    "Music",
    "MusicRequest",
    "PerLayer",
    "PerStage",
    "Qwen3TTS",
    "Qwen3TTSCodec",
    "Song",
    "SongRequest",
    "SpectroStream",
    "SpeechRequest",
    "StaticCache",
    "StepgraphError",
    "Stream",
    "Talker",
    "TextRequest",
    "TokenSampler",
    "TopK",
    "TopP",
    "TorchKernels",
    "TorchLM",
    "TritonKernels",
    "Voice",
    "WholeStep",
    "WindowedCache",
    "YuE2",
    "YuE2VAE",
]

if TYPE_CHECKING:
    from stepgraph._api import *


def __getattr__(name: str) -> Any:
    """Import torch with the first public name, so that `stepgraph --help` and config errors are quick."""
    if name not in __all__:
        raise AttributeError(f"module 'stepgraph' has no attribute {name!r}")
    return getattr(import_module("stepgraph._api"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
