"""A small token-stream model on PyTorch layers of its own. It is untrained, so it plays any text as chimes."""

from dataclasses import dataclass
from typing import Annotated

import torch
from chimes_codec import NOTES, Bells
from torch import nn

import stepgraph

WIDTH, HEADS, LAYERS = 64, 4, 2
START, END, FIRST_CODE = 256, 257, 258  # after the bytes of the text


@dataclass(frozen=True, kw_only=True)
class ChimesRequest(stepgraph.SpeechRequest):
    """The command, the server, W&B and `task=info` know these fields from this alone."""

    mood: Annotated[str, stepgraph.Mark.REMOTE] = "calm"
    repeats: Annotated[int, stepgraph.between(1, 4)] = 1


class Layer(nn.Module):
    """Attention and the MLP side by side, as in GPT-J. The fused core has no such block."""

    def __init__(self):
        super().__init__()
        self.norm, self.qkv, self.out = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))

    def forward(self, hidden, positions, attend):  # [rows, tokens, width], [rows, tokens]
        x = self.norm(hidden)
        query, key, value = self.qkv(x).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        return hidden + self.out(attend(query, key, value).transpose(1, 2).flatten(2)) + self.mlp(x)


class Network(nn.Module):
    def __init__(self, vocabulary):
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, WIDTH)
        self.register_buffer("frequencies", torch.logspace(0, -4, WIDTH))
        self.layers = nn.ModuleList(Layer() for _ in range(LAYERS))
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, vocabulary))

    def embed(self, ids, positions):
        tokens = self.tokens(ids)
        return tokens + (positions[:, :, None] * self.frequencies).sin().to(tokens.dtype)


class Chimes(stepgraph.TorchSpeechLM):
    """A frame is two tokens: a low note, then a high one."""

    checkpoint = "chimes"
    request_type = ChimesRequest
    codec_type = Bells
    speakers = ("brass", "glass")
    vocabulary = FIRST_CODE + 2 * NOTES
    code_ranges = (range(FIRST_CODE, FIRST_CODE + NOTES), range(FIRST_CODE + NOTES, vocabulary))
    end_ids = (END,)
    layers, kv_heads, head_dim = LAYERS, HEADS, WIDTH // HEADS

    def prompt_ids(self, text, request):
        return [*f"{self.speaker_of(request)}, {request.mood}: {text * request.repeats}".encode(), START]

    def build(self):
        torch.manual_seed(0)  # a trained model would load its weights here
        return Network(self.vocabulary)
