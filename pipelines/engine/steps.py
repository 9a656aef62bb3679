"""The steps that are queued on the device, and reading their reports when they have run."""

import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from ...components.errors import GenerationError
from ...components.runtime.rows import Halt
from ...components.runtime.streams import Readback
from .delivery import Delivery
from .failures import not_finite
from .progress import indices_of
from .runner import ModelRunner
from .scheduler import Scheduler

STALLED = "The persistent kernel gave up waiting for the card. If that happens again, set kernels.persistent=false."
STOPS = int(Halt.LIMIT | Halt.END | Halt.FAULT)


class QueuedStep(NamedTuple):
    report: Readback  # [2 + outputs, slots]: each slot's halt flags, its steps so far, and what it drew
    batch: np.ndarray  # the slots that take part, as a mask
    latents: Readback | None = None  # [slots, width]: each slot's newest frame, of a model of latents


class StepQueue:
    """Python runs here for a sequence only when it has a hook, more text or an end. A frame is array operations.

    `silent_frames` open each of the codec's streams. `explain` turns what a hook raised into its request's error.
    """

    def __init__(
        self,
        runner: ModelRunner,
        scheduler: Scheduler,
        delivery: Delivery,
        silent_frames: int,
        explain: Callable[[Exception], Exception],
    ) -> None:
        self.in_flight: deque[QueuedStep] = deque()
        # Where launching a step is what takes the time, a second one in the queue only delays the first's sound.
        self.depth = 2 if runner.are_graphs else 1
        self._runner = runner
        self._scheduler = scheduler
        self._delivery = delivery
        self._slots = scheduler.slots
        self._progress = scheduler.progress
        self._silent_frames = silent_frames
        self._first_sound_frames = silent_frames + runner.output.lookahead + 1
        self._explain = explain
        self._readbacks = deque(Readback(runner.rows.report) for _ in range(2))
        latents = runner.latents
        self._latent_readbacks = deque(() if latents is None else (Readback(latents.newest) for _ in range(2)))

    def has_room(self) -> bool:
        """Return whether another step may be queued now."""
        queued = len(self.in_flight)
        if queued >= self.depth:
            return False
        if not queued and not self._delivery.in_flight:
            return True
        return self.depth > 1 and not self._first_sound_is_near()

    def fill(self) -> None:
        """Queue steps of the slots that can run, for as long as there is room."""
        progress = self._progress
        while self.has_room():
            batch = self._scheduler.runnable()
            if self._waits_for_others(batch):
                return
            for number in indices_of(batch & progress.steers).tolist():
                batch[number] = self._steer(number)
            numbers = indices_of(batch)
            if not len(numbers):
                return
            paused = (progress.running | progress.halted) & ~batch
            if np.count_nonzero(paused != progress.paused):
                progress.paused[:] = paused
                self._runner.rows.pause(paused)
            if self._scheduler.blocks is not None:
                self._scheduler.blocks.upload()
            self._runner.decode(numbers)
            latents = _requested(self._latent_readbacks) if self._latent_readbacks else None
            self.in_flight.append(QueuedStep(_requested(self._readbacks), batch, latents))
            progress.queued += batch
            self._scheduler.steps_since_admission += 1

    def read_oldest(self) -> None:
        """Wait for the oldest step, record its codes, and halt the sequences that it has ended."""
        progress = self._progress
        readback, batch, latents = self.in_flight.popleft()
        report = readback.wait()
        self._delivery.note_step()
        batch &= progress.running  # the others' step was queued past their stop
        numbers = indices_of(batch & (report[1] > progress.steps))
        outputs = report[2:].take(numbers, 1).T  # [slots, outputs]
        progress.record(numbers, outputs if latents is None else latents.wait()[numbers], time.perf_counter())
        for row in progress.watching(numbers, outputs):
            self._watch(int(numbers[row]), outputs[row])
        for number in progress.looping(numbers, outputs[:, 0]) if latents is None else ():  # latents have no cycles
            self._slots[number].sequence.halt_reason = "loop"
            progress.halt(number)
        for number in indices_of(batch & (report[0] & STOPS > 0)).tolist():
            self._stop(number, int(report[0, number]))

    def take_changes(self, numbers: Iterable[int]) -> None:
        """Tell the device what the plans or the hooks of these running slots have changed in their sequences."""
        fed = {}
        for number in numbers:
            slot = self._slots[number]
            sequence = slot.sequence
            self._progress.update(number, sequence)
            if slot.prompt is not sequence.prompt:
                slot.prompt = fed[number] = sequence.prompt
            if slot.max_steps != sequence.max_steps:
                slot.max_steps = sequence.max_steps
                self._runner.rows.limit(number, slot.max_steps)
            if sequence.error is not None:
                self._delivery.fail(number, sequence.error, after_launched=True)
            elif sequence.halt_reason:
                self._progress.halt(number)
        if fed:
            self._runner.state.feed(fed)

    def retire(self, numbers: list[int]) -> None:
        """Stop these slots on the device, ignore what the queued steps say of them, and free them."""
        if not numbers:
            return
        self._runner.rows.stop(numbers)
        for step in self.in_flight:
            step.batch[numbers] = False
        for number in numbers:
            self._scheduler.release(number)

    def _waits_for_others(self, batch: np.ndarray) -> bool:
        """Return whether more slots than these will be able to run as soon as their readers have the sound in hand.

        Streams that run only a frame or two ahead would otherwise drift apart, and each part would need its own step.
        """
        if not self.in_flight and not self._delivery.in_flight:
            return False
        progress = self._progress
        coming = progress.is_strict & progress.running & ~batch & (progress.decoded < progress.queued)
        return bool(np.count_nonzero(coming) > np.count_nonzero(batch))

    def _first_sound_is_near(self) -> bool:
        """Until anyone has sound, the first comes sooner if the codec has the card to itself."""
        progress = self._progress
        if np.count_nonzero(progress.running & (progress.decoded > self._silent_frames)):
            return False
        return bool(np.count_nonzero(progress.running & (progress.queued - progress.delay == self._first_sound_frames)))

    def _steer(self, number: int) -> bool:
        """Run a slot's `before_step` hook, and return whether the slot still takes the step."""
        sequence = self._slots[number].sequence
        try:
            update = sequence.hooks.before_step(sequence)
            if update is not None:
                self._runner.update(number, update)
        except Exception as error:
            self._delivery.fail(number, self._explain(error), after_launched=True)
            return False
        return True

    def _watch(self, number: int, outputs: np.ndarray) -> None:
        slot = self._slots[number]
        try:
            slot.sequence.hooks.after_step(slot.sequence, outputs)
        except Exception as error:
            slot.sequence.error = self._explain(error)
        self.take_changes([number])
        self._scheduler.note_output(slot.request)  # its phases may have gone on

    def _stop(self, number: int, halt: int) -> None:
        sequence = self._slots[number].sequence
        if halt & Halt.STALLED:
            self._delivery.fail(number, GenerationError(STALLED), after_launched=True)
        elif halt & Halt.FAULT:
            self._delivery.fail(number, not_finite("model", sequence.frames), after_launched=True)
        else:
            sequence.halt_reason = "end" if halt & Halt.END else sequence.limit.reason
            self._progress.halt(number)


def _requested(readbacks: deque[Readback]) -> Readback:
    """Queue a copy into the one of these that was used longest ago, and return it."""
    readbacks.rotate()
    readbacks[0].request()
    return readbacks[0]
