"""The names for writing a model's own network, beyond those of `stepgraph` itself. Importing this imports torch."""

from .components.cache.kv_cache import KVCache
from .components.graph.step import Segment
from .components.kernels.base import Kernels, Linear, Norm, tensors_of
from .components.layers.config import LayerNames
from .components.loading.checkpoint import GENERATION_CONFIG, RawConfig
from .components.loading.tokenizer import JSON_TOKENIZER_FILES, DummyTokenizer, JsonTokenizer
from .pipelines.contract.patterns import delay_frames
from .pipelines.contract.prompt import NOTHING
from .pipelines.contract.sequence import Hooks
