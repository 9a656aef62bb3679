from . import model_tools as model_tools, modeling as modeling, testing as testing
from .components.cache.attention import AttentionCache as AttentionCache
from .components.cache.eviction import Entries as Entries, EvictingCache as EvictingCache
from .components.cache.options import (
    FlashCache as FlashCache,
    StaticCache as StaticCache,
    WindowedCache as WindowedCache,
)
from .components.codecs.audio_vae import AudioVAE as AudioVAE
from .components.codecs.base import CodecSpec as CodecSpec
from .components.codecs.latent_mimi import LatentMimi as LatentMimi
from .components.codecs.mimi import Mimi as Mimi
from .components.codecs.oobleck import YuE2VAE as YuE2VAE
from .components.codecs.qwen3_tts import Qwen3TTSCodec as Qwen3TTSCodec
from .components.codecs.snac import SNAC as SNAC
from .components.codecs.spectrostream import SpectroStream as SpectroStream
from .components.codecs.torch_codec import TorchCodec as TorchCodec
from .components.errors import (
    CaptureError as CaptureError,
    CheckpointError as CheckpointError,
    GenerationError as GenerationError,
    InputError as InputError,
    StepgraphError as StepgraphError,
)
from .components.graph.function_runner import GraphRunner as GraphRunner
from .components.graph.step import Eager as Eager, PerLayer as PerLayer, PerStage as PerStage, WholeStep as WholeStep
from .components.kernels.choice import (
    AutoKernels as AutoKernels,
    NumbaKernels as NumbaKernels,
    TorchKernels as TorchKernels,
    TritonKernels as TritonKernels,
)
from .components.layers.config import DecoderConfig as DecoderConfig
from .components.layers.embedding import SummedEmbedding as SummedEmbedding
from .components.loading.checkpoint import Checkpoint as Checkpoint
from .components.sampling.draw import Draw as Draw
from .components.sampling.samplers import Greedy as Greedy, SamplingValues as SamplingValues, TopK as TopK, TopP as TopP
from .components.sampling.token_sampler import TokenSampler as TokenSampler
from .components.validation import between as between
from .pipelines.contract.latents import LatentDraw as LatentDraw, LatentHead as LatentHead
from .pipelines.contract.model import AudioModel as AudioModel, Pretrained as Pretrained
from .pipelines.contract.network import Head as Head, Network as Network, TorchHead as TorchHead
from .pipelines.contract.patterns import Delayed as Delayed, Flattened as Flattened, Parallel as Parallel
from .pipelines.contract.plan import Plan as Plan
from .pipelines.contract.prompt import Prompt as Prompt
from .pipelines.contract.request import Mark as Mark, SoundRequest as SoundRequest
from .pipelines.contract.results import Chunk as Chunk, Generation as Generation
from .pipelines.contract.sequence import Sequence as Sequence
from .pipelines.contract.torch_network import TorchNetwork as TorchNetwork
from .pipelines.models.auto import Talker as Talker
from .pipelines.models.csm import CSM as CSM
from .pipelines.models.dia2.model import Dia2 as Dia2
from .pipelines.models.dia2.pipeline import Dialogue as Dialogue
from .pipelines.models.dia2.request import DialogueRequest as DialogueRequest
from .pipelines.models.lm.causal_lm import CausalLM as CausalLM
from .pipelines.models.lm.orpheus import Orpheus as Orpheus
from .pipelines.models.lm.pipeline import LM as LM
from .pipelines.models.lm.request import TextRequest as TextRequest
from .pipelines.models.lm.token_speech import SpeechLM as SpeechLM
from .pipelines.models.lm.torch_lm import TorchLM as TorchLM, TorchSpeechLM as TorchSpeechLM
from .pipelines.models.magenta.model import MagentaRT2 as MagentaRT2
from .pipelines.models.magenta.pipeline import Music as Music
from .pipelines.models.magenta.request import MusicRequest as MusicRequest
from .pipelines.models.pocket_tts.model import PocketTTS as PocketTTS
from .pipelines.models.qwen3_tts.model import Qwen3TTS as Qwen3TTS
from .pipelines.models.small_voice.model import SmallVoice as SmallVoice
from .pipelines.models.voxcpm2.model import VoxCPM2 as VoxCPM2
from .pipelines.models.yue2.model import YuE2 as YuE2
from .pipelines.models.yue2.pipeline import Song as Song
from .pipelines.models.yue2.request import SongRequest as SongRequest
from .pipelines.pipeline import Pipeline as Pipeline
from .pipelines.speech.model import SpeechModel as SpeechModel
from .pipelines.speech.request import SpeechRequest as SpeechRequest
from .pipelines.speech.voice import Voice as Voice
from .pipelines.streams.async_stream import AsyncStream as AsyncStream
from .pipelines.streams.completions import Completed as Completed
from .pipelines.streams.stream import Stream as Stream

__version__: str
