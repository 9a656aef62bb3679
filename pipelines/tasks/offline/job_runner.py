"""The one runner of books, data sets and evaluations.

It keeps the pipeline's rows full, and makes a request again until its speech is good: not cut, not looped and, if
Whisper listens, with the right words. What has ended is encoded and written in threads, beside the engine's.
Checking is apart from making, so speech that an earlier run stored can be listened to, and is made again only if bad.
"""

import math
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Generic, TypeVar

from ....components.errors import InputError, StepgraphError
from ...contract.request import Request, SpokenRequest
from ...contract.results import Generation
from ...engine.messages import Pacing
from ...pipeline import Pipeline
from ...speech.proofreader import Hearing, Proofreader, SpeechSample
from ...streams.completions import Completed, Timing
from ...streams.prepared import PreparedRequest
from .keys import derived_seed
from .standards import Standards

CUT, FAILED = 1e3, 1e6  # as an attempt's badness, which is otherwise its word error rate
KEPT_PLANS = 2048  # of a job's first requests, from its check; the others are planned again, so that memory stays flat
MOST_THREADS = 8
MOST_UNWRITTEN = 256  # outputs; past them the engine gets no more, and waits for the threads

TagT = TypeVar("TagT")
ResultT = TypeVar("ResultT")


@dataclass(eq=False)
class Attempt:
    """What one seed gave. It has an `output`, or else an `error`."""

    seed: int
    output: Generation | None
    error: Exception | None = None
    fault: str | None = None  # it never quotes the text
    badness: float = 0.0
    timing: Timing = field(default_factory=Timing)
    hearing: Hearing | None = None
    is_stored: bool = False  # an earlier run made it


@dataclass(eq=False)
class Work(Generic[TagT]):
    """One request of a job, and the best that has come of it. `tag` is the job's own name for it."""

    tag: TagT
    request: Request
    prepared: PreparedRequest | None = None  # of that request, if its plan was kept
    attempts: int = 0  # so far
    best: Attempt = field(default_factory=lambda: Attempt(0, None, fault="It was never made.", badness=math.inf))
    stored: Attempt | None = None  # what an earlier run made of it, which is judged before anything is made

    def next_request(self) -> Request | PreparedRequest:
        prepared = self.prepared
        self.prepared = None
        if self.attempts:
            return replace(self.request, seed=derived_seed(self.request.seed, self.attempts))
        return prepared or self.request


class JobRunner:
    """Runs work on one pipeline. Several threads may `run` at once.

    If it `times_words` and Whisper listens, the hearing of each best attempt has the times of its words.
    """

    def __init__(
        self, pipeline: Pipeline, standards: Standards, pacing: Pacing = Pacing.BULK, times_words: bool = False
    ) -> None:
        self._times_words = times_words
        self._pipeline = pipeline
        self._standards = standards
        self._pacing = pacing
        whisper = standards.find_whisper(pipeline)
        self._proofreader = None if whisper is None else Proofreader(whisper, pipeline.device)

    def run(
        self, work: Iterable[Work[TagT]], finish: Callable[[Work[TagT]], ResultT]
    ) -> Generator[list[ResultT], None, None]:
        """Yield, several times a second, what `finish` has made of the work that is good or has had all its attempts.

        `work` is read only as rows come free, and `finish` is called in other threads.
        """
        finishing: deque[Future[ResultT]] = deque()
        with ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_THREADS)) as pool, closing(self._rounds(work)) as rounds:
            for ended in rounds:
                finishing += (pool.submit(finish, each) for each in ended)
                ready = []
                while finishing and (finishing[0].done() or len(finishing) > MOST_UNWRITTEN):
                    ready.append(finishing.popleft().result())
                yield ready
        yield [each.result() for each in finishing]

    def _rounds(self, work: Iterable[Work[TagT]]) -> Generator[list[Work[TagT]], None, None]:
        waiting = iter(work)
        again: list[Work[TagT]] = []
        running: dict[int, Work[TagT]] = {}  # by their indices among the completions
        with self._pipeline.as_completed((), self._pacing) as completions:
            while True:
                starting = [*again, *islice(waiting, max(completions.room - len(again), 0))]
                ended = [(each, each.stored) for each in starting if each.stored is not None]
                starting = [each for each in starting if each.stored is None]
                indices = completions.add([each.next_request() for each in starting])
                running.update(zip(indices, starting, strict=True))
                if not running and not ended:
                    return
                if running:
                    ended += [(running.pop(each.index), _judged(each)) for each in completions.collect()]
                self._listen([(each.request, attempt) for each, attempt in ended if attempt.fault is None])
                again = []
                done: list[Work[TagT]] = []
                for each, attempt in ended:
                    each.stored = None
                    each.attempts += not attempt.is_stored
                    each.best = min(each.best, attempt, key=lambda one: (one.fault is not None, one.badness))
                    (again if self._may_improve(each) else done).append(each)
                for each in done if self._times_words else ():
                    self._time_words(each.request, each.best)
                yield done

    def _may_improve(self, work: Work[TagT]) -> bool:
        if work.best.fault is None or isinstance(work.best.error, InputError):
            return False
        return work.attempts < self._standards.attempts_for(self._pipeline, work.request)

    def _listen(self, attempts: Sequence[tuple[Request, Attempt]]) -> None:
        """Speech that the user's own `max_frames` has cut is not expected to have all its words."""
        if self._proofreader is None:
            return
        unheard = [(request, attempt) for request, attempt in attempts if attempt.hearing is None]
        hearings = self._proofreader.listen([self._sample_of(request, attempt) for request, attempt in unheard])
        for (_, attempt), hearing in zip(unheard, hearings, strict=True):
            attempt.hearing = hearing
        for _, attempt in attempts:
            if attempt.hearing and attempt.output and attempt.output.finish_reason != "max_frames":
                attempt.badness = attempt.hearing.errors / attempt.hearing.words
                attempt.fault = self._standards.fault_of(attempt.hearing)

    def _time_words(self, request: Request, attempt: Attempt) -> None:
        if self._proofreader is not None and attempt.hearing is not None and attempt.hearing.timed_words is None:
            sample = self._sample_of(request, attempt)._replace(language=attempt.hearing.language)
            words = self._proofreader.time_words(sample)
            attempt.hearing = attempt.hearing._replace(timed_words=words)

    def _sample_of(self, request: Request, attempt: Attempt) -> SpeechSample:
        assert isinstance(request, SpokenRequest)
        assert attempt.output is not None
        return SpeechSample.of(self._pipeline.model, request, attempt.output)


def _judged(completed: Completed) -> Attempt:
    attempt = Attempt(completed.request.seed, completed.generation, completed.error, timing=completed.timing)
    error = completed.error
    if error is not None:
        attempt.fault = str(error) if isinstance(error, StepgraphError) else f"It failed with {type(error).__name__}."
        attempt.badness = FAILED
        return attempt
    attempt.fault = next((piece.fault for piece in completed.result().pieces if piece.fault is not None), None)
    attempt.badness = 0.0 if attempt.fault is None else CUT
    return attempt
