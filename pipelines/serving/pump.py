"""The one way from a call's stream to a caller. Each protocol is a listener to it."""

import time
from abc import ABC, abstractmethod

from ...components.audio.encoding import Encoder
from ..contract.markers import Flush
from ..contract.results import Chunk, FinishedPiece
from ..engine.messages import PieceText
from .call import ServedCall
from .delivery import encode
from .marks import Marker, WordMark


class Listener(ABC):
    """A protocol's way to tell its caller of one call. The pump waits for each method, so any can hold it back."""

    @property
    def seconds_ahead(self) -> float:
        """The seconds of sound that the caller has been sent, and has yet to play."""
        return 0.0

    @abstractmethod
    async def started(self) -> None:
        """Called before the first sound. Until then, a failure can still be the whole answer."""

    @abstractmethod
    async def sound(self, data: bytes) -> None:
        """Called with the next bytes of the encoded sound."""

    async def before_chunk(self, chunk: Chunk) -> None:
        """Called before a chunk's sound."""

    async def after_chunk(self, chunk: Chunk, call: ServedCall) -> None:
        """Called after a chunk's sound, of which the encoder may still hold some."""

    async def mark(self, mark: WordMark) -> None:
        """Called for each word, if the pump has a marker."""

    async def flushed(self, samples: int) -> None:
        """Called when all the text before the caller's flush has been sent as so many samples."""

    async def warned(self, message: str) -> None:
        """Called with anything that the caller should know of the sound, in its place."""


class Pump:
    """Encodes a call's chunks, and gives them to the listener with their marks and their warnings."""

    def __init__(self, encoder: Encoder, listener: Listener, marker: Marker | None = None) -> None:
        self.sounded_at = 0.0  # when it last had a chunk
        self.piece_text = PieceText(0, 0, is_complete=True)  # of the piece that is being spoken, or was last
        self._encoder = encoder
        self._listener = listener
        self._marker = marker

    async def run(self, call: ServedCall) -> None:
        """Pass on all of a call's output, and end the encoder's file."""
        while (event := await call.next_event()) is not None:
            if isinstance(event, Chunk):
                await self._pass_chunk(event, call)
            elif isinstance(event, PieceText):
                self.piece_text = event
            elif isinstance(event, FinishedPiece):
                await self._end_piece(event)
            elif isinstance(event, Flush):
                await self.flush(event)
            else:
                await self._listener.warned(event.message)
        if not self.sounded_at:
            return
        await self._send(self._encoder.finish())
        await self.end_marks(is_whole=call.finish_reason == "end")

    async def flush(self, flush: Flush) -> None:
        await self._send(self._encoder.flush())
        if not flush.is_automatic:
            await self._listener.flushed(self._encoder.samples)

    async def end_marks(self, is_whole: bool) -> None:
        """Mark all the sound that was sent, since no more will be."""
        if self._marker is not None:
            self._marker.end(self.piece_text.end, is_whole)
            await self._send(b"")

    async def _pass_chunk(self, chunk: Chunk, call: ServedCall) -> None:
        is_first = not self.sounded_at
        self.sounded_at = time.perf_counter()
        if is_first:
            await self._listener.started()
        await self._listener.before_chunk(chunk)
        data = await encode(self._encoder, chunk.audio)
        if self._marker is not None:
            self._marker.hear(chunk, self.piece_text.end, self._listener.seconds_ahead)
        await self._send(data)
        await self._listener.after_chunk(chunk, call)

    async def _end_piece(self, piece: FinishedPiece) -> None:
        self.piece_text = PieceText(piece.text_start, piece.text_end, is_complete=True)
        if self._marker is not None:
            self._marker.end_piece(piece)
            await self._send(b"")
        if piece.fault is not None and piece.finish_reason in ("end", "text_unread"):  # any other reason says it all
            await self._listener.warned(piece.fault)

    async def _send(self, data: bytes) -> None:
        """Send the marks that are new, and then any sound."""
        while self._marker is not None and self._marker.marks:
            await self._listener.mark(self._marker.marks.popleft())
        if data:
            await self._listener.sound(data)
