"""How the pieces of one text share its request's seed and its bounds on the frames."""

from collections.abc import Iterable
from itertools import accumulate, pairwise

from ...components.sampling.noise import INCREMENT
from ...components.sampling.samplers import MAX_SEED
from ..contract.request import Request
from ..contract.sequence import UNBOUNDED


def piece_seed(seed: int, index: int) -> int:
    """Return a piece's seed. The first has the request's own, and requests with near seeds share no piece's."""
    return (seed + index * INCREMENT) & MAX_SEED


def piece_bounds(request: Request, lengths: Iterable[float]) -> list[tuple[int, int]]:
    """Return each piece's fewest and most frames.

    The pieces share `min_frames` by their lengths, and each leaves the others that much of `max_frames`.
    """
    wanted = request.min_frames or 0
    ends = list(accumulate(lengths))
    edges = [0, *(round(wanted * end / ends[-1]) for end in ends)]
    shares = [end - start for start, end in pairwise(edges)]
    if request.max_frames is None:
        return [(share, UNBOUNDED) for share in shares]
    return [(share, max(request.max_frames - wanted + share, 1)) for share in shares]


def within_bounds(frames: float, request: Request) -> float:
    """Return the length nearest to `frames` that the request allows."""
    return min(max(frames, request.min_frames or 0), request.max_frames or UNBOUNDED)
