"""YuE2 as an option of the `model` group."""

import logging
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from ....components.cache.options import Cache
from ....components.codecs.base import CodecSpec
from ....components.codecs.oobleck import YuE2VAE
from ....components.codecs.output import Output
from ....components.graph.placement import Placement
from ....components.kernels.base import Kernels
from ....components.layers.config import HEAD, TABLE
from ....components.loading.checkpoint import Checkpoint, RawConfig
from ....components.loading.rank_tokenizer import RankTokenizer
from ....components.loading.tokenizer import DummyTokenizer
from ....components.loading.weights import Shapes, WeightReader
from ....components.runtime.streams import CudaStream
from ....components.sampling.samplers import SamplingValues, TopP
from ...contract.model import AudioModel, Pretrained
from ...contract.network import Network
from ...contract.plan import Plan, PlanItem
from ...contract.setup import Setup
from .acoustic_decoder import AcousticDecoder, Flow
from .config import TEXT_IDS, YuE2Config
from .network import read_network
from .plan import SongPlan
from .request import SongRequest
from .section_tags import odd_tags
from .sequences import SongSequences

log = logging.getLogger(__name__)

TOKENIZER_FILE, PUBLISHED_VAE = "qwen.tiktoken", "m-a-p/YuE2-Vae"
DEMO_STYLE = "English, folk, acoustic guitar, warm voice, 96 BPM"
DEMO_LYRICS = "[Verse]\nThe ferry leaves at seven\nThe gulls are on the line\n\n[Chorus]\nRow me, row me home"
IDLE_POSITIONS = 8192  # of a low-memory pipeline's cache, until a song says what it needs
MOST_NAMED_TAGS = 5


class YuE2(Pretrained, AudioModel):
    """M-A-P's YuE2, which makes a song from a style and lyrics in a `Song` pipeline.

    Its arguments are those of `Pretrained`. The default checkpoint, `m-a-p/YuE2-3B`, is for non-commercial use.
    """

    default_checkpoint = "m-a-p/YuE2-3B"
    files = (TOKENIZER_FILE,)
    request_type = SongRequest
    codec_type = YuE2VAE
    streams_codes = False
    max_branches = 2  # guidance's has a shorter prompt
    memory_remedy = "Set pipeline.low_memory=true, lower max_frames or codec.tile_frames, or use a freer device."
    codebooks = 1
    sampler = TopP()
    sampling: Mapping[str, SamplingValues | None] = {  # the original's, which it reads from no file
        "main": SamplingValues(temperature=1.0, top_k=100, top_p=0.95, repetition_penalty=1.2, penalty_window=50)
    }

    def configure(self, raw: RawConfig) -> Shapes:
        self.config = YuE2Config(raw)
        self.cache_sizes = self.config.tokens.cache_sizes
        self.tied_tensors = (TABLE, HEAD) if self.config.tied else ()
        vae = Checkpoint("codec.checkpoint", PUBLISHED_VAE)
        self.codec = CodecSpec(1, self.config.latent_width, vae, random=self.weights == "random")
        return self.config.shapes()

    def open_files(self, folder: Path | None) -> None:
        self.tokenizer = RankTokenizer(folder / TOKENIZER_FILE, TEXT_IDS) if folder else DummyTokenizer(TEXT_IDS)

    def first_cache(self, setup: Setup) -> tuple[Cache, int]:
        cache = setup.cache.within(self.config.context)
        return (cache.within(IDLE_POSITIONS), 1) if setup.low_memory else (cache, self.max_branches)

    def load(self, reader: WeightReader) -> Network:
        return read_network(self.config, reader)

    def load_output(self, setup: Setup, ops: Kernels, placement: Placement, stream: CudaStream) -> Output:
        reader = WeightReader(self.source, setup.device, setup.dtype)  # never int8: arithmetic is the flow's limit
        decoder = AcousticDecoder(partial(Flow.read, self.config, reader), setup, ops, stream)
        placement.keep(decoder.resident_bytes)
        return decoder

    def demo(self, fields: dict[str, Any]) -> dict[str, Any]:
        if all(value is None for value in fields.values()):
            return {"style": DEMO_STYLE, "lyrics": DEMO_LYRICS}
        return {"style": None, "lyrics": None} | fields

    def plan(self, request: SongRequest, setup: Setup) -> Plan:
        plan, rate = (
            SongPlan(request, self.config, self.tokenizer.encode, self.weights == "random", setup),
            request.sample_rate or setup.codec.sample_rate,
        )
        song = SongSequences(plan, self.tokenizer.decode, rate, setup.low_memory, warns=self.weights != "random")

        def start() -> Iterator[PlanItem]:
            for line, nearest in list(odd_tags(request.lyrics).items())[:MOST_NAMED_TAGS]:
                log.warning("The lyrics have %r, which is passed on as it is. Did you mean %s?", line, nearest)
            return iter(song)

        return Plan(start, expected_frames=plan.max_frames, phases=song.phases, cache=plan.cache)
