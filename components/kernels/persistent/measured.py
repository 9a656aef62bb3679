"""Where the persistent kernel was measured to be faster than the other kernels, and how it streams weights best."""

from .plan import Plan
from .program import Streaming


def is_measured_faster(card: str, plan: Plan, tokens: int) -> bool:
    return False


def streaming_for(plan: Plan) -> Streaming:
    if plan.attention.depth_positions is None:
        return Streaming(copies_in_flight=3)
    return Streaming(copies_in_flight=2, chunks_kept_in_l2=3)
