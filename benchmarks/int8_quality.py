"""What `model.quantize=int8` costs the trained SmolLM2, through the decoder core in float32.

python -m benchmarks.int8_quality [--plain]

It runs on the compiled kernels for a CPU, which also round each product's inputs, or with --plain on their twins.
"""

import sys
from pydoc_data.topics import topics

import torch
import torch.nn.functional as F

from stepgraph import CausalLM, NumbaKernels
from stepgraph.components.kernels.plain import PlainKernels
from stepgraph.components.loading.weights import WeightReader
from tests.support import batch_of

CPU = torch.device("cpu")
TEXT = "\n".join(text for _, text in sorted(topics.items()))  # Python's language reference, as Python ships it


def logits_of(kernels, network, ids):
    batch = batch_of([0], [0], [len(ids)], CPU)
    hidden = network.embed(kernels, ids[None, :, None], batch)
    for segment in network.layers(kernels, hidden, network.backbone.new_cache(1, len(ids)), batch):
        segment.run()
    return kernels.project(hidden, network.heads[0].linear, norm=network.backbone.norm)[0]


@torch.inference_mode()
def compare(windows, tokens, is_plain=False):
    """The perplexity without int8 and with it, and the share of tokens at which both would pick the same."""
    kernels = PlainKernels() if is_plain else NumbaKernels().select(CPU, torch.float32)[0]
    models = [CausalLM(), CausalLM(quantize="int8")]
    networks = [model.load(WeightReader(model.source, CPU, torch.float32, model.int8)) for model in models]
    ids = torch.tensor(models[0].encode(TEXT[: 8 * windows * tokens], False))[: windows * tokens].view(windows, tokens)
    losses, agreement = torch.zeros(2), 0.0
    for window in ids:
        own, rounded = (logits_of(kernels, network, window[:-1]) for network in networks)
        losses += torch.stack([F.cross_entropy(logits, window[1:]) for logits in (own, rounded)]) / windows
        agreement += (own.argmax(1) == rounded.argmax(1)).float().mean().item() / windows
    return *losses.exp().tolist(), agreement


if __name__ == "__main__":
    own, rounded, agreement = compare(windows=32, tokens=1024, is_plain="--plain" in sys.argv)
    print(f"perplexity {own:.3f}, with int8 {rounded:.3f} ({rounded / own - 1:+.2%}); top-1 agreement {agreement:.1%}")
