"""The engine's loop. Each turn schedules, runs and collects, and moves every running sequence on by a step.

The loop has a thread of its own, so it works while a caller plays a chunk, and nothing that befalls a caller lands in
the middle of a turn.

The three parts of a turn are about different steps, which is how the host and the device overlap. A turn queues step
n + 1 while the device still runs step n. Only then does it wait: for the sound of step n - 1, which the codec makes on
a second CUDA stream, and for the codes of step n, which it sends to the codec. So the device always has a step queued,
and a step that was queued past a sequence's end does nothing in that slot.
"""

import threading
import time
import traceback
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import NamedTuple

import numpy as np

from ...components.cache.kv_cache import KVCache, PagedKVCache
from ...components.errors import GenerationError
from ...components.graph.runner import StageTimer
from ...components.runtime.streams import CudaStream
from ...components.wake_up import WakeUp
from ..contract.model import Model
from ..contract.setup import Setup
from .blocks import BlockManager
from .delivery import Delivery
from .failures import Watchdog, explain_failure
from .messages import AppendText, Cancel, Command, Counters, Credit, Limits, TurnOutput
from .progress import Progress, indices_of
from .request_state import RequestState
from .runner import ModelRunner
from .scheduler import Scheduler
from .starts import Starts
from .steps import StepQueue

STREAM_FRAMES = 16  # that a stream runs ahead of its reader, or two chunks if that is more
ADMITTED_SHARE = 16  # work in bulk prefills once one row in so many is free
HEAD_START_TOKENS = 64  # for each request; a GPU prefills so many in about the time that the host plans one
POLL_SECONDS = 1e-4
CLOSED = "The pipeline was closed before this request finished."


class Arrivals(NamedTuple):
    """New requests. If more of their batch follow, their caller waits until the loop has set `taken`."""

    requests: list[RequestState]
    taken: threading.Event | None = None


class EngineLoop:
    """Any thread may `post` to it. It gives each turn's output to `publish`, in its own thread."""

    def __init__(self, model: Model, setup: Setup, runner: ModelRunner, publish: Callable[[TurnOutput], None]) -> None:
        self.runner = runner
        self.output = output = runner.output
        self.stream = runner.stream
        codec = setup.opened_codec
        self.progress = Progress(
            runner.slots,
            model.codebooks,
            runner.ring_frames,
            output.lookahead,
            output.window,
            model.code_dtype,
            codec.frames_per_second if codec else 0.0,
        )
        limits = Limits(runner.slots, admit_together=max(runner.slots // ADMITTED_SHARE, 1))
        stream_frames = max(STREAM_FRAMES, 2 * output.chunk_frames)
        blocks = _block_manager(model, setup, runner.cache)
        self.scheduler = Scheduler(limits, self.progress, stream_frames, blocks, model.max_branches)

        silent_frames = codec.lookahead if codec else 0
        self._explain = partial(_explained, model, setup)
        self.delivery = Delivery(
            output, self.scheduler, codec.sample_rate if codec else 0, silent_frames, self._explain
        )
        self.steps = StepQueue(runner, self.scheduler, self.delivery, silent_frames, self._explain)
        self._makes_sound = codec is not None

        self._publish = publish
        self._counters = Counters()  # as they were last published
        self._inbox: deque[Command | Arrivals] = deque()
        self._wake_up = WakeUp()
        self._awaits_batch = False  # only the first of a batch's requests have come, and they are all that is open
        self._turn = threading.Lock()
        self._is_stopping = False
        self._thread = threading.Thread(target=self._work, name="stepgraph loop", daemon=True)
        self.watchdog = Watchdog(self._thread.is_alive)
        self.starts = Starts(runner, self.scheduler, self.steps, self.watchdog, self._explain)

    def start(self) -> None:
        self._thread.start()

    def post(self, message: Command | Arrivals) -> None:
        """Queue a message for the next turn. It takes no lock."""
        self._inbox.append(message)
        self._wake_up.set()

    def settle(self) -> None:
        """Take turns in the calling thread until one finds nothing to do, and then wait for the device."""
        self._take_turns()
        self.stream.synchronize()

    def stop(self) -> None:
        """End the thread, and with it every request. It is safe to repeat, and from the garbage collector."""
        self._is_stopping = True
        self._wake_up.set()
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join()

    def release(self) -> None:
        self.stop()
        self.runner.release()
        self.output.release()

    def start_timing_stages(self) -> None:
        self.settle()
        with self._turn, self.stream.active():
            self.runner.time_with(StageTimer())

    def stop_timing_stages(self) -> dict[str, list[float]]:
        with self._turn:
            self.stream.synchronize()
            milliseconds = {} if self.runner.timer is None else self.runner.timer.milliseconds()
            self.runner.time_with(None)
        return milliseconds

    def _turn_once(self) -> bool:
        """Take one turn, and return whether another may have work without a message from a caller."""
        self._apply_messages()
        if self._awaits_batch:
            return bool(self._inbox)
        self._schedule()
        has_prefilled = self._run()
        has_collected = self._poll() if self._must_not_block() else self._collect()
        return has_prefilled or has_collected or self.scheduler.has_plans_to_advance or bool(self._inbox)

    def _schedule(self) -> None:
        """Let the plans go on, and give out free slots."""
        self._advance_plans()
        self.starts.admit(self.scheduler.prefill_budget())

    def _advance_plans(self) -> None:
        if self.scheduler.has_plans_to_advance:
            fed = self.scheduler.advance_plans()
            self.steps.take_changes(number for number in fed if self.progress.running[number])

    def _run(self) -> bool:
        """Queue the device's work: a budget of prefill, and then steps. Return whether there was a prefill."""
        sound_goes_first = self.steps.depth == 1 and self.delivery.in_flight  # no step could follow the prefill yet
        has_prefill = self.starts.has_passes and not sound_goes_first
        if has_prefill:
            self._prefill(self.scheduler.prefill_budget())
        self.steps.fill()
        return has_prefill

    def _collect(self) -> bool:
        """Send the sound that is due, then read a step and give its frames to the codec. Return whether it did any."""
        has_sound = self.delivery.collect(everything=not self.steps.in_flight)
        has_ends = self._finish_halted()
        has_ends |= self._publish_output()
        if (has_sound or has_ends) and self.steps.has_room():
            return True  # that may let another step be queued, which must not wait until this one has run

        has_step = bool(self.steps.in_flight)
        if has_step:
            self._read_steps()
        self._launch_codec()
        return has_sound or has_ends or has_step or bool(self.delivery.in_flight)

    def _must_not_block(self) -> bool:
        """Return whether the device has work of several streams that run only a frame or two ahead of their readers.

        It runs dry unless the host at once follows up each step, each pass of the codec and each reader's credit. They
        come in no fixed order, so the loop can't wait for one of them.
        """
        has_work = bool(self.steps.in_flight or self.delivery.in_flight)
        return has_work and int(np.count_nonzero(self.progress.is_strict)) > 1

    def _poll(self) -> bool:
        """Do what `_collect` does with the work that has finished, or else pause briefly. It always returns True."""
        has_step = bool(self.steps.in_flight) and self.steps.in_flight[0].report.is_ready
        if has_step:
            self.steps.read_oldest()
            self._launch_codec()
        has_sound = self.delivery.collect_ready()
        self._finish_halted()
        self._publish_output()
        if not has_step and not has_sound:
            time.sleep(POLL_SECONDS)
        return True

    def _launch_codec(self) -> None:
        due = self.delivery.due()
        if due is not None:
            with self._timing("codec", self.output.stream) if self._makes_sound else nullcontext():
                self.delivery.launch(due)

    def _apply_messages(self) -> None:
        cancelled: list[RequestState] = []
        for _ in range(len(self._inbox)):
            message = self._inbox.popleft()
            if isinstance(message, Arrivals):
                self._drop(cancelled)  # so that the engine counts as idle if they were all that it had
                cancelled = []
                self._take_arrivals(message)
                continue
            request = self.scheduler.requests.get(message.id)
            if request is None:  # it has finished
                continue
            if isinstance(message, Credit):
                self.scheduler.credit(request, message.frames, message.pieces)
            elif isinstance(message, Cancel):
                cancelled.append(request)
                self._awaits_batch = False  # the rest of its batch may never come
            else:
                self.scheduler.add_text(request, message.text if isinstance(message, AppendText) else None)
        self._drop(cancelled)

    def _take_arrivals(self, arrivals: Arrivals) -> None:
        if arrivals.taken is None:
            self.scheduler.add(arrivals.requests)
            self._awaits_batch = False
            return
        try:
            self._give_head_start(arrivals.requests)
        finally:
            arrivals.taken.set()

    def _give_head_start(self, requests: list[RequestState]) -> None:
        """Prefill the first requests of a batch while their caller plans the rest, if no other request is open.

        No step is taken until the rest have come, so the batch's sound does not depend on how fast the host is.
        """
        scheduler = self.scheduler
        self._awaits_batch |= not scheduler.requests
        scheduler.add(requests)
        if self._awaits_batch:
            budget = HEAD_START_TOKENS * len(requests)
            self._advance_plans()
            self.starts.admit(budget)
            self._prefill(budget)

    def _prefill(self, budget: int) -> None:
        with self._timing("prefill", self.stream):
            self.starts.run(budget)

    def _read_steps(self) -> None:
        """Read the oldest step. A busy server whose host is behind reads the next one too, which saves a turn.

        That changes where chunks are cut, and so how the codec rounds. A lone stream is spared it, so that its seed
        gives the same sound however the host is timed.
        """
        steps = self.steps
        steps.read_oldest()
        is_busy = bool(steps.in_flight) and np.count_nonzero(self.progress.is_real_time) > 1
        if is_busy and steps.in_flight[0].report.is_ready:
            steps.read_oldest()

    def _finish_halted(self) -> bool:
        """Render the halted sequences that do that, and retire those that have all their sound."""
        progress = self.progress
        if not np.count_nonzero(progress.halted):
            return False
        has_rendered = self.delivery.render()
        complete = indices_of(progress.halted & (progress.decoded >= progress.frames)).tolist()
        self.steps.retire(complete)
        return has_rendered or bool(complete)

    def _publish_output(self) -> bool:
        """Send all that is new in one message. Return whether a request has finished."""
        outputs = []
        finished = []
        for request in self.scheduler.take_changed():
            output = request.take_output()
            if output is not None:
                outputs.append(output)
            if request.outbox.is_finished:
                finished.append(request)
        self._drop(finished)

        counters = Counters(len(self.scheduler.slots), self.delivery.frames_decoded, self.scheduler.is_crowded)
        if counters.frames_decoded > self._counters.frames_decoded:
            self.watchdog.failures = 0
        if outputs or counters != self._counters:
            self._counters = counters
            self._publish(TurnOutput(outputs, counters))
        return bool(finished)

    def _drop(self, requests: list[RequestState]) -> None:
        """Forget these requests, and free their slots. One that is being prefilled is freed when that is done."""
        progress = self.progress
        numbers = []
        for request in dict.fromkeys(requests):
            self.scheduler.drop(request)
            numbers += [number for number in request.slots if progress.running[number] or progress.halted[number]]
        self.steps.retire(numbers)

    def _timing(self, name: str, stream: CudaStream) -> AbstractContextManager[None]:
        return nullcontext() if self.runner.timer is None else self.runner.timer.timing(name, stream)

    def _work(self) -> None:
        while not self._is_stopping:
            self._take_turns()
            if not self._is_stopping:
                self._wake_up.wait()
        with self._turn:
            self._abandon_all(GenerationError(CLOSED))

    def _take_turns(self) -> None:
        try:
            with self.stream.active():  # once for all, since that takes a tenth of a small model's turn
                while self._guarded_turn() and not self._is_stopping:
                    pass
        except RuntimeError as error:  # a fault on the device fails every later call
            with self._turn:
                self._recover_from(error)

    def _guarded_turn(self) -> bool:
        with self._turn:
            self.watchdog.turn_began = time.perf_counter()
            try:
                with self.stream.exact_products:  # the host program may have turned TF32 on meanwhile
                    return self._turn_once()
            except Exception as error:
                self._recover_from(error)
                return False
            finally:
                self.watchdog.turn_began = None

    def _recover_from(self, error: Exception) -> None:
        self._abandon_all(self._explain(error))
        self.watchdog.failures += 1

    def _abandon_all(self, error: Exception) -> None:
        """Fail every request and go back to idle, from any state."""
        self.steps.in_flight.clear()
        self.delivery.in_flight.clear()
        for _ in range(len(self._inbox)):
            message = self._inbox.popleft()
            if isinstance(message, Arrivals):
                self.scheduler.add(message.requests)
                if message.taken is not None:
                    message.taken.set()
        self._awaits_batch = False
        self.starts.abandon()
        self.scheduler.fail_all(error)
        self._publish_output()
        try:
            with self.stream.active():
                self.runner.rows.stop(range(self.runner.slots))
            self.stream.synchronize()
            self.output.stream.synchronize()
        except RuntimeError:  # a fault on the device fails every later call, and has been reported
            self.watchdog.has_lost_device = True


def _block_manager(model: Model, setup: Setup, cache: KVCache) -> BlockManager | None:
    if not isinstance(cache, PagedKVCache):
        return None
    keeps_prompts = setup.cache.limit is not None or cache.pinned is not None
    return BlockManager(cache, keeps_prompts, model.pattern.passes)


def _explained(model: Model, setup: Setup, error: Exception) -> Exception:
    traceback.clear_frames(error.__traceback__)  # whoever keeps the error must not keep the weights
    return explain_failure(model, setup, error)
