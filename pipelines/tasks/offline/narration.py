"""Speaking a book: the pieces that no earlier run has stored are made side by side, and all are joined in order."""

import time
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ....components.errors import StepgraphError
from ....components.interrupts import deferred_interrupts, on_first_interrupt
from ....components.terminal import progress_bar
from ....components.tracking.run_folder import PIECES
from ...engine.request_state import RequestState
from ...pipeline import Pipeline
from ..base import Job
from ..measure import TimedRequest, timed_load
from .fingerprints import Fingerprints, Keys, digest, spoken_text
from .piece_store import PieceStore, StoredPiece
from .remaking import Remaker, Standards, Work
from .timeline import Timeline


class Narration:
    """Each piece has had so many `attempts` already."""

    def __init__(self, job: Job, pipeline: Pipeline, timeline: Timeline, standards: Standards, attempts: int) -> None:
        self.pipeline: Any = pipeline  # that speaks now
        self._book, self._timeline, self._store = timeline.book, timeline, PieceStore(job.folder / PIECES)
        self._fingerprints = Fingerprints(pipeline, job.config)
        self._standards, self._attempts = standards, attempts
        self._request = replace(self._book.request, sample_rate=None, trim_silence=False)  # the timeline sees to those
        self._keys: dict[int, Keys] = {}  # of the pieces that are stored
        self._stopped = False
        self.made = self._frames = 0  # pieces, and their frames, in this run
        self._first: RequestState | None = None  # of those

    def run(self, cloner: Pipeline | None) -> TimedRequest:
        """A `cloner` takes over after the opening piece. Ctrl-C ends it early. Returns the figures of what it made."""
        book, begin = self._book, time.perf_counter()
        with on_first_interrupt(self._stop):
            voiced, context = self.pipeline.model.preload(self._request, self.pipeline.setup), None
            if book.opening is not None:
                self._speak([book.opening], voiced, context)
            if book.opening is not None and not self._has_ended:
                voiced, context = self._take_voices(book.opening, voiced, cloner)
            if not self._has_ended:
                self._speak([index for index in range(len(book.pieces)) if index != book.opening], voiced, context)
        if len(self._timeline.pieces) == len(book.pieces):
            self._store.keep_only(self._keys.values())
        return self._timed(begin)

    @property
    def _has_ended(self) -> bool:
        return self._stopped or self._timeline.is_whole

    def _take_voices(self, index: int, voiced: Any, cloner: Pipeline | None) -> tuple[Any, str]:
        """The request in the voices of the opening piece, and a hash of that piece and of who follows it."""
        speech, opening = self._stored(index).speech(), self._book.pieces[index].request(voiced)
        if cloner is not None:
            with deferred_interrupts():
                self.pipeline.close()
            timed_load(cloner, 0.0)
            self.pipeline = cloner
        follow = partial(self.pipeline.model.following, replace(opening, text=spoken_text(opening)), speech)
        voiced = self.pipeline.run_explained(partial(follow, self.pipeline.setup))
        return voiced, digest(self._keys[index].good, speech.codes.tolist(), self.pipeline.model.fingerprint())

    def _timed(self, begin: float) -> TimedRequest:
        """The first sound and the frames' times are those of one piece."""
        first, timeline = self._first, self._timeline
        return TimedRequest(
            self._book.request,
            timeline.finish_reason,
            timeline.pieces,
            self._frames,
            audio_seconds=self._frames / self.pipeline.setup.codec.frames_per_second,
            seconds=time.perf_counter() - begin,
            first_audio_seconds=first.first_sound - begin if first and first.first_sound else None,
            frame_ms=1e3 * np.diff([begin, *(first.frame_times if first else ())]),
            prompt_positions=timeline.prompt_positions,
            branches=1,
            phases=(),
        )

    def _speak(self, indices: Iterable[int], voiced: Any, context: str | None) -> None:
        """`voiced` is the book's request with its voices ready, and `context` tells those that it made up."""
        pipeline, pieces = self.pipeline, self._book.pieces
        keys = {index: self._fingerprints.of(pieces[index].request(self._request), context) for index in indices}
        self._keys |= {index: own for index, own in keys.items() if self._store.get(own) is not None}
        missing = [index for index in keys if index not in self._keys]
        self._join()
        if not missing or self._has_ended:
            return
        remaker, done = Remaker(pipeline, self._standards), sum(pieces[index].frames for index in self._keys)
        work = (Work(index, pieces[index].request(voiced), self._attempts) for index in missing)
        bar = progress_bar("speaking", sum(piece.frames for piece in pieces), done)
        with bar, closing(remaker.make(work)) as rounds:
            for finished in rounds:
                for each in finished:
                    self._keep(each, keys[each.tag])
                    done += pieces[each.tag].frames
                self._join()
                bar.update(max(min(done + remaker.frames_under_way(), bar.total) - bar.n, 0))
                if self._has_ended:
                    break

    def _keep(self, work: Work, keys: Keys) -> None:
        if work.best.error is not None:
            raise work.best.error
        self._store.put(keys, piece := StoredPiece.of(work))
        self._keys[work.tag] = keys
        self.made, self._frames = self.made + 1, self._frames + len(piece.codes)
        self._first = self._first or (work.best.stream.state if work.best.stream else None)

    def _join(self) -> None:
        """From the disk, so that pieces which wait for an earlier one take no memory."""
        while not self._timeline.is_whole and len(self._timeline.pieces) in self._keys:
            self._timeline.add(self._stored(len(self._timeline.pieces)))

    def _stored(self, index: int) -> StoredPiece:
        if (piece := self._store.get(self._keys[index])) is None:
            raise StepgraphError(f"The file of piece {index + 1} was removed during the run. Run the command again.")
        return piece

    def _stop(self) -> None:
        self._stopped = True
