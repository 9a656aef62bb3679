"""A sound device to play through, and a MIDI port to listen to."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import numpy as np

from ..errors import InputError, StepgraphError, brief, first_line
from ..wording import counted


class Speaker:
    """`device` is a part of a device's name or its number, or None for the system's own."""

    def __init__(self, device: str | int | None, sample_rate: int, channels: int) -> None:
        try:
            import sounddevice
        except (ImportError, OSError) as error:
            raise InputError(
                f"task=play needs the sounddevice package and the PortAudio library ({first_line(error)}). "
                "Install them: `pip install sounddevice`, and on Debian or Ubuntu `apt install libportaudio2`."
            ) from None
        self._failure, self._playing, self.gaps = sounddevice.PortAudioError, False, 0
        chosen = int(device) if isinstance(device, str) and device.isdecimal() else device
        try:
            self._stream = sounddevice.OutputStream(
                samplerate=sample_rate, channels=channels, dtype="float32", device=chosen, latency="low"
            )
        except (ValueError, self._failure) as error:
            names = [found["name"] for found in sounddevice.query_devices() if found["max_output_channels"]]
            raise InputError(
                f"task.device is {brief(device)}, which can't play {counted(channels, 'channel')} at {sample_rate} Hz "
                f"({first_line(error)}). Set output.sample_rate, or choose among: {', '.join(names) or 'none found'}."
            ) from None

    def play(self, audio: np.ndarray) -> None:
        """Returns once the device has room for it all, which is what paces a stream."""
        try:
            if not self._playing:
                self._stream.start()
            self.gaps += bool(self._stream.write(np.ascontiguousarray(audio))) and self._playing
            self._playing = True
        except self._failure as error:
            raise DeviceLostError(f"The sound device failed ({first_line(error)}).") from None

    def close(self) -> None:
        """What is in its buffer is played first."""
        self._stream.stop()
        self._stream.close()


class DeviceLostError(StepgraphError):
    """A sound device that went away while it played."""


@contextmanager
def listening(port: str, on_message: Callable[[Any], None]) -> Iterator[None]:
    """`port` is a part of a port's name. `on_message` is called from another thread."""
    import mido

    try:
        names = mido.get_input_names()
    except (ImportError, OSError, RuntimeError) as error:
        raise InputError(
            f"task.midi_port is set, but MIDI ports can't be listed ({first_line(error)}). "
            "They need `pip install python-rtmidi`, and a MIDI driver."
        ) from None
    found = [name for name in names if port == name] or [name for name in names if port.casefold() in name.casefold()]
    if len(set(found)) != 1:
        raise InputError(
            f"task.midi_port is {brief(port)}, which matches {len(set(found))} ports. "
            f"Choose one of: {', '.join(names) or 'none found'}."
        )
    try:
        opened = mido.open_input(found[0], callback=on_message)
    except (OSError, RuntimeError) as error:
        raise InputError(f"The MIDI port {found[0]!r} can't be opened ({first_line(error)}). Is it in use?") from None
    with closing(opened):
        yield
