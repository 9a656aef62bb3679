"""A tiny speech model of continuous latents, with a codec of its own."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

import stepgraph
from stepgraph.components.loading.weights import RandomWeights

WIDTH, VALUES, FRAME = 16, 6, 640
BACKBONE = stepgraph.DecoderConfig("net", 2, WIDTH, 2, 1, 8, 24, 1e-6, (1.0, 0.3, 0.1, 0.01), (None, None))
SHAPES = {"text.weight": (258, WIDTH), "input.weight": (WIDTH, VALUES), "flow.weight": (VALUES, WIDTH)}
FIRST_BYTE = 2  # lower ids are the stop head's draws, and mark a latent


class HostWeights(RandomWeights):
    """They are drawn on the CPU, so that every device gets the same."""

    def fill(self, name, target):
        drawn = torch.empty_like(target, device="cpu")
        super().fill(name, drawn)
        target.copy_(drawn)


class Ripples(stepgraph.TorchCodec):
    """Each frame rings on through the next."""

    sample_rate, samples_per_frame, context = 8000, FRAME, 1

    def build(self, spec):
        return RippleDecoder()

    def encode(self, samples):
        return 10 * np.pad(samples, (0, -len(samples) % FRAME)).reshape(-1, FRAME)[:, :VALUES]


class RippleDecoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer(
            "waves", 0.05 * (torch.arange(1.0, VALUES + 1)[:, None, None] * torch.arange(2 * FRAME)).sin()
        )

    def forward(self, latents):
        return F.conv_transpose1d(latents.mT, self.waves, stride=FRAME)[:, :, :-FRAME]


@dataclass(frozen=True)
class Flow(stepgraph.LatentHead):
    linear: object
    norm: object

    def segments(self, ops, draw):
        def run():
            mean = ops.project(draw.hidden, self.linear, norm=self.norm)[:, 0]
            draw.out.copy_(5 * mean + 0.5 * draw.previous + draw.temperature * draw.noise)

        return [stepgraph.modeling.Segment(run, [self.linear.weight])]


@dataclass(eq=False, kw_only=True)
class MurmurNetwork(stepgraph.Network):
    text: torch.Tensor
    input: object

    def embed(self, ops, ids, batch):
        latents = ops.project(batch.latents.to(self.text.dtype), self.input)
        return torch.where(ids < FIRST_BYTE, latents, self.text[ids[:, :, 0]])


class Murmur(stepgraph.SpeechModel):
    """Its prompt is any voice's latents, and then the text's bytes."""

    checkpoint = "murmur"
    makes_latents = True
    needs_transcript = False
    codec_type = Ripples
    codebooks = VALUES
    cache_sizes = BACKBONE.cache_sizes
    speakers = ("hum",)
    source = HostWeights(BACKBONE.shapes() | SHAPES)
    codec = stepgraph.CodecSpec(VALUES, 0, stepgraph.Checkpoint("codec.checkpoint", "ripples"), False, encodes=True)

    def __init__(self, stop_above=1.0, closing_frames=1):
        self.sampling = {"main": stepgraph.SamplingValues(), "action": stepgraph.SamplingValues(temperature=0)}
        self.stop_above = stop_above
        self.closing_frames = closing_frames

    def load(self, reader):
        text, into, flow = reader.read("text.weight"), reader.linear("input"), reader.linear("flow")
        backbone = BACKBONE.load(reader, [text, into, flow])

        def stop_logits(hidden):
            return F.pad(F.rms_norm(hidden, (WIDTH,))[:, :, :1] - self.stop_above, (1, 0))

        stop = stepgraph.Head(stepgraph.TorchHead(stop_logits, 2), "action")
        head = Flow(flow, backbone.norm)
        return MurmurNetwork(backbone=backbone, heads=[stop], latent_head=head, text=text, input=into)

    def check(self, request):
        pass

    def prompter(self, request, voice):
        known = np.zeros((0, VALUES), np.float32) if voice is None else voice.codes

        def write(text, is_complete):
            ids = np.array([0] * len(known) + [FIRST_BYTE + byte for byte in text.encode()])[:, None]
            latents = np.pad(known, ((0, len(ids) - len(known)), (0, 0)))
            return stepgraph.Prompt([ids], latents=latents, shared=len(known), closing_frames=self.closing_frames)

        return write


def murmurer(model=None, **parts):
    parts = {"device": "cpu", "dtype": "float32", "cache": stepgraph.StaticCache(capacity=128)} | parts
    return stepgraph.Talker(model or Murmur(), **parts)
