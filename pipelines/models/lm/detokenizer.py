"""Tokens to text as they come."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ....components.codecs.output import Chunks, Launch, Output
from ....components.runtime.streams import CudaStream

UNFINISHED = "\ufffd"  # what a character's first bytes decode to
MOST_HELD = 16  # tokens; no character takes as many, so by then the bytes are simply invalid


class Detokenizer(Output):
    """A token's text depends on the one before, and a character may take several."""

    chunk_frames = 8  # each chunk costs more Python than a small model's token costs the device
    streams_single_frames = True

    def __init__(self, decode: Callable[[Sequence[int]], str], stream: CudaStream) -> None:
        self._decode = decode
        self.stream = stream
        self._context: dict[int, list[int]] = {}  # by slot: the last tokens that gave text
        self._held: dict[int, list[int]] = {}

    def reset(self, contexts: Mapping[int, np.ndarray | None]) -> None:
        for slot, context in contexts.items():
            self._context[slot], self._held[slot] = [] if context is None else context[:, 0].tolist(), []

    def launch(self, chunks: Chunks) -> Launch:
        outputs: list[str | Exception] = []
        rows = zip(chunks.slots.tolist(), chunks.codes[:, :, 0].tolist(), chunks.counts.tolist(), strict=True)
        for slot, ids, count in rows:
            try:
                outputs.append("".join([self._extend(slot, token) for token in ids[:count]]))
            except Exception as error:  # `decode` may be the user's own, and must fail no other request
                outputs.append(error)
        return Launch(outputs)

    def _extend(self, slot: int, token: int) -> str:
        context, held = self._context[slot], self._held[slot]
        held.append(token)
        text = self._decode(context + held)[len(self._decode(context)) :]
        if text.endswith(UNFINISHED) and len(held) < MOST_HELD:
            return ""
        if text or len(context) < MOST_HELD:  # a special token has no text, and so is no context by itself
            self._context[slot] = held if text else context + held
        self._held[slot] = []
        return text
