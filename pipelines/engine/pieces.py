"""How the pieces of a long text share their request's seed and frame bounds."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

from ...components.sampling.noise import INCREMENT
from ...components.sampling.samplers import MAX_SEED
from ..request import Request
from .sequence import UNBOUNDED


def piece_seed(request: Request, index: int) -> int:
    """The first has the request's own. Near seeds share no piece's."""
    return (request.seed + index * INCREMENT) & MAX_SEED


def piece_bounds(request: Request, lengths: Sequence[float]) -> list[tuple[int, int]]:
    """Each one's fewest and most frames. They share `min_frames` by their lengths, and leave each other that room."""
    wanted, ends = request.min_frames or 0, list(accumulate(lengths))
    shares = [end - start for start, end in pairwise([0, *(round(wanted * end / ends[-1]) for end in ends)])]
    if request.max_frames is None:
        return [(share, UNBOUNDED) for share in shares]
    return [(share, max(request.max_frames - wanted + share, 1)) for share in shares]
