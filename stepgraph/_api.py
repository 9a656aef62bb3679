"""Where each public name lives."""

# ruff: noqa: F401

from stepgraph.components.cache.attention import AttentionCache
from stepgraph.components.cache.options import FlashCache, StaticCache, WindowedCache
from stepgraph.components.codecs.mimi import Mimi
from stepgraph.components.codecs.oobleck import YuE2VAE
from stepgraph.components.codecs.qwen3_tts import Qwen3TTSCodec
from stepgraph.components.codecs.spectrostream import SpectroStream
from stepgraph.components.errors import CaptureError, CheckpointError, GenerationError, InputError, StepgraphError
from stepgraph.components.graph.function_runner import GraphRunner
from stepgraph.components.graph.policy import Eager, PerLayer, PerStage, WholeStep
from stepgraph.components.kernels.choice import AutoKernels, TorchKernels, TritonKernels
from stepgraph.components.models.causal_lm import CausalLM
from stepgraph.components.models.dia2 import Dia2
from stepgraph.components.models.magenta import MagentaRT2
from stepgraph.components.models.qwen3_tts import Qwen3TTS
from stepgraph.components.models.torch_lm import TorchLM
from stepgraph.components.models.yue2 import YuE2
from stepgraph.components.sampling.samplers import Greedy, TopK, TopP
from stepgraph.components.sampling.token_sampler import TokenSampler
from stepgraph.pipelines.async_stream import AsyncStream
from stepgraph.pipelines.dialogue.pipeline import Dialogue
from stepgraph.pipelines.dialogue.request import DialogueRequest
from stepgraph.pipelines.job import Chunk, Generation
from stepgraph.pipelines.lm.pipeline import LM
from stepgraph.pipelines.lm.request import TextRequest
from stepgraph.pipelines.music.pipeline import Music
from stepgraph.pipelines.music.request import MusicRequest
from stepgraph.pipelines.song.pipeline import Song
from stepgraph.pipelines.song.request import SongRequest
from stepgraph.pipelines.stream import Stream
from stepgraph.pipelines.talker.pipeline import Talker
from stepgraph.pipelines.talker.request import SpeechRequest
from stepgraph.pipelines.talker.voice import Voice
