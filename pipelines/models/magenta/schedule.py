"""A request's scripted changes: from a list, a YAML or JSON file, or a MIDI file."""

from collections.abc import Mapping

from ....components.audio.midi_file import read_midi_changes
from ....components.codecs.spectrostream import FRAMES_PER_SECOND
from ....components.errors import InputError, brief
from ....components.tracking.schedule import read_schedule
from ....components.validation import Count, validate
from .changes import Change, ChangeChecker
from .request import MusicRequest


def scripted_changes(request: MusicRequest, check: ChangeChecker) -> list[tuple[int, Change]]:
    """With their frames, in order. Within a frame the schedule's come after the MIDI file's."""
    changes: list[tuple[int, Change]] = []
    if request.midi_file is not None:
        changes += read_midi_changes("input.midi_file", request.midi_file, FRAMES_PER_SECOND, request.drums)
    key = "input.schedule" if request.schedule_file is None else "input.schedule_file"
    entries = read_schedule(key, request.schedule_file, request.schedule)
    last = -1
    for index, entry in enumerate(entries):
        name = f"{key}[{index}]"
        if not isinstance(entry, Mapping) or "frame" not in entry:
            raise InputError(
                f"{name} is {brief(entry)}. Give a mapping with a frame, as in {{frame: 50, drums: true}}."
            )
        validate(f"{name}.frame", entry["frame"], Count)
        if entry["frame"] <= last:
            raise InputError(f"{name}.frame is {entry['frame']}, after frame {last}. Give rising frames, each once.")
        last = int(entry["frame"])
        changes.append((last, check({key: value for key, value in entry.items() if key != "frame"}, f"{name}.")))
    return sorted(changes, key=lambda change: change[0])
