"""Tokens to text as they come."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ....components.codecs.output import Chunks, Launch, Output
from ....components.runtime.streams import CudaStream

UNFINISHED = "\ufffd"  # what a character's first bytes decode to
MOST_HELD = 16  # tokens; no character takes as many, so by then the bytes are simply invalid


class Detokenizer(Output):
    """A token's text depends on the one before, and a character may take several."""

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
        for slot, ids in zip(chunks.slots.tolist(), chunks.codes[:, :, 0].tolist(), strict=True):
            try:
                outputs.append(self._extend(slot, ids))
            except Exception as error:  # `decode` may be the user's own, and must fail no other request
                outputs.append(error)
        return Launch(outputs)

    def _extend(self, slot: int, ids: list[int]) -> str:
        context, held = self._context[slot], self._held[slot]
        held += ids
        text = self._decode(context + held)[len(self._decode(context)) :]
        if text.endswith(UNFINISHED) and len(held) < MOST_HELD:
            return ""
        if text or len(context) < MOST_HELD:  # a special token has no text, and so is no context by itself
            self._context[slot] = held if text else context + held
        self._held[slot] = []
        return text
