"""Search the tiles of the projections and convolutions that `hopper_tiles.json` lacks, and add them to that file.

python -m benchmarks.tune_tiles

A projection is timed inside its stack of layers, since kernels overlap, and a convolution is timed alone. To search a
shape again, delete its line. A search of all shapes takes a few minutes on a Hopper card, and every core.
"""

import json
import os
import statistics
import zlib
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import cache, partial
from itertools import groupby, product
from multiprocessing import get_context

import torch
import triton
from triton import cdiv, next_power_of_2

from benchmarks.compile_real_shapes import META, compile_only
from stepgraph.cli.assemble import build_pipeline
from stepgraph.components.graph.placement import Placement
from stepgraph.components.graph.step import Segment
from stepgraph.components.kernels.base import tensors_of
from stepgraph.components.kernels.fused import projection_tiles, wide_tiles
from stepgraph.components.kernels.fused.kernels import FusedKernels
from stepgraph.components.kernels.fused.projection_tiles import HOPPER, HOPPER_FILE, key_of
from stepgraph.components.kernels.plain import convolve_unit_apart
from stepgraph.components.layers.decoder import Decoder
from stepgraph.components.loading.weights import RandomWeights, WeightReader
from stepgraph.components.runtime.rows import Batch
from tests.support import composed

BATCHES = (8, 16, 32, 64, 128, 256)  # tokens
STACKS = {  # of each model, by its overrides
    "model=qwen3_tts_1.7b": (8, 16, 32, 64, 96, 128, 192, 256, 512, 1024),
    "model=qwen3_tts_1.7b model.quantize=int8": (16, 32, 64, 128, 256, 512),
    "model=csm_1b": BATCHES,
    "pipeline=dialogue": BATCHES,
    "model=voxcpm2": (8, 16, 32, 64, 128, 256, 512),
    "pipeline=music": BATCHES[:-1],
    "model=orpheus_3b": BATCHES[:-1],
    "model=pocket_tts": BATCHES,
}
CODECS = ("model=qwen3_tts_1.7b", "model=csm_1b")
INT8_TILES = [  # rows, BLOCK_K, warps, stages
    (64, 128, 4, 3), (64, 128, 4, 5), (64, 256, 4, 2), (64, 256, 4, 3), (64, 128, 4, 4),
    (128, 128, 8, 3), (128, 128, 8, 4), (128, 256, 8, 2), (128, 256, 8, 3), (256, 128, 16, 3), (128, 128, 4, 3),
    (64, 256, 4, 4), (128, 128, 8, 6),
]  # fmt: skip
CHUNKS = ((1, 1), (1, 4), (2, 4), (4, 4), (8, 4), (16, 4), (32, 4), (64, 4))  # rows and frames
TILES = [  # BLOCK_M, columns, BLOCK_K, warps, stages
    (16, 16, 256, 4, 4), (16, 32, 256, 4, 3), (16, 64, 128, 4, 4), (32, 16, 256, 4, 3), (32, 32, 128, 4, 4),
    (16, 64, 64, 4, 6), (16, 128, 64, 4, 4), (32, 64, 128, 4, 4), (32, 128, 64, 4, 4),
    (16, 32, 256, 4, 5), (16, 64, 256, 4, 4),
    (64, 16, 128, 4, 5), (64, 32, 128, 4, 4), (64, 32, 256, 4, 4), (64, 64, 64, 4, 6),
    (64, 64, 128, 4, 3), (64, 64, 128, 4, 6), (64, 128, 64, 4, 4), (64, 128, 128, 4, 4), (128, 32, 128, 8, 5),
    (128, 64, 64, 4, 4), (128, 64, 128, 8, 4), (128, 128, 64, 4, 3), (128, 128, 64, 8, 3), (128, 128, 64, 8, 6),
    (128, 256, 64, 8, 4), (256, 128, 64, 8, 4), (256, 64, 64, 4, 3),
    (64, 32, 32, 4, 4), (64, 64, 32, 4, 4), (64, 128, 32, 4, 4), (128, 16, 32, 4, 4), (128, 32, 32, 4, 4),
    (128, 64, 32, 4, 4), (128, 128, 32, 4, 4), (128, 128, 32, 8, 4), (256, 128, 32, 8, 5),
]  # fmt: skip
WIDE_TILES = [  # tokens, columns, BLOCK_K, warps, stages
    (64, 32, 128, 4, 4), (64, 32, 128, 4, 8), (64, 32, 256, 4, 4), (64, 64, 256, 4, 3), (64, 64, 64, 4, 6),
    (64, 64, 128, 4, 3), (64, 64, 128, 4, 6), (64, 96, 128, 4, 4), (64, 128, 64, 4, 4), (64, 128, 128, 4, 4),
    (64, 192, 64, 4, 3), (64, 192, 64, 4, 6), (128, 64, 64, 4, 4), (128, 64, 128, 8, 4), (128, 96, 64, 8, 6),
    (128, 96, 64, 4, 4), (128, 128, 64, 4, 3), (128, 128, 64, 8, 3), (128, 128, 64, 8, 6), (128, 128, 128, 8, 3),
    (128, 192, 32, 4, 5), (128, 192, 64, 8, 5), (128, 256, 64, 8, 4), (256, 96, 64, 8, 4), (256, 128, 64, 8, 4),
    (256, 192, 64, 8, 4),
]  # fmt: skip
PARTS = (1, 2, 3, 4, 6, 8)
STACK_PROGRAMS = 528  # the most that a stack's candidate may have
HELD_BYTES = 200 * 1024  # of shared memory
LAYERS = 5  # of a stack, which is more weights than the L2 cache holds
TOLERANCE, STACK_TOLERANCE = 0.02, 0.004  # so near the best will do if others use it too: each costs a compilation
POSITION = 8  # of each row, which keeps attention's share of a stack's time small
KNOWN = dict(HOPPER)
KEPT = []
PDL_KERNELS = FusedKernels(pdl=True, exact=False, hopper=True)


class Recorder:
    """Kernels that note each projection with tiles to choose: its tokens, its candidates and its call."""

    def __init__(self, in_stack):
        self.problems, self._in_stack = {}, in_stack

    def __getattr__(self, name):
        return partial(self._call, name)

    def convolve_unit(self, x, unit, then, activated, residual, keep):
        """A unit that is not fused is two convolutions, which have tiles to choose."""
        is_fused = wide_tiles.for_unit(activated.shape[0] * activated.shape[1], unit) is not None
        run = PDL_KERNELS.convolve_unit if is_fused else partial(convolve_unit_apart, self)
        run(x, unit, then, activated, residual, keep)

    def _call(self, name, *args, **options):
        call = partial(getattr(PDL_KERNELS, name), *args, **options)
        if name in ("project", "add_projection", "convolve"):
            x, linear = args[:2]
            role = "added" if name == "add_projection" else "gated" * (options.get("activation") == "swiglu")
            tokens, key = len(x) * (x.shape[1] - linear.left_context), key_of(linear, role)
            if key not in self.problems and linear.scale is not None:
                self.problems[key] = tokens, list(int8_candidates(tokens, linear, role)), call
            elif key not in self.problems and (linear.taps > 1 or tokens > 2):
                found = list(gemm_candidates(tokens, linear, role, self._in_stack))
                if name != "convolve" and linear.taps == 1:
                    found += other_candidates(tokens, x, linear, role, options)
                self.problems[key] = tokens, found, call
        return call()


def gemm_candidates(tokens, linear, role, in_stack):
    outputs, inputs, gated = linear.outputs, linear.inputs, role == "gated"
    for (m, columns, k, warps, stages), parts in product(TILES, PARTS if role == "added" else (1,)):
        programs = cdiv(tokens, m) * cdiv(outputs, columns) * parts
        too_few = programs < 48 and m * columns > 16 * 32 and (k > 32 or m * columns > 64 * 32)
        too_many = programs > (STACK_PROGRAMS if in_stack else 2112) and m * columns < 64 * 128 and columns < outputs
        padded = m > max(next_power_of_2(tokens), 16) or columns > max(next_power_of_2(outputs), 16) or k > 2 * inputs
        uneven = parts > 1 and (
            inputs % (parts * k) or not 90 < programs <= 264 or columns < 32 or linear.bias is not None
        )
        if not (too_few or too_many or padded or uneven or (k == 32 and inputs > 192) or (gated and columns == 16)):
            own = f"gemm {m} {columns // (1 + gated)} {k} {warps} {stages}" + f" x{parts}" * (parts > 1)
            yield from [own, own + " prefetch"] if in_stack else [own]


def int8_candidates(tokens, linear, role):
    if tokens >= 128:
        yield "cublas"
    blocks = sorted({min(max(tokens // share, 16), 256) for share in (1, 2, 4)})
    for m, (rows, k, warps, stages), parts in product(blocks, INT8_TILES, (1, 2, 4, 8) if role == "added" else (1,)):
        programs = cdiv(tokens, m) * linear.outputs // rows * parts
        fits = stages * k * (rows + 2 * m) <= HELD_BYTES and m * rows <= 4096 * warps
        if fits and 64 <= programs <= (264 if parts > 1 else STACK_PROGRAMS) and linear.inputs % (parts * k) == 0:
            yield f"int8 {m} {rows // (1 + (role == 'gated'))} {k} {warps} {stages}" + f" x{parts}" * (parts > 1)


def other_candidates(tokens, x, linear, role, options):
    found = ["cublas"] * (linear.bias is None and tokens > 16 and options.get("out") is None)
    if tokens <= 32:
        rule, normed = projection_tiles.choose(tokens, x, linear, role, False, False), options.get("norm") is not None
        m, n, k, _, held, _, warps, stages = rule.tile.values()
        own, norms = f"split_k {m} {n} {k} {warps} {stages}", {rule.norm_first, normed} if normed else [True]
        found += [own + flag + " norm_first" * first for first in norms for flag in (" held" * held, " prefetch")]
    if tokens > 8 and not options.get("accumulate"):
        found += wide_candidates(tokens, linear, role)
    return [*found, *held_candidates(tokens, linear, role)]


def wide_candidates(tokens, linear, role):
    for (m, columns, k, warps, stages), parts in product(WIDE_TILES, (1, 2, 4, 8) if role == "added" else (1,)):
        programs = cdiv(tokens, m) * cdiv(linear.outputs, columns) * parts
        fills_card = programs >= 64 and (parts == 1 or programs <= 264)
        is_too_small = programs > STACK_PROGRAMS and m * columns < 128 * 128
        is_padded = m > max(next_power_of_2(tokens), 64)
        is_uneven = linear.inputs % (parts * k) or (parts > 1 and linear.bias is not None)
        if fills_card and not (is_padded or is_too_small or is_uneven):
            yield f"wide {m} {columns // (1 + (role == 'gated'))} {k} {warps} {stages}" + f" x{parts}" * (parts > 1)


def held_candidates(tokens, linear, role):
    m, n = max(next_power_of_2(tokens), 8), 32 if role == "gated" else 64
    for k, warps, flag in product((256, 512, 1024), (4, 8), ("", " prefetch")):
        parts, rest = divmod(linear.inputs, k)
        fits = m <= 64 and 2 * k * (64 + m) <= HELD_BYTES and not rest and not linear.outputs % 64
        too_many = linear.outputs // 64 * parts > STACK_PROGRAMS
        if fits and not too_many and (parts == 1 or (role == "added" and linear.bias is None)):
            yield f"held {m} {n} {k} {warps} 1" + f" x{parts}" * (parts > 1) + flag


def stacks_of(holder):
    """Yield each stack of layers in a network."""
    if isinstance(holder, Decoder):
        yield holder
    elif isinstance(holder, list | tuple):
        for part in holder:
            yield from stacks_of(part)
    elif is_dataclass(holder):
        yield from stacks_of([getattr(holder, field.name) for field in fields(holder)])


def workloads(device):
    """Each is a function of the kernels that gives a list of calls, and whether those are timed together."""

    def batch(rows, position, steps):
        slots = torch.arange(rows, device=device)
        return Batch(slots, torch.full_like(slots, position), torch.full_like(slots, steps))

    def calls_of(make, *args):
        return lambda kernels: [segment.run for segment in make(kernels, *args)]

    for overrides in STACKS:
        pipeline = build_pipeline(composed("model.weights=random", "device=cpu", *overrides.split()))
        model = pipeline.model
        network = model.load(WeightReader(model.source, device, torch.bfloat16, model.int8, Placement(device)))
        stacks = {tuple(weight.shape for weight in tensors_of(each.layers[0])): each for each in stacks_of(network)}
        for whole, rows in product(stacks.values(), STACKS[overrides]):
            stack = Decoder(whole.layers[:LAYERS], None)
            hidden = stack.new_hidden(rows, 1).normal_()
            cache = stack.new_cache(rows, 2 * POSITION)
            cross_qkv = hidden.new_empty(LAYERS, rows, 1, stack.layers[0].qkv.outputs).normal_()
            yield calls_of(stack.segments, hidden, cache, batch(rows, POSITION, 1), cross_qkv), True
        for rows in STACKS[overrides] if overrides in CODECS[:1] else ():
            heads = network.heads[1:]
            yield calls_of(logits_of, network, heads[0].depth.new_hidden(rows, 1).normal_(), heads), True
        if overrides not in CODECS:
            continue
        decoder = pipeline.setup.codec.read_decoder(pipeline.setup.codec.reader(device, torch.bfloat16), 64)
        for rows, frames in CHUNKS:
            codes = torch.randint(2048, (rows, frames, decoder.codebooks), device=device)
            audio = torch.zeros(rows, frames * decoder.samples_per_frame, 1, device=device)
            yield calls_of(segments_of, decoder, codes, batch(rows, 40, frames), audio), False


def logits_of(kernels, network, hidden, heads):
    return [Segment(partial(network.logits, kernels, hidden, head)) for head in heads]


def segments_of(kernels, decoder, *args):
    return decoder.step(kernels, *args).segments


def problems_of(calls_for, in_stack):
    HOPPER.clear()
    HOPPER.update(KNOWN)
    recorder = Recorder(in_stack)
    for call in calls_for(recorder):
        call()
    return {key: problem for key, problem in recorder.problems.items() if key not in KNOWN}


def compile_share(number, workers):
    """On the meta device. Triton's cache on the disk then serves the process that times."""
    RandomWeights.fill, compile_kernel = lambda *_: None, compile_only({})

    def own_share(kernel, grid):
        def launch(*args, **options):
            sizes = []
            if kernel.__name__ not in ("gemm", "int8_gemm"):
                sizes = [value for value in args[-6:] if isinstance(value, int)]
            if zlib.crc32(f"{options} {sizes}".encode()) % workers == number:
                compile_kernel(kernel, grid)(*args, **options)

        return launch

    triton.JITFunction.__getitem__ = own_share
    for workload in workloads(META):
        for key, (tokens, found, call) in problems_of(*workload).items():
            for candidate in found:
                HOPPER[key] = {str(tokens): candidate}
                call()


@cache
def graph_pool():
    return torch.cuda.graph_pool_handle()


def microseconds(calls):
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin(pool=graph_pool())
    try:
        for call in calls:
            call()
    finally:
        graph.capture_end()
    KEPT[:] = [*KEPT[:1], graph]  # a pool lives as long as one of its graphs
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(6)]
    for mark in marks:
        graph.replay()
        mark.record()
    mark.synchronize()
    return 1e3 * statistics.median(map(torch.cuda.Event.elapsed_time, marks, marks[1:]))


def measure(calls_for, in_stack, times):
    """Each projection in turn, beside the best so far of the others, and then its best few again."""
    problems, calls = problems_of(calls_for, in_stack), calls_for(PDL_KERNELS)
    for key, (tokens, _, _) in list(problems.items()):
        if known := times[key].get(str(tokens)):
            HOPPER[key] = {str(tokens): best(known)}
            del problems[key]
    for again in range(1 + in_stack):
        for key, (tokens, found, first) in problems.items():
            earlier, own = times[key].get(str(tokens), {}), {}
            for candidate in sorted(earlier, key=earlier.get)[:4] if again else found:
                HOPPER[key] = {str(tokens): candidate}
                with suppress(triton.OutOfResources):
                    (calls[-1] if in_stack else first)()  # compiles what only the last layer has
                    own[candidate] = microseconds(calls if in_stack else [first] * 4) / (len(calls) if in_stack else 4)
            HOPPER.pop(key, None)
            if own:
                is_final, least = again or not in_stack, min(own.values())
                kept = least * (1 + (STACK_TOLERANCE if in_stack else TOLERANCE)) if is_final else 2 * least
                times[key][str(tokens)] = {name: round(time, 2) for name, time in own.items() if time <= kept}
                HOPPER[key] = {str(tokens): best(own)}


def best(times):
    return min(times, key=times.get)


def choices(times):
    """The most common of each problem's good candidates."""
    uses, table = Counter(name for each in times.values() for good in each.values() for name in good), {}
    for key in sorted(filter(times.get, times)):
        chosen = [(tokens, max(times[key][tokens], key=uses.get)) for tokens in sorted(times[key], key=int)]
        table[key] = {[*run][-1][0]: name for name, run in groupby(chosen, key=lambda pair: pair[1])}
    return table


def search(all_workloads):
    """Return the table's new entries."""
    times = defaultdict(dict)
    with torch.inference_mode(), torch.cuda.stream(torch.cuda.Stream()):
        for workload in all_workloads:
            measure(*workload, times)
    return choices(times)


def write_table(table):
    lines = (f"{json.dumps(key)}: {json.dumps(table[key])}" for key in sorted(table))
    HOPPER_FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    workers = len(os.sched_getaffinity(0))
    with get_context("spawn").Pool(workers) as pool:
        pool.starmap(compile_share, [(number, workers) for number in range(workers)], chunksize=1)
    print("The candidates are compiled.", flush=True)
    write_table(KNOWN | search(workloads(torch.device("cuda", 0))))
