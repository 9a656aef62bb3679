"""Speaking a book: the pieces that no earlier run has stored are made side by side, and all are joined in order."""

import time
from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple, cast

from ....components.errors import StepgraphError
from ....components.interrupts import deferred_interrupts, on_first_interrupt
from ....components.progress import ProgressMeter
from ...contract.request import SpokenRequest
from ...engine.messages import Follow
from ...pipeline import Pipeline
from ...speech.cast import Role
from ...speech.narrator import Narrator, chosen_grammar
from ...streams.completions import Timing
from ...text.reader import respelled
from ..base import Job
from ..measure import TimedRequest, frame_gaps, timed_load
from ..migrations import ReleasedPieces
from .book import BookPiece
from .job_runner import JobRunner, Work
from .keys import KeyMaker, Keys, digest
from .piece_file import SUFFIX, StoredPiece
from .standards import Standards
from .store import Store, StoreEntry
from .timeline import Timeline


class MadeUpVoice(NamedTuple):
    """What a role has gained from its opening pieces."""

    request: SpokenRequest | None = None  # the role's, with the voices that the model made up
    context: str | None = None  # stands for those voices in the keys of its pieces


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
        self._voices: dict[Role | None, MadeUpVoice] = {}
        self._stored: dict[BookPiece, StoreEntry] = {}  # those that are ready to be joined
        self._runner: JobRunner | None = None  # of the pipeline that speaks now
        self._frames = 0  # that this run has made
        self._first_timing: Timing | None = None  # of the first piece that it finished
        self._is_stopped = False

    def run(self, cloner: Pipeline | None) -> TimedRequest:
        """Return the figures of what was made. A `cloner` takes over after the opening piece. Ctrl-C ends it early."""
        begin = time.perf_counter()
        with on_first_interrupt(self._stop):
            for opening in self._book.openings:
                self._make_up_voices(opening, cloner)
            if not self._has_ended:
                self._speak([piece for piece in self._book.pieces if piece not in self._stored])
        return self._figures(begin)

    def prune(self) -> int:
        """Delete the stored pieces that are no take of a line in the book, once it is whole. Return their number."""
        if not all(piece in self._stored for piece in self._book.pieces):
            return 0
        used = {entry.id for entry in self._stored.values()}
        for piece in self._book.pieces:
            used.update(self._keys_of(piece.in_take(take)).good for take in range(1, piece.takes.total + 1))
        return self._store.prune(used.__contains__)

    @property
    def _has_ended(self) -> bool:
        return self._is_stopped or self._timeline.is_whole

    def _make_up_voices(self, first_opening: BookPiece, cloner: Pipeline | None) -> None:
        """Speak a role's opening pieces one after another, until the model has no more voices to make up for it."""
        role = first_opening.role
        spoken: list[BookPiece] = []
        opening: BookPiece | None = first_opening
        while opening is not None and not self._has_ended:
            self._speak([opening])
            spoken.append(opening)
            if not self._has_ended:
                self._take_voices(opening, cloner)
                model = cast(Narrator, self.pipeline.model)
                writer = model.piece_writer(self._voices[role].request, self.pipeline.setup)
                opening = self._book.opening_of(role, writer, spoken)

    def _take_voices(self, opening: BookPiece, cloner: Pipeline | None) -> None:
        """Go on in the voices of this piece. The keys of its role's pieces then depend on it, and on who follows it."""
        speech = self._read(self._stored[opening]).speech()
        if cloner is not None:
            with deferred_interrupts():
                self.pipeline.close()
            timed_load(cloner, 0.0)
            self.pipeline = cloner
            self._runner = None
        request = self._request_of(opening)
        if opening.role is None:
            self._released.follow(self._book.request_of(opening), speech.codes, self.pipeline.model)
        spoken = respelled(request.whole_text, request.lexicon, chosen_grammar(self.pipeline.model, request))
        voiced = self.pipeline.client.call(Follow(request, spoken, speech))
        context = digest(self._stored[opening].id, speech.codes.tolist(), self.pipeline.model.content_id())
        self._voices[opening.role] = MadeUpVoice(voiced, context)
        for piece in self._book.pieces:
            if piece.role == opening.role:
                piece.prepared = None  # it was planned without those voices

    def _speak(self, pieces: Sequence[BookPiece]) -> None:
        """Make the pieces that are not stored, and listen to those that Whisper has yet to pass."""
        book = self._book
        keys = {piece: self._keys_of(piece) for piece in pieces}
        unchecked = {piece: entry for piece in pieces if (entry := self._find(piece, keys[piece])) is not None}
        missing = [piece for piece in pieces if piece not in self._stored]
        self._join()
        if not missing or self._has_ended:
            return
        self._store.claim(keys[piece].good + SUFFIX for piece in missing)
        work = (self._work_of(piece, unchecked.get(piece)) for piece in missing)

        def save(made: Work[BookPiece]) -> tuple[Work[BookPiece], StoreEntry]:
            own = keys[made.tag]
            key = own.good if made.best.fault is None else own.bad
            piece = StoredPiece.of(made, self._standards.check_of(made.best.hearing))
            return made, piece.save(self._store, own.good, key)

        mailroom = self.pipeline.client.mailroom
        done = sum(piece.expected_frames for piece in self._stored)
        decoded_before = mailroom.counters.frames_decoded - done
        times_words = not self.pipeline.model.times_words
        self._runner = self._runner or JobRunner(self.pipeline, self._standards, times_words=times_words)
        rounds = self._runner.run(work, save)
        with ProgressMeter("speaking", book.workload.frames, done) as progress, closing(rounds):
            for finished in rounds:
                for made, entry in finished:
                    self._keep(made, entry)
                    decoded_before -= made.tag.expected_frames if made.best.is_stored else 0
                self._store.commit_if_due()
                self._join()
                if self._has_ended:
                    break
                progress.set_place(self._chapter_under_way())
                progress.advance_to(mailroom.counters.frames_decoded - decoded_before)

    def _chapter_under_way(self) -> str:
        """Name the first chapter that is not finished, by its number in `task=info`, if the book has several."""
        chapters = len(self._book.all_chapters)
        return f"chapter {self._timeline.next_piece.chapter.number} of {chapters}" if chapters > 1 else ""

    def _voice_of(self, piece: BookPiece) -> MadeUpVoice:
        """A piece whose output opens with the request's recordings must gain no other."""
        keeps_recordings = self._book.kept_frames and piece.number == self._book.pieces[0].number
        return MadeUpVoice() if keeps_recordings else self._voices.get(piece.role, MadeUpVoice())

    def _request_of(self, piece: BookPiece) -> SpokenRequest:
        return self._book.request_of(piece, self._voice_of(piece).request)

    def _keys_of(self, piece: BookPiece) -> Keys:
        return self._key_maker.of(self._book.request_of(piece), self._voice_of(piece).context)

    def _find(self, piece: BookPiece, keys: Keys) -> StoreEntry | None:
        """Note a piece as stored if it is, whole. Return its entry instead if it must be listened to first."""
        entry = self._store.find(keys.good, keys)
        if entry is None and piece.role is None:
            entry = self._released.adopt(self._book.request_of(piece), keys)
        stored = None if entry is None else StoredPiece.read(self._store.folder / entry.file_name)
        if entry is None or stored is None:
            return None
        if self._standards.wants_to_check(stored.notes.check, stored.notes.fault):
            return entry
        self._stored[piece] = entry
        return None

    def _work_of(self, piece: BookPiece, unchecked: StoreEntry | None) -> Work[BookPiece]:
        work = Work(piece, self._request_of(piece), piece.prepared, self._attempts)
        if unchecked is not None:
            stored = self._read(unchecked)
            work.stored = stored.attempt(self._standards)
            work.attempts = stored.notes.attempts
        return work

    def _keep(self, made: Work[BookPiece], entry: StoreEntry) -> None:
        self._store.put(entry)
        self._stored[made.tag] = entry
        if not made.best.is_stored:
            self.made += 1
            self._frames += 0 if made.best.output is None else len(made.best.output.codes)
            self._first_timing = self._first_timing or made.best.timing

    def _join(self) -> None:
        """Add pieces to the timeline from the disk, so that those which wait for an earlier one take no memory."""
        while not self._timeline.is_whole and self._timeline.next_piece in self._stored:
            self._timeline.add(self._read(self._stored[self._timeline.next_piece]))

    def _read(self, entry: StoreEntry) -> StoredPiece:
        path = self._store.folder / entry.file_name
        piece = StoredPiece.read(path)
        if piece is None:
            raise StepgraphError(f"{path}, a piece of the book, was removed during the run. Run the command again.")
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
