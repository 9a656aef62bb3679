"""A request's scripted changes: from a list, a YAML or JSON file, or a MIDI file."""

import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

from ....components.audio.midi import DRUM_CHANNEL, Keyboard, is_hit, spare_releases
from ....components.audio.midi_file import timed_messages
from ....components.codecs.spectrostream import FRAMES_PER_SECOND
from ....components.errors import InputError, brief
from ....components.loading.text_file import read_text_file
from ....components.tracking.run_folder import SCHEDULE_VERSION
from ....components.validation import Count, validate
from .changes import Change, ChangeChecker
from .request import MusicRequest

FORM = "a list of changes, as in [{frame: 50, notes: [62, 65]}]"


def scripted_changes(request: MusicRequest, check: ChangeChecker) -> list[tuple[int, Change]]:
    """With their frames, in order. Within a frame the schedule's come after the MIDI file's."""
    changes = [] if request.midi_file is None else list(_midi_changes(request.midi_file, request.drums))
    key, entries = "input.schedule", request.schedule
    if request.schedule_file is not None:
        key, entries = "input.schedule_file", _read_schedule("input.schedule_file", request.schedule_file)
    elif entries is None:
        entries = []
    if not isinstance(entries, list | tuple):
        raise InputError(f"{key} holds {brief(entries)}. Give {FORM}.")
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


def _read_schedule(key: str, path: str | os.PathLike) -> Any:
    import yaml

    text = read_text_file(key, path, margins=True)
    try:
        try:
            content = json.loads(text)  # far quicker for a long take, and JSON may be indented with tabs
        except ValueError:
            content = yaml.safe_load(text)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        place = getattr(error, "problem_mark", None)
        fault = f"at line {place.line + 1}: {error.problem}" if place else "at all"  # type: ignore[union-attr]
        raise InputError(f"{key} is '{path}', which can't be read as YAML or JSON {fault}. Give {FORM}.") from None
    if not isinstance(content, dict) or "format_version" not in content:
        return content
    if content["format_version"] != SCHEDULE_VERSION:
        raise InputError(
            f"{key} is '{path}', which has format {brief(content['format_version'])}, and this release reads "
            f"{SCHEDULE_VERSION}. Upgrade stepgraph."
        )
    return content.get("schedule")


def _midi_changes(path: str | os.PathLike, drums_between_hits: bool | None) -> Iterator[tuple[int, Change]]:
    keyboard, hits = Keyboard(), set()
    yield 0, {"notes": []}
    frames, messages = timed_messages("input.midi_file", path, FRAMES_PER_SECOND)
    for frame, message, releases in zip(frames, messages, spare_releases(messages), strict=True):
        if change := keyboard.change_by(message, releases):
            yield frame, change
        elif is_hit(message) and message.channel == DRUM_CHANNEL:
            hits.add(frame)
    for frame in sorted(hits):
        yield frame, {"drums": True}
        if frame + 1 not in hits:
            yield frame + 1, {"drums": drums_between_hits}
