"""The names for writing a model, beyond those of `stepgraph` itself. `docs/model-contract.md` describes each one."""

from .components.cache.kv_cache import Cache, KVCache
from .components.codecs.output import Chunks, Launch, Output
from .components.graph.placement import Placement, StreamedLayer
from .components.graph.step import Segment, Stage, Step
from .components.kernels.base import Attention, Kernels, Linear, Norm, bytes_of, tensors_of
from .components.layers.config import HEAD, TABLE, LayerNames, attention_sizes
from .components.layers.decoder import CrossAttention, Decoder, Layer
from .components.layers.rope import rope_frequencies, split_rope_pairs
from .components.loading.checkpoint import GENERATION_CONFIG, RawConfig
from .components.loading.tokenizer import JSON_TOKENIZER_FILES, DummyTokenizer, JsonTokenizer
from .components.loading.weights import FileWeights, RandomWeights, Shapes, WeightReader, biased_shapes
from .components.runtime.rows import Batch, RowState
from .components.runtime.streams import CudaStream, upload
from .components.sampling.state import Guidance
from .pipelines.contract.markers import Pause
from .pipelines.contract.model import Model, Quantization, Weights
from .pipelines.contract.network import SlotResources
from .pipelines.contract.patterns import delay_frames
from .pipelines.contract.plan import UNKNOWN_FRAMES, PlanItem
from .pipelines.contract.prompt import NOTHING, CachedPrefix
from .pipelines.contract.results import Phase
from .pipelines.contract.sequence import (
    UNBOUNDED,
    FramedWord,
    Hooks,
    Limit,
    LoadedModel,
    OwnCache,
    Rendering,
    Sampling,
    Update,
)
from .pipelines.contract.setup import Setup
from .pipelines.speech.prompted_pieces import Prompter
from .pipelines.speech.reference import Reference

__all__ = [
    "GENERATION_CONFIG",
    "HEAD",
    "JSON_TOKENIZER_FILES",
    "NOTHING",
    "TABLE",
    "UNBOUNDED",
    "UNKNOWN_FRAMES",
    "Attention",
    "Batch",
    "Cache",
    "CachedPrefix",
    "Chunks",
    "CrossAttention",
    "CudaStream",
    "Decoder",
    "DummyTokenizer",
    "FileWeights",
    "FramedWord",
    "Guidance",
    "Hooks",
    "JsonTokenizer",
    "KVCache",
    "Kernels",
    "Launch",
    "Layer",
    "LayerNames",
    "Limit",
    "Linear",
    "LoadedModel",
    "Model",
    "Norm",
    "Output",
    "OwnCache",
    "Pause",
    "Phase",
    "Placement",
    "PlanItem",
    "Prompter",
    "Quantization",
    "RandomWeights",
    "RawConfig",
    "Reference",
    "Rendering",
    "RowState",
    "Sampling",
    "Segment",
    "Setup",
    "Shapes",
    "SlotResources",
    "Stage",
    "Step",
    "StreamedLayer",
    "Update",
    "WeightReader",
    "Weights",
    "attention_sizes",
    "biased_shapes",
    "bytes_of",
    "delay_frames",
    "rope_frequencies",
    "split_rope_pairs",
    "tensors_of",
    "upload",
]
