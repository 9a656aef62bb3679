"""Speaking a book: the pieces that no earlier run has stored are made side by side, and all are joined in order."""

import time
from collections.abc import Iterable
from contextlib import closing
from typing import cast

from ....components.errors import StepgraphError
from ....components.interrupts import deferred_interrupts, on_first_interrupt
from ....components.terminal import progress_bar
from ...engine.messages import Follow
from ...pipeline import Pipeline
from ...speech.narrator import Narrator
from ...streams.completions import Timing
from ...text.reader import respelled
from ..base import Job
from ..measure import TimedRequest, frame_gaps, timed_load
from ..migrations import ReleasedPieces
from .job_runner import JobRunner, Work
from .keys import KeyMaker, Keys, digest
from .piece_file import SUFFIX, StoredPiece
from .standards import Standards
from .store import Store, StoreEntry
from .timeline import Timeline


class Narration:
    """Speaks the book of a `timeline`, with an open `store`. Each piece has had so many `attempts` already."""

    def __init__(
        self, job: Job, pipeline: Pipeline, timeline: Timeline, store: Store, standards: Standards, attempts: int
    ) -> None:
        self.pipeline = pipeline  # that speaks now
        self.made = 0  # pieces, in this run
        self._book = timeline.book
        self._timeline = timeline
        self._store = store
        self._standards = standards
        self._attempts = attempts
        self._key_maker = KeyMaker(pipeline, job.config)
        self._released = ReleasedPieces(store, pipeline, job.config)
        self._voiced = self._book.plain_request  # it gains the voices that the model makes up
        self._context: object = None if standards.asr is None else (standards.asr, standards.max_word_error_rate)
        self._stored: dict[int, StoreEntry] = {}  # by the pieces' numbers
        self._frames = 0  # that this run has made
        self._first_timing: Timing | None = None  # of the first piece that it finished
        self._is_stopped = False

    def run(self, cloner: Pipeline | None) -> TimedRequest:
        """Return the figures of what was made. A `cloner` takes over after the opening piece. Ctrl-C ends it early."""
        begin = time.perf_counter()
        remaining = list(range(len(self._book.pieces)))
        opening = self._book.opening
        with on_first_interrupt(self._stop):
            while opening is not None and not self._has_ended:
                remaining.remove(opening)
                self._speak([opening])
                if not self._has_ended:
                    self._take_voices(opening, cloner)
                    writer = cast(Narrator, self.pipeline.model).piece_writer(self._voiced, self.pipeline.setup)
                    opening = self._book.opening_among(remaining, writer)
            if not self._has_ended:
                self._speak(remaining)
        return self._figures(begin)

    def prune(self) -> int:
        """Delete the stored pieces that the book does not have, once it is whole. Return their number."""
        if len(self._stored) < len(self._book.pieces):
            return 0
        used = {entry.id for entry in self._stored.values()}
        return self._store.prune(used.__contains__)

    @property
    def _has_ended(self) -> bool:
        return self._is_stopped or self._timeline.is_whole

    def _take_voices(self, index: int, cloner: Pipeline | None) -> None:
        """Go on in the voices of this piece. The keys of the later pieces then depend on it, and on who follows it."""
        speech = self._read(index).speech()
        if cloner is not None:
            with deferred_interrupts():
                self.pipeline.close()
            timed_load(cloner, 0.0)
            self.pipeline = cloner
        opening = self._book.request_of(index, self._voiced)
        text = respelled(opening.whole_text, opening.lexicon)
        self._released.follow(self._book.request_of(index, self._book.plain_request), speech.codes, self.pipeline.model)
        self._context = digest(self._stored[index].id, speech.codes.tolist(), self.pipeline.model.content_id())
        self._voiced = self.pipeline.client.call(Follow(opening, text, speech))
        for piece in self._book.pieces:
            piece.prepared = None  # it was planned without those voices

    def _speak(self, indices: Iterable[int]) -> None:
        book = self._book
        keys = {index: self._find(index) for index in indices}
        missing = [index for index in keys if index not in self._stored]
        self._join()
        if not missing or self._has_ended:
            return
        self._store.claim(keys[index].good + SUFFIX for index in missing)
        work = (
            Work(index, book.request_of(index, self._voiced), book.pieces[index].prepared, self._attempts)
            for index in missing
        )

        def save(made: Work[int]) -> tuple[Work[int], StoreEntry]:
            own = keys[made.tag]
            return made, StoredPiece.of(made).save(
                self._store, own.good, own.good if made.best.fault is None else own.bad
            )

        mailroom = self.pipeline.client.mailroom
        done = sum(book.pieces[index].expected_frames for index in self._stored)
        decoded_before = mailroom.counters.frames_decoded - done
        rounds = JobRunner(self.pipeline, self._standards).run(work, save)
        with progress_bar("speaking", book.workload.frames, done) as bar, closing(rounds):
            for finished in rounds:
                for made, entry in finished:
                    self._keep(made, entry)
                self._store.commit_if_due()
                self._join()
                bar.update(max(min(mailroom.counters.frames_decoded - decoded_before, bar.total) - bar.n, 0))
                if self._has_ended:
                    break

    def _find(self, index: int) -> Keys:
        """Return a piece's keys, and note it as stored if it is, whole."""
        request = self._book.request_of(index, self._book.plain_request)
        keys = self._key_maker.of(request, self._context)
        entry = self._store.find(keys.good, keys) or self._released.adopt(request, keys)
        if entry is not None and StoredPiece.read(self._store.folder / entry.file_name) is not None:
            self._stored[index] = entry
        return keys

    def _keep(self, made: Work[int], entry: StoreEntry) -> None:
        self._store.put(entry)
        self._stored[made.tag] = entry
        self.made += 1
        self._frames += 0 if made.best.output is None else len(made.best.output.codes)
        self._first_timing = self._first_timing or made.best.timing

    def _join(self) -> None:
        """Add pieces to the timeline from the disk, so that those which wait for an earlier one take no memory."""
        while not self._timeline.is_whole and len(self._timeline.pieces) in self._stored:
            self._timeline.add(self._read(len(self._timeline.pieces)))

    def _read(self, index: int) -> StoredPiece:
        piece = StoredPiece.read(self._store.folder / self._stored[index].file_name)
        if piece is None:
            raise StepgraphError(f"The file of piece {index + 1} was removed during the run. Run the command again.")
        return piece

    def _figures(self, begin: float) -> TimedRequest:
        """The first sound and the frames' times are those of one piece."""
        timing = self._first_timing or Timing()
        return TimedRequest(
            request=self._book.request,
            finish_reason=self._timeline.finish_reason,
            pieces=(),
            frames=self._frames,
            audio_seconds=self._frames / self.pipeline.setup.codec.frames_per_second,
            seconds=time.perf_counter() - begin,
            first_audio_seconds=timing.first_sound_at and timing.first_sound_at - begin,
            frame_ms=frame_gaps(begin, timing.frame_times),
            prompt_positions=self._timeline.prompt_positions,
        )

    def _stop(self) -> None:
        self._is_stopped = True
