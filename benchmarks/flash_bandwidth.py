"""How fast one token's attention reads a long cache: the talker's 28 layers in one graph, in bfloat16.

`python -m benchmarks.flash_bandwidth` prints it for each cache and each kind of kernels.
"""

import torch

from stepgraph import FlashCache, GraphRunner, StaticCache, TorchKernels, TritonKernels
from stepgraph.components.cache.kv_cache import CacheShape
from stepgraph.components.kernels.base import Attention, Norm
from stepgraph.components.runtime.memory import measure_bandwidth
from stepgraph.components.runtime.streams import CudaStream
from tests.support import batch_of

LAYERS, HEADS, KV_HEADS, HEAD_DIM, POSITIONS, REPLAYS = 28, 16, 8, 128, 8192, 100


def bytes_per_second(option, choice, positions=POSITIONS):
    device, dtype = torch.device("cuda", 0), torch.bfloat16
    kernels, shape = choice.select(device, dtype)[0], CacheShape(LAYERS, KV_HEADS, HEAD_DIM, device, dtype)
    cache = option(capacity=positions).allocate(shape, 1, prompt_pass=1)
    cache.storage.normal_()
    norm = Norm(torch.ones(HEAD_DIM, device=device, dtype=dtype), 1e-6)
    frequencies = (1e6 ** -(torch.arange(0, HEAD_DIM, 2, device=device) / HEAD_DIM)).repeat(2)
    attention = Attention(HEADS, KV_HEADS, HEAD_DIM, HEAD_DIM**-0.5, frequencies, norm, norm)
    batch = batch_of([0], [positions - 1], [1], device)
    qkv = torch.randn(1, 1, (HEADS + 2 * KV_HEADS) * HEAD_DIM, device=device, dtype=dtype)

    def attend(qkv):
        return [kernels.attend(qkv, attention, layer, batch) for layer in cache.layers][-1]

    with GraphRunner("attention", attend) as runner:
        runner(qkv)
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(REPLAYS):
            runner(qkv)
        end.record()
        end.synchronize()
    return 1e3 * REPLAYS * cache.storage.nbytes / start.elapsed_time(end)


if __name__ == "__main__":
    copy_rate, cache_bytes = (
        measure_bandwidth(CudaStream(torch.device("cuda", 0))),
        LAYERS * KV_HEADS * HEAD_DIM * POSITIONS * 4,
    )
    print(f"{torch.cuda.get_device_name()}: a copy moves {copy_rate / 1e9:.0f} GB/s")
    for choice in (TritonKernels, TorchKernels):
        for option in (FlashCache, StaticCache):
            rate = bytes_per_second(option, choice())
            shown = f"{1e3 * cache_bytes / rate:.3f} ms, {rate / 1e9:.0f} GB/s, {rate / copy_rate:.0%}"
            print(f"{choice.__name__:<14}{option.name:<8}{shown}")
