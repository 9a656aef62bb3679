"""`task=play`."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, ClassVar

from ...components.audio.devices import DeviceLostError, Speaker, listening
from ...components.audio.midi import Keyboard
from ...components.errors import InputError
from ...components.interrupts import on_first_interrupt
from ...components.terminal import say
from ...components.validation import Count, Text, validated
from ...components.wording import counted
from ..contract.model import Steerable
from ..contract.request import Request
from ..contract.results import Chunk
from ..pipeline import Pipeline
from ..streams.prepared import PreparedRequest
from ..streams.stream import Stream
from .measure import Outcome, speed_metrics, timed_batch, timed_load
from .recorded import RecordedTask
from .writer import OutputWriter

log = logging.getLogger(__name__)


class Play(RecordedTask):
    """As `Generate`, through a sound device and at its pace. Music goes on until Ctrl-C."""

    name = "play"
    ends_by_interrupt = True
    fallbacks: ClassVar = {"small_model": True}

    @validated("task.")
    def __init__(self, *, device: Count | Text | None = None, midi_port: Text | None = None) -> None:
        self._device = device
        self._midi_port = midi_port

    def measure(self, pipeline: Pipeline, requests: Sequence[Request], writer: OutputWriter, started: float) -> Outcome:
        (request,) = requests
        started_as: Request | PreparedRequest = self.prepared[0]
        if not pipeline.sample_rate:
            raise InputError(f"pipeline={pipeline.name} makes no sound to play. Use task=generate.")
        playing: list[Stream] = []
        with ExitStack() as devices:
            speaker = Speaker(self._device, pipeline.rate_of(request), pipeline.channels)
            devices.callback(speaker.close)
            if self._midi_port is not None:
                if not isinstance(pipeline.model, Steerable):
                    raise InputError("task.midi_port is for pipeline=music, which can be steered. Leave it out.")
                started_as = pipeline.model.for_keyboard(request)
                devices.enter_context(listening(self._midi_port, _steering(playing)))
            startup, peak = timed_load(pipeline, started)

            @contextmanager
            def around(stream: Stream) -> Iterator[None]:
                playing.append(stream)
                say("playing; Ctrl-C ends and saves the take")
                with on_first_interrupt(stream.close):
                    yield

            def play(row: int, chunk: Chunk) -> None:
                writer.add(chunk)
                try:
                    if len(chunk.audio):  # a song's score comes long before its sound, and must not start the device
                        speaker.play(chunk.audio)
                except DeviceLostError as error:
                    log.warning("%s The take ends here.", error)
                    playing[0].close()

            batch = timed_batch(pipeline, [started_as], play, around)
        if speaker.gaps:
            log.warning(
                "The sound device had to wait for sound %s, so you heard gaps. The saved take has none. "
                "Use a smaller model or a faster device or, for music, raise input.frames_ahead.",
                counted(speaker.gaps, "time"),
            )
        return Outcome(batch[0], speed_metrics(pipeline, [batch], peak) | startup, 1, [])


def _steering(playing: Sequence[Stream]) -> Any:
    keyboard = Keyboard()

    def on_message(message: Any) -> None:
        if (change := keyboard.change_by(message)) and playing:
            playing[0].steer(**change)

    return on_message
