"""The two forms of a voice: the makers' saved state of the backbone, and a recording that is ready to encode."""

from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from ....components.errors import CheckpointError, first_line
from ....components.layers.config import DecoderConfig
from ....components.layers.rope import split_rope_pairs
from ...contract.prompt import CachedPrefix

PAUSE_SECONDS = 0.08
WINDOW_SECONDS = 0.02  # over which loudness is measured, and the last sound fades
SILENCE_DB = 35  # below the loudest window


def read_voice_state(path: Path, backbone: DecoderConfig) -> CachedPrefix:
    """Read a published voice, or one that `pocket-tts export-voice` wrote: each layer's keys and values."""
    remedy = "Use a voice that was made with this variant, or give its recording in input.ref_audio."
    try:
        tensors = load_file(path)
    except (SafetensorError, OSError) as error:
        raise CheckpointError(f"The voice {path.name} is damaged ({first_line(error)}). Download it again.") from None
    names = [f"transformer.layers.{number}.self_attn" for number in range(backbone.layers)]
    if {name for name in tensors if name.endswith("/cache")} != {f"{name}/cache" for name in names}:
        raise CheckpointError(f"The voice {path.name} is not a state of this model's {len(names)} layers. {remedy}")

    first = tensors[f"{names[0]}/cache"]
    positions = first.shape[2] if first.dim() > 2 else 0
    if f"{names[0]}/offset" in tensors:
        positions = int(tensors[f"{names[0]}/offset"].sum())
    elif f"{names[0]}/current_end" in tensors:  # earlier releases kept the number as a tensor's length
        positions = tensors[f"{names[0]}/current_end"].numel()
    layers = []
    for name in names:
        cache = tensors[f"{name}/cache"]
        wanted = (2, 1, positions, backbone.kv_heads, backbone.head_dim)
        if cache.dim() != len(wanted) or cache[:, :, :positions].shape != wanted:
            raise CheckpointError(
                f"The voice {path.name} has a cache of {list(cache.shape)}, and not of {list(wanted)}. {remedy}"
            )
        keys, values = cache[:, 0, :positions].float().transpose(1, 2)  # each is [kv_heads, positions, head_dim]
        layers.append(torch.stack([split_rope_pairs(keys, 2), values]))
    return CachedPrefix(torch.stack(layers).numpy())


def ending_in_pause(audio: np.ndarray, rate: int, pause_samples: int | None = None) -> np.ndarray:
    """Return a recording that fades out at its last sound and then has a short pause, as the training prompts do.

    After a recording that ends in a word the model goes on with that word, and after a long silence it starts late.
    """
    window = int(WINDOW_SECONDS * rate)
    windows = audio[: len(audio) // window * window].reshape(-1, window)
    power = np.square(windows).mean(1)
    is_sound = power >= power.max() * 10 ** (-SILENCE_DB / 10)
    kept = windows[: is_sound.nonzero()[0][-1] + 1].copy()
    kept[-1] *= np.linspace(1, 0, window, dtype=np.float32)
    return np.pad(kept.ravel(), (0, pause_samples or int(PAUSE_SECONDS * rate)))
