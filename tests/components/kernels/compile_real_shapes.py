"""Compile the kernels of every pipeline with no GPU, and print the shared memory of each."""

import json
import sys

import torch
import triton
from triton.backends.compiler import GPUTarget

from stepgraph import Eager, FlashCache, WindowedCache
from stepgraph.assemble import build
from stepgraph.components.codecs.decoder import TransformerCodecDecoder
from stepgraph.components.codecs.qwen3_tts_decoder import read_decoder
from stepgraph.components.graph.placement import Placement
from stepgraph.components.kernels.fused.kernels import FusedKernels
from stepgraph.components.loading.weights import WeightReader
from stepgraph.components.runtime.lane import Lane
from stepgraph.components.runtime.rows import HostSpan
from stepgraph.pipelines.dialogue.frames import DialogueFrames
from stepgraph.pipelines.lm.frames import TokenFrames
from stepgraph.pipelines.music.frames import MusicFrames
from stepgraph.pipelines.song.frames import Room, SongFrames
from stepgraph.pipelines.talker.frames import TalkerFrames
from tests.support import MetaWeights, composed

META = torch.device("meta")


class OfflineDriver:
    def __init__(self, capability):
        self.get_current_target = lambda: GPUTarget("cuda", capability, 32)
        self.get_current_device = lambda: 0
        self.get_current_stream = lambda device: 0


class CompileOnly(FusedKernels):
    def __init__(self, pdl):
        super().__init__(pdl=pdl)
        self.compiled = {}

    def _launch(self, kernel, grid, *args, **options):
        binary = kernel.warmup(*args, grid=grid, **options, PDL=self.pdl, launch_pdl=self.pdl)
        self.compiled[binary.hash] = binary


def compile_all(capability, dtype):
    triton.runtime.driver.set_active(OfflineDriver(capability))
    config, kernels = composed("model.weights=random"), CompileOnly(pdl=capability >= 90)
    model = build(config, "model")
    model.source = MetaWeights(model.source.shapes)
    weights = model.load(META, dtype, Placement(META))
    frames = TalkerFrames(model.layout, weights, kernels, WindowedCache(), Eager(), Lane(META), 1)
    lm = build(composed("pipeline=lm", "model.weights=random"), "model")
    lm.source = MetaWeights(lm.source.shapes)
    tokens = TokenFrames(lm, lm.load(META, dtype, Placement(META)), kernels, FlashCache(), Eager(), Lane(META), 1)
    frames._embed_prompt(0, 64)
    frames._prefill(0, 64)
    layout, source = build(config, "codec").open(build(config, "model"))
    codec = TransformerCodecDecoder(read_decoder(layout, WeightReader(MetaWeights(source.shapes), META, dtype)), 1, 4)
    codes, audio = torch.zeros(1, 4, 16, dtype=torch.int64, device=META), torch.zeros(1, 4 * 1920, 1, device=META)
    dia2 = build(composed("pipeline=dialogue", "model=dia2_1b", "model.weights=random"), "model")
    dia2.source = MetaWeights(dia2.source.shapes)
    weights = dia2.load(META, dtype, Placement(META))
    turns = DialogueFrames(dia2.layout, weights, kernels, WindowedCache(), Eager(), Lane(META), 1)
    mrt2 = build(composed("pipeline=music", "model.weights=random"), "model")
    mrt2.source = MetaWeights(mrt2.source.shapes)
    music = MusicFrames(
        mrt2.layout, mrt2.load(META, dtype, Placement(META)), kernels, FlashCache(), Eager(), Lane(META), 1
    )
    yue2 = build(composed("pipeline=song", "model.weights=random"), "model")
    yue2.source = MetaWeights(yue2.source.shapes)
    flow, latents = yue2.load_flow(META, dtype), torch.zeros(300, 64, device=META)
    next(flow.solve(kernels, latents, flow.decoder.new_cache(1, 400).storage[:, :, 0], 1))
    load, room = lambda: yue2.load_tokens(META, dtype, Placement(META)), Room(FlashCache(capacity=8192), 1)
    song = SongFrames(load, room, False, 8192, kernels, Eager(), Lane(META))
    span = HostSpan(1, META)
    for step in (
        frames.step(span),
        tokens.step(span),
        turns.step(span, 2),
        music.step(span, 3),
        song.step(span),
        codec.step(kernels, codes, span, audio),
    ):
        for segment in step.segments:
            segment.run()
    return list(kernels.compiled.values())


if __name__ == "__main__":
    binaries = compile_all(int(sys.argv[1]), torch.bfloat16)
    print(json.dumps([(b.name, b.metadata.shared, "griddepcontrol.wait" in b.asm["ptx"]) for b in binaries]))
