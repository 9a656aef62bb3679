"""How sure a figure of quality is."""

import numpy as np
from numpy.typing import ArrayLike

from ...components.tracking.tracker import Metrics

RESAMPLES = 1000


def with_interval(key: str, sums: ArrayLike, counts: ArrayLike) -> Metrics:
    """All the `sums` over all the `counts`, and the 95% interval of that by a seeded bootstrap over their pairs."""
    pairs, draws = np.array([sums, counts], np.float64), np.random.default_rng(0)
    size = pairs.shape[1]
    ratios = [np.divide(*pairs[:, draws.integers(size, size=size)].sum(1)) for _ in range(RESAMPLES)]
    low, high = np.percentile(ratios, [2.5, 97.5]).tolist()
    return {key: float(np.divide(*pairs.sum(1))), f"{key}_low": low, f"{key}_high": high}
