"""Starting sequences: each gets a slot, and its prompt is prefilled in passes between the steps of the others."""

from collections.abc import Callable, Iterator

from .failures import Watchdog
from .runner import ModelRunner
from .scheduler import Scheduler
from .steps import StepQueue


class Starts:
    """Holds the one prefill that is under way. `explain` turns what a start raised into its request's error."""

    def __init__(
        self,
        runner: ModelRunner,
        scheduler: Scheduler,
        steps: StepQueue,
        watchdog: Watchdog,
        explain: Callable[[Exception], Exception],
    ) -> None:
        self._runner = runner
        self._scheduler = scheduler
        self._steps = steps
        self._watchdog = watchdog
        self._explain = explain
        self._passes: Iterator[int] | None = None  # that are left; it yields the tokens of each before running it
        self._next_tokens = 0  # of the next of those

    @property
    def has_passes(self) -> bool:
        return self._passes is not None

    def admit(self, budget: int) -> None:
        """Give out slots for a prefill of `budget` tokens, unless the last one has passes left."""
        if self._passes is None:
            admitted = self._scheduler.admit(budget, is_stepping=bool(self._steps.in_flight))
            self._passes = self._passes_of(admitted) if admitted else None

    def run(self, budget: int) -> None:
        """Queue passes of up to `budget` tokens in all, or one longer pass."""
        if self._passes is None:
            return
        tokens = self._next_tokens
        self._next_tokens = 0
        for following in self._passes:
            if tokens and tokens + following > budget:
                self._next_tokens = following
                return
            tokens += following
        self._passes = None

    def abandon(self) -> None:
        self._passes = None
        self._next_tokens = 0

    def _passes_of(self, numbers: list[int]) -> Iterator[int]:
        hooked = [number for number in numbers if self._run_start_hook(number)]
        if hooked:
            yield from self._start(hooked)

    def _run_start_hook(self, number: int) -> bool:
        """Return whether the slot's sequence can go on after its `on_start` hook."""
        sequence = self._scheduler.slots[number].sequence
        try:
            if sequence.own_cache is not None:
                self._runner.resize(*sequence.own_cache)
            sequence.hooks.on_start(sequence, self._runner)
        except Exception as error:
            sequence.error = self._explain(error)
            self._steps.retire([number])
            return False
        return True

    def _start(self, numbers: list[int]) -> Iterator[int]:
        """Prefill these slots together. If that fails, each is tried alone, so that only the one at fault fails."""
        runner = self._runner
        slots = {number: self._scheduler.slots[number] for number in numbers}
        try:
            runner.capture_steps()  # a model that moves its weights has released them
            yield from runner.start(slots, self._scheduler.blocks)
            runner.output.reset({number: slot.prompt.codec_context for number, slot in slots.items()})
            runner.output.seed({number: slot.sequence.seed for number, slot in slots.items()})
        except Exception as error:
            if len(numbers) == 1:
                self._watchdog.failures += isinstance(error, RuntimeError)  # as the device's errors are
                slots[numbers[0]].sequence.error = self._explain(error)
                self._steps.retire(numbers)
            else:
                for number in numbers:
                    yield from self._start([number])
            return
        progress = self._scheduler.progress
        progress.running[numbers] = True
        progress.renders[numbers] = [slot.sequence.rendering is not None for slot in slots.values()]
        self._steps.take_changes(numbers)
        self._steps.retire([number for number, slot in slots.items() if slot.request.is_dropped])
