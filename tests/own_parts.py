"""A model, a codec and caches of the tests' own, from public names alone."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

import stepgraph

WIDTH, HEADS, CODES, FIRST_CODE, END = 16, 2, 24, 257, 256


class Block(nn.Module):
    """Attention and the MLP side by side, which the decoder core lacks."""

    def __init__(self):
        super().__init__()
        self.norm, self.qkv = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 24), nn.ReLU(), nn.Linear(24, WIDTH))

    def forward(self, hidden, positions, attend):
        x = self.norm(hidden)
        mixed = attend(*(3 * self.qkv(x)).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4))
        return hidden + mixed.transpose(1, 2).flatten(2) + self.mlp(x)


class Module(nn.Module):
    def __init__(self, vocabulary):
        super().__init__()
        self.tokens, self.places = nn.Embedding(vocabulary, WIDTH), nn.Embedding(512, WIDTH)
        self.layers = nn.ModuleList([Block(), Block()])
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, vocabulary))

    def embed(self, ids, positions):
        return self.tokens(ids) + self.places(positions)

    @torch.no_grad()
    def forward(self, ids, visible=None):
        """With no cache. `visible` is bool `[tokens, tokens]`."""

        def attend(query, key, value):
            return F.scaled_dot_product_attention(query, key, value, visible, is_causal=visible is None)

        hidden = self.embed(torch.tensor([ids]), torch.arange(len(ids)))
        for layer in self.layers:
            hidden = layer(hidden, None, attend)
        return self.head(hidden)[0]


class Smear(stepgraph.TorchCodec):
    """Each layer pads itself, and the last reads further ahead than back."""

    sample_rate, samples_per_frame, context, lookahead = 8000, 6, 2, 3

    def build(self, spec):
        torch.manual_seed(1)
        return SmearDecoder(spec, self.channels)


class SmearDecoder(nn.Module):
    def __init__(self, spec, channels):
        super().__init__()
        self.table, self.first = nn.Embedding(spec.codebook_size, 4), nn.Conv1d(4 * spec.codebooks, 8, 3, padding=1)
        self.second, self.up = nn.Conv1d(8, 8, 4), nn.ConvTranspose1d(8, channels, 6, stride=6)

    def forward(self, codes):
        x = self.first(self.table(codes).flatten(2).mT).tanh()
        return self.up(self.second(F.pad(x, (1, 2)))).tanh()


class Babbler(stepgraph.TorchSpeechLM):
    """Three tokens a frame, after the bytes of its text."""

    checkpoint, codec_type, vocabulary = "babbler", Smear, FIRST_CODE + 3 * CODES
    layers, kv_heads, head_dim = 2, HEADS, WIDTH // HEADS
    code_ranges = tuple(range(FIRST_CODE + n * CODES, FIRST_CODE + (n + 1) * CODES) for n in range(3))
    end_ids = (END,)

    def prompt_ids(self, text, request):
        return list(text.encode())

    def build(self):
        torch.manual_seed(0)
        return Module(self.vocabulary)


class TwoStreams(Module):
    def embed(self, ids, positions):
        return self.tokens(ids[:, :, 0]) + self.tokens(CODES + ids[:, :, 1]) + self.places(positions)


class Duet(stepgraph.AudioModel):
    """Two heads side by side, on layers of its own."""

    request_type, codec_type, codebooks = stepgraph.SoundRequest, Smear, 2
    codec = stepgraph.CodecSpec(2, CODES, stepgraph.Checkpoint("codec.checkpoint", "none"), random=False)

    def __init__(self):
        self.sampling = {"main": stepgraph.SamplingValues()}

    def build(self):
        torch.manual_seed(0)
        return TwoStreams(2 * CODES)

    def load(self, reader):
        module = self.build()
        heads = [stepgraph.TorchHead(lambda x, n=n: module.head(x).chunk(2, -1)[n], CODES) for n in (0, 1)]
        return stepgraph.TorchNetwork.load(
            module, reader, lambda: list(map(stepgraph.Head, heads)), kv_heads=2, head_dim=8
        )

    def plan(self, request, setup):
        sequence = stepgraph.Sequence(
            stepgraph.Prompt([np.ones((3, 2), np.int64)]), setup.sampling_for(request), request.seed
        )
        sequence.stop_at(request.max_frames, "max_frames", None)
        return stepgraph.Plan(lambda: iter([sequence]))


def babbled(text, frames, visible=lambda ids: None):
    """What a greedy `Babbler` should draw."""
    module, ids = Babbler().build(), list(text.encode())
    for ids_range in Babbler.code_ranges * frames:
        ids.append(ids_range[int(module(ids, visible(ids))[-1, ids_range.start : ids_range.stop].argmax())])
    return (torch.tensor(ids[len(text) :]).view(frames, 3) - FIRST_CODE - CODES * torch.arange(3)).tolist()


def babbler(model=None, device="cpu", **parts):
    parts = {"cache": stepgraph.StaticCache(capacity=192), "sampler": stepgraph.Greedy(), "dtype": "float32"} | parts
    return stepgraph.Talker(model or Babbler(), device=device, **parts)


def exactly(frames, text="Hello.", **fields):
    return stepgraph.SpeechRequest(text, min_frames=frames, max_frames=frames, **fields)


@dataclass(frozen=True, kw_only=True)
class KeepsPrompt(stepgraph.EvictingCache):
    """As `WindowedCache`."""

    def scores(self, entries):
        return (entries.positions < entries.prompt).long()


@dataclass(frozen=True, kw_only=True)
class KeepsShortKeys(stepgraph.EvictingCache):
    def scores(self, entries):
        return -entries.keys(0).float().square().sum((1, 3))
