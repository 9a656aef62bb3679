"""Where each public name lives."""

# ruff: noqa: F401

from .components.cache.attention import AttentionCache
from .components.cache.options import FlashCache, StaticCache, WindowedCache
from .components.codecs.mimi import Mimi
from .components.codecs.oobleck import YuE2VAE
from .components.codecs.qwen3_tts import Qwen3TTSCodec
from .components.codecs.spectrostream import SpectroStream
from .components.errors import CaptureError, CheckpointError, GenerationError, InputError, StepgraphError
from .components.graph.function_runner import GraphRunner
from .components.graph.policy import Eager, PerLayer, PerStage, WholeStep
from .components.kernels.choice import AutoKernels, TorchKernels, TritonKernels
from .components.sampling.samplers import Greedy, TopK, TopP
from .components.sampling.token_sampler import TokenSampler
from .pipelines.engine.async_stream import AsyncStream
from .pipelines.engine.sequence import Chunk, Generation
from .pipelines.engine.stream import Stream
from .pipelines.models.dia2.model import Dia2
from .pipelines.models.dia2.pipeline import Dialogue
from .pipelines.models.dia2.request import DialogueRequest
from .pipelines.models.lm.causal_lm import CausalLM
from .pipelines.models.lm.pipeline import LM
from .pipelines.models.lm.request import TextRequest
from .pipelines.models.lm.torch_lm import TorchLM
from .pipelines.models.magenta.model import MagentaRT2
from .pipelines.models.magenta.pipeline import Music
from .pipelines.models.magenta.request import MusicRequest
from .pipelines.models.qwen3_tts.model import Qwen3TTS
from .pipelines.models.qwen3_tts.pipeline import Talker
from .pipelines.models.qwen3_tts.request import SpeechRequest
from .pipelines.models.qwen3_tts.voice import Voice
from .pipelines.models.yue2.model import YuE2
from .pipelines.models.yue2.pipeline import Song
from .pipelines.models.yue2.request import SongRequest
