"""`task=play`."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import Any

from ...components.audio.devices import DeviceLostError, Speaker, listening
from ...components.audio.midi import Keyboard
from ...components.errors import InputError, check_integer, check_text
from ...components.terminal import say
from ..engine.sequence import Chunk
from ..engine.stream import Stream
from ..models.magenta.request import MusicRequest
from ..pipeline import Pipeline
from ..request import Request
from .generate import closing_on_interrupt
from .measure import Outcome, speed_metrics, timed_batch, timed_load
from .writer import OutputWriter

log = logging.getLogger(__name__)


class Play:
    """As `Generate`, through a sound device and at its pace. Music goes on until Ctrl-C."""

    name, ends_by_interrupt = "play", True
    prompts: Mapping[str, str] = {}

    def __init__(self, *, device: str | int | None = None, midi_port: str | None = None) -> None:
        if device is not None and not isinstance(device, str):
            check_integer("task.device", device, 0)
        if midi_port is not None:
            check_text("task.midi_port", midi_port)
        self._device, self._midi_port = device, midi_port

    def run(self, pipeline: Pipeline, requests: Sequence[Request], writer: OutputWriter, started: float) -> Outcome:
        (request,) = requests
        if not pipeline.sample_rate:
            raise InputError(f"pipeline={pipeline.name} makes no sound to play. Use task=generate.")
        playing: list[Stream] = []
        with ExitStack() as devices:
            speaker = devices.enter_context(
                closing(Speaker(self._device, pipeline.rate_of(request), pipeline.channels))
            )
            if self._midi_port is not None:
                request = _for_keyboard(request)
                devices.enter_context(listening(self._midi_port, _steering(playing)))
            startup, peak = timed_load(pipeline, started)

            @contextmanager
            def around(stream: Stream) -> Iterator[None]:
                playing.append(stream)
                say("playing; Ctrl-C ends and saves the take")
                with closing_on_interrupt(stream):
                    yield

            def play(row: int, chunk: Chunk) -> None:
                writer.add(chunk)
                try:
                    if len(chunk.audio):  # a song's score comes long before its sound, and must not start the device
                        speaker.play(chunk.audio)
                except DeviceLostError as error:
                    log.warning("%s The take ends here.", error)
                    playing[0].close()

            batch = timed_batch(pipeline, [request], play, around)
        if speaker.gaps:
            log.warning(
                "The sound device ran dry %d time(s); the saved take has no gaps. "
                "Use a smaller model or a faster device or, for music, raise input.frames_ahead.",
                speaker.gaps,
            )
        return Outcome(batch[0], speed_metrics(pipeline, [batch], peak) | startup, 1, [])


def _for_keyboard(request: Request) -> MusicRequest:
    if not isinstance(request, MusicRequest) or request.midi_file is not None:
        raise InputError("task.midi_port is for pipeline=music with no input.midi_file. Leave one of them out.")
    return replace(request, notes=request.notes or [], onsets=request.onsets is not False)


def _steering(playing: Sequence[Stream]) -> Any:
    keyboard = Keyboard()

    def on_message(message: Any) -> None:
        if (change := keyboard.change_by(message)) and playing:
            playing[0].steer(**change)

    return on_message
