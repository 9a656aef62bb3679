"""A module's random numbers as a function of seed, frame and place, so that any cut of a stream has the same ones."""

import math
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ..errors import InputError
from ..sampling.noise import uniform_noise
from ..wording import counted

SEEDED = {"randn", "randn_like", "rand", "rand_like"}
UNSEEDED = {"normal", "normal_", "uniform_", "bernoulli", "bernoulli_", "multinomial", "randint", "randint_like"}


class SeededNoise(TorchFunctionMode):
    """Answers a decoder's calls of `torch.randn` and its like, for `frames` frames from each row's `firsts`.

    `keys` and `firsts` are int64 `[rows]`. Noise has the rows as its first axis, and time as its last.
    """

    def __init__(self, keys: torch.Tensor, firsts: torch.Tensor, frames: int, dtype: torch.dtype) -> None:
        super().__init__()
        self._keys = keys
        self._firsts = firsts
        self._frames = frames
        self._dtype = dtype
        self._calls = 0

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name in UNSEEDED:
            raise InputError(f"The codec calls `{name}`, which can't be seeded. Use torch.randn or torch.rand.")
        if name not in SEEDED:
            return func(*args, **kwargs)
        like = name.endswith("_like")
        shape = args[0].shape if like else kwargs.get("size") or (args if isinstance(args[0], int) else args[0])
        noise = self._noise(tuple(shape), is_normal=name.startswith("randn"))
        return noise.to(kwargs.get("dtype") or (args[0].dtype if like else self._dtype))

    def _noise(self, shape: tuple[int, ...], is_normal: bool) -> torch.Tensor:
        rows, frames, device = len(self._keys), self._frames, self._keys.device
        if len(shape) < 2 or shape[0] != rows or shape[-1] % frames:
            raise InputError(
                f"The codec draws noise of {list(shape)} for {counted(rows, 'row')} of {counted(frames, 'frame')}. "
                "Give it the rows as its first axis, and the same number of steps for each frame as its last."
            )
        channels, steps = math.prod(shape[1:-1]), shape[-1] // frames
        ids = torch.arange(2 * channels * steps, device=device).view(2, 1, channels, 1, steps)
        numbers = (self._firsts[:, None] + torch.arange(frames, device=device))[:, None, :, None]
        first, second = uniform_noise(~self._keys[:, None, None, None], numbers, self._calls, ids)  # not the sampler's
        self._calls += 1
        noise = (-2 * first.log()).sqrt() * (2 * math.pi * second).cos() if is_normal else first  # Box and Muller
        return noise.reshape(shape)
