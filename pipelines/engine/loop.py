"""The engine's loop: schedule, run, collect.

It has a thread of its own, so it works while a caller plays a chunk, and nothing that befalls a caller lands in the
middle of a turn. Each turn moves every running sequence on by a step. The host stays ahead of the device, so the next
step is already queued when a step's codes are read and its frames are sent to the codec. Python runs for a sequence
when it starts, ends, has news or gives a chunk; a frame is array operations.
"""

import threading
import time
import traceback
from collections import abc, deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numpy as np

from ...components.cache.kv_cache import PagedKVCache
from ...components.codecs.output import Output
from ...components.errors import GenerationError
from ...components.graph.runner import StageTimer
from ...components.runtime.rows import Halt
from ...components.runtime.streams import CudaStream, Readback
from ..model import Setup
from .blocks import BlockManager
from .delivery import Delivery, not_finite
from .progress import Progress, indices_of
from .request_state import News, RequestState
from .runner import ModelRunner
from .scheduler import Limits, Scheduler
from .sequence import UNBOUNDED

RUN_AHEAD_FRAMES = 16  # or two chunks, if that is more
READER_SECONDS = 0.0003  # for one who waits to take a chunk; any step takes longer
MOST_FAILURES = 3  # with no sound between them, before the loop counts as broken
STOPS = int(Halt.LIMIT | Halt.END | Halt.FAULT)
CLOSED = "The pipeline was closed before this request finished."
STALLED = "The persistent kernel gave up waiting for the card. If that happens again, set kernels.persistent=false."


class Engine:
    """`explain` turns what a turn raised into the error that its requests get."""

    def __init__(
        self, setup: Setup, runner: ModelRunner, output: Output, explain: Callable[[Exception], Exception]
    ) -> None:
        self.runner = runner
        self.output = output
        self.stream = runner.stream
        self.news = News()
        self.wake_up = self.news.wake_up
        sizes = runner.slots, setup.model.codebooks, runner.ring_frames, output.lookahead, output.window
        self.progress = progress = Progress(*sizes)
        limits, cache = Limits(runner.slots, max(RUN_AHEAD_FRAMES, 2 * output.chunk_frames)), runner.cache
        keeps_prompts = setup.cache.limit is not None or cache.pinned is not None
        blocks = (
            BlockManager(cache, keeps_prompts, setup.model.pattern.passes) if isinstance(cache, PagedKVCache) else None
        )
        self.scheduler = Scheduler(limits, progress, blocks, setup.model.max_branches)
        self._slots = self.scheduler.slots
        self._sample_rate = setup.codec.sample_rate if setup.opened_codec else 0
        self._silent_frames = setup.codec.lookahead if setup.opened_codec else 0
        self._first_sound = self._silent_frames + output.lookahead + 1  # frames that it takes
        self.delivery = Delivery(output, self._slots, progress, self._sample_rate, self._silent_frames)
        # Where launching a frame is what takes the time, a second one in the queue only delays the first's sound.
        self.frames_ahead = 2 if runner.are_graphs else 1
        self._explain = explain
        self._starting: Iterator[int] | None = None  # a prefill that goes on in the next turn
        self._next_tokens = 0  # of its next pass
        self._in_flight: deque[tuple[Readback, np.ndarray]] = deque()  # each with its slots, as a mask
        self._readbacks = deque(Readback(runner.rows.report) for _ in range(2))
        self._turn = threading.Lock()
        self._turn_began: float | None = None  # None between turns
        self._failures = self._failed_at = 0  # in a row, and the chunks delivered before them
        self._lost_device = self._stopping = False
        self._thread = threading.Thread(target=self._run, name="stepgraph loop", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def submit(self, requests: abc.Sequence[RequestState]) -> None:
        """From any thread, but not beside `release`."""
        self.scheduler.submit(requests)
        self.wake_up.set()

    def settle(self) -> None:
        """From any other thread: return once a turn has found nothing to do without news from a caller."""
        self._take_turns()

    def fault(self, stall_seconds: float) -> str | None:
        """Why no request can count on it, if that is so. For any thread."""
        began = self._turn_began
        if not self._thread.is_alive():
            return "its thread has died"
        if self._lost_device or (self._failures >= MOST_FAILURES and self._failed_at == self.delivery.delivered):
            return "the device keeps failing"
        if began is not None and time.perf_counter() - began > stall_seconds:
            return f"one frame has taken over {stall_seconds:g} s"
        return None

    def stop(self) -> None:
        """End the thread, and with it every request. Safe to repeat, and from the garbage collector."""
        self._stopping = True
        self.wake_up.set()
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join()

    def release(self) -> None:
        self.stop()
        self.runner.release()
        self.output.release()

    @contextmanager
    def timing_stages(self) -> Iterator[StageTimer]:
        """Time the prefill, each stage of a frame and the codec. Enter it and leave it with no request open."""
        timer = StageTimer()
        self.settle()
        with self._turn, self.stream.active():
            self.runner.time_with(timer)
        try:
            yield timer
        finally:
            with self._turn:
                self.stream.synchronize()
                self.runner.time_with(None)

    def _timing(self, name: str, stream: CudaStream) -> AbstractContextManager[None]:
        return nullcontext() if self.runner.timer is None else self.runner.timer.timing(name, stream)

    def _run(self) -> None:
        while not self._stopping:
            self._take_turns()
            if not self._stopping:
                self.wake_up.wait()
        with self._turn:
            self._abandon_all(GenerationError(CLOSED))

    def _take_turns(self) -> None:
        try:
            with self.stream.active():  # once for all, since that takes a tenth of a small model's turn
                while self._take_turn() and not self._stopping:
                    pass
        except RuntimeError as error:  # a fault on the device fails every later call
            with self._turn:
                self._abandon_all(self._noted(error))

    def _take_turn(self) -> bool:
        with self._turn:
            self._turn_began = time.perf_counter()
            try:
                with self.stream.exact_products:  # the host program may have turned TF32 on meanwhile
                    busy = self._advance()
            except Exception as error:
                self._abandon_all(self._noted(error))
                busy = False
            self._turn_began = None
        return busy

    def _noted(self, error: Exception) -> Exception:
        """Count a failure, and return the error that its requests get."""
        self._failures = 1 + self._failures * (self._failed_at == self.delivery.delivered)
        self._failed_at = self.delivery.delivered
        traceback.clear_frames(error.__traceback__)  # whoever keeps the error must not keep the weights
        return self._explain(error)

    def _advance(self) -> bool:
        """One turn. Returns whether another may have work without news from a caller."""
        busy, is_served = self._take_news(), bool(self.scheduler.limits.frame_seconds)
        busy |= (prefilled := self._admit())
        self._queue_frames()
        if self._is_held_by_reader():
            self.news.wait(READER_SECONDS)
            busy |= self._take_news()
            self._queue_frames()
        if self._in_flight:
            busy = True
            self._read_frame()
        if is_served and self._in_flight and self._in_flight[0][0].is_ready:  # the host is behind, and saves a turn
            self._read_frame()
        if len(due := self.delivery.due()):
            busy = True
            with self._timing("codec", self.output.stream) if self._sample_rate else nullcontext():
                self.delivery.launch(due)
        if self._depth() > 1:
            busy |= self._take_news()  # a reader may have caught up during the wait
            if self.scheduler.has_arrivals and not prefilled:  # they wait behind one frame, not two
                self._admit()
            self._queue_frames()
        self.delivery.collect(not self._in_flight, is_served)
        if np.count_nonzero(halted := self.progress.halted):
            busy |= self.delivery.render()
            busy |= self._retire(indices_of(halted & (self.progress.decoded >= self.progress.frames)))
        return busy or bool(self._in_flight) or self.scheduler.has_arrivals

    def _take_news(self) -> bool:
        """Returns whether a row came free."""
        progress, cancelled = self.progress, []
        for request in self.news.take():
            if request.cancelled:
                self.scheduler.drop(request)
                cancelled += [number for number in request.slots if progress.running[number] or progress.halted[number]]
            elif request.slots:  # only the oldest can have been read from
                number = next(iter(request.slots))
                progress.read[number] = self._slots[number].sequence.frames_read
        return self._retire(cancelled)

    def _admit(self) -> bool:
        """Prefill for up to the scheduler's budget of tokens. Returns whether there was any to do."""
        if self._starting is None and self.scheduler.is_settled:
            return False
        self._update([number for number in self.scheduler.poll() if self.progress.running[number]])
        if self._starting is None:
            if not (admitted := self.scheduler.admit()):
                return False
            self._starting = self._start(admitted)
        tokens, self._next_tokens, budget = self._next_tokens, 0, self.scheduler.prefill_budget()
        with self._timing("prefill", self.stream):
            for following in self._starting:
                if tokens and tokens + following > budget:
                    self._next_tokens = following
                    return True
                tokens += following
        self._starting = None
        return True

    def _start(self, numbers: list[int]) -> Iterator[int]:
        """Yields the tokens of each pass before it. If they fail together, each is tried alone.

        If the device is at fault, the rest of the turn fails too.
        """
        slots = {number: self._slots[number] for number in numbers}
        try:
            for slot in slots.values():
                slot.sequence.hooks.on_start(slot.sequence, self)
            self.runner.capture_steps()  # a model that moves its weights has released them
            yield from self.runner.start(slots, self.scheduler.blocks)
            self.output.reset({number: slot.prompt.codec_context for number, slot in slots.items()})
            self.output.seed({number: slot.sequence.seed for number, slot in slots.items()})
        except Exception as error:
            if len(slots) == 1:
                slots[numbers[0]].sequence.error = self._noted(error)
                self._retire(numbers)
            for number in numbers if len(slots) > 1 else ():
                yield from self._start([number])
            return
        self.progress.running[numbers] = True
        self.progress.renders[numbers] = [slot.sequence.rendering is not None for slot in slots.values()]
        self._update(numbers)
        self._retire([number for number, slot in slots.items() if slot.request.cancelled])

    def _update(self, numbers: list[int]) -> None:
        """Take in what their sources or their hooks have changed."""
        fed = {}
        for number in numbers:
            slot, sequence = self._slots[number], self._slots[number].sequence
            self.progress.update(number, sequence)
            if slot.prompt is not sequence.prompt:
                slot.prompt = fed[number] = sequence.prompt
            if slot.max_steps != sequence.max_steps:
                slot.max_steps = sequence.max_steps
                self.runner.rows.limit(number, slot.max_steps)
            if sequence.error is not None:
                self.delivery.fail(number, sequence.error, after_launched=True)
            elif sequence.halt_reason:
                self.progress.halt(number)
        if fed:
            self.runner.state.feed(fed)

    def _depth(self) -> int:
        """How many frames to keep queued. Until anyone has sound, the first comes sooner if the codec has the card."""
        progress, first = self.progress, self._first_sound
        if np.count_nonzero(progress.running & (progress.decoded > self._silent_frames)):
            return self.frames_ahead
        return 1 if (progress.running & (progress.queued - progress.delay == first)).any() else self.frames_ahead

    def _has_room(self) -> bool:
        queued = len(self._in_flight)
        return not queued or (queued < self.frames_ahead and queued < self._depth())

    def _is_held_by_reader(self) -> bool:
        """Whether the device is on its last step, and a sequence that may run only a little ahead has sound unread."""
        progress = self.progress
        if len(self._in_flight) != 1 or not self._has_room() or self._in_flight[0][0].is_ready:
            return False
        has_unread = progress.running & progress.has_reader & (progress.read < progress.decoded)
        return bool(np.count_nonzero(has_unread & (progress.run_ahead != UNBOUNDED)))

    def _queue_frames(self) -> None:
        progress = self.progress
        while self._has_room():
            batch = self.scheduler.runnable()
            if not len(numbers := indices_of(batch)):
                return
            paused = (progress.running | progress.halted) & ~batch
            if np.count_nonzero(paused != progress.paused):
                progress.paused[:] = paused
                self.runner.rows.pause(paused)
            if self.scheduler.blocks is not None:
                self.scheduler.blocks.upload()
            for number in indices_of(batch & progress.steers).tolist():
                sequence = self._slots[number].sequence
                if (update := sequence.hooks.before_step(sequence)) is not None:
                    self.runner.update(number, update)
            self.runner.decode(numbers)
            self._readbacks.rotate()
            self._readbacks[0].request()
            self._in_flight.append((self._readbacks[0], batch))
            progress.queued += batch

    def _read_frame(self) -> None:
        progress, (readback, batch) = self.progress, self._in_flight.popleft()
        report = readback.wait()
        batch &= progress.running  # the others' step was queued past their stop
        numbers = indices_of(batch & (report[1] > progress.steps))
        outputs = report[2:].take(numbers, 1).T
        progress.record(numbers, outputs, time.perf_counter())
        for row in progress.watching(numbers, outputs):
            sequence = self._slots[int(numbers[row])].sequence
            sequence.hooks.after_step(sequence, outputs[row])
            self._update([int(numbers[row])])
        for number in progress.looping(numbers, outputs[:, 0]):
            self._slots[number].sequence.halt_reason = "loop"
            progress.halt(number)
        for number in indices_of(batch & (report[0] & STOPS > 0)).tolist():
            sequence, halt = self._slots[number].sequence, int(report[0, number])
            if halt & Halt.STALLED:
                self.delivery.fail(number, GenerationError(STALLED), after_launched=True)
            elif halt & Halt.FAULT:
                self.delivery.fail(number, not_finite("model", sequence.frames), after_launched=True)
            else:
                sequence.halt_reason = "end" if halt & Halt.END else sequence.limit.reason
                progress.halt(number)

    def _retire(self, numbers: abc.Sequence[int] | np.ndarray) -> bool:
        """Returns whether there were any."""
        if not len(numbers):
            return False
        self.runner.rows.stop(list(numbers))
        for _, batch in self._in_flight:
            batch[numbers] = False
        for number in numbers:
            self.scheduler.release(int(number)).request.wake_reader()
        return True

    def _abandon_all(self, error: Exception) -> None:
        """Fail every request and go back to idle, from any state."""
        self._starting = None
        self.scheduler.fail_all(error)
        self._in_flight.clear()
        self.delivery.in_flight.clear()
        try:
            with self.stream.active():
                self.runner.rows.stop(range(self.runner.slots))
            self.stream.synchronize()
            self.output.stream.synchronize()
        except RuntimeError:  # a fault on the device fails every later call, and has been reported
            self._lost_device = True
