"""A codec that is an ordinary module: each code is a note, which rings on through the next frames."""

import math

import torch
import torch.nn.functional as F
from torch import nn

import stepgraph

NOTES, RATE, FRAME = 10, 16_000, 1600
RINGS = 3  # frames after its own
PENTATONIC = (0, 2, 4, 7, 9)


class Decoder(nn.Module):
    def __init__(self, codebooks):
        super().__init__()
        semitones = torch.tensor([12 * (n // 5) + PENTATONIC[n % 5] for n in range(NOTES)])
        hertz = 220 * 2 ** (semitones / 12 + torch.arange(codebooks)[:, None])
        seconds = torch.arange((1 + RINGS) * FRAME) / RATE
        fade = (200 * seconds).clamp(max=1) * (1 - seconds / seconds[-1]) ** 3
        self.register_buffer("notes", 0.15 * fade * torch.sin(2 * math.pi * hertz.reshape(-1, 1, 1) * seconds))

    def forward(self, codes):  # [rows, frames, codebooks] to [rows, channels, samples]
        struck = F.one_hot(codes, NOTES).flatten(2).mT.to(self.notes.dtype)
        return F.conv_transpose1d(struck, self.notes, stride=FRAME)[:, :, : codes.shape[1] * FRAME]


class Bells(stepgraph.TorchCodec):
    sample_rate, samples_per_frame = RATE, FRAME
    context, lookahead = RINGS, 0

    def build(self, spec):
        return Decoder(spec.codebooks)
