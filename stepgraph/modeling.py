"""`stepgraph.modeling` has the names for writing a model, beyond those of `stepgraph` itself.

A model has two parts. Its `Model` lives on the host, checks requests and writes prompts. Its `Network` lives on the
device, and holds the weights and the tensor code. The built-in models use only these names, those of `stepgraph`, the
optional `stepgraph.model_tools` and their own codecs.

Shapes are written in square brackets, and these words have fixed meanings:

- A *frame* is the codes of one stretch of sound, and a *step* draws one frame.
- A *piece* is a part of a long text that the model speaks in one go.
- A *sequence* is what the model generates from one prompt. A request has one for each piece.
- A *slot* holds one running sequence. In a batch, a sequence takes one *row* for each branch of guidance.
- A *position* is one place in the KV cache.
- A *stream* is one kind of id that a position holds, such as one codebook's codes, or text.
- The *feed* is input that a sequence reads while it generates, such as text at one token a step.
- The *prefill* is the pass that reads a prompt into the cache, before the first step.
"""

from .components.cache.kv_cache import KVCache
from .components.cache.options import Cache
from .components.codecs.base import Codec, random_weights
from .components.codecs.output import Chunks, Launch, Output
from .components.graph.placement import Placement, StreamedLayer
from .components.graph.step import Segment, Stage, Step
from .components.kernels.base import Attention, Kernels, Linear, Norm, bytes_of, tensors_of
from .components.layers.config import HEAD, TABLE, LayerNames, attention_sizes
from .components.layers.decoder import CrossAttention, Decoder, Layer
from .components.layers.rope import rope_frequencies, split_rope_pairs
from .components.loading.checkpoint import GENERATION_CONFIG, RawConfig
from .components.loading.content_ids import id_of_files, id_of_folder, id_of_own_module, id_of_values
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
from .pipelines.contract.request import Request, SpokenRequest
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
from .pipelines.speech.narrator import Narrator, PieceWriter, Take
from .pipelines.speech.planner import plan_speech
from .pipelines.speech.prompted_pieces import Prompter
from .pipelines.speech.reference import Reference
from .pipelines.text.cutters import Cut, Cuts, Cutter, Passage, SentenceCutter
from .pipelines.text.planner import Piece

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
    "Codec",
    "CrossAttention",
    "CudaStream",
    "Cut",
    "Cuts",
    "Cutter",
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
    "Narrator",
    "Norm",
    "Output",
    "OwnCache",
    "Passage",
    "Pause",
    "Phase",
    "Piece",
    "PieceWriter",
    "Placement",
    "PlanItem",
    "Prompter",
    "Quantization",
    "RandomWeights",
    "RawConfig",
    "Reference",
    "Rendering",
    "Request",
    "RowState",
    "Sampling",
    "Segment",
    "SentenceCutter",
    "Setup",
    "Shapes",
    "SlotResources",
    "SpokenRequest",
    "Stage",
    "Step",
    "StreamedLayer",
    "Take",
    "Update",
    "WeightReader",
    "Weights",
    "attention_sizes",
    "biased_shapes",
    "bytes_of",
    "delay_frames",
    "id_of_files",
    "id_of_folder",
    "id_of_own_module",
    "id_of_values",
    "plan_speech",
    "random_weights",
    "rope_frequencies",
    "split_rope_pairs",
    "tensors_of",
    "upload",
]
