import io
import struct

import mido
import pytest
from hypothesis import given, strategies as st

from stepgraph import InputError
from stepgraph.components.audio.midi import Keyboard, spare_releases
from stepgraph.components.audio.midi_file import timed_messages


def on(note, tick):
    return tick, mido.Message("note_on", note=note)


def off(note, tick):
    return tick, mido.Message("note_off", note=note)


def control(number, value, tick):
    return tick, mido.Message("control_change", control=number, value=value)


def saved(events):
    """A tick lasts a millisecond."""
    ticks = [0, *(tick for tick, _ in events)]
    track = [message.copy(time=tick - before) for before, (tick, message) in zip(ticks, events, strict=False)]
    mido.MidiFile(ticks_per_beat=500, tracks=[mido.MidiTrack(track)]).save(file=(file := io.BytesIO()))
    return file.getvalue()


@pytest.fixture(scope="module")
def heard(tmp_path_factory):
    """From a file's bytes to the pitches that sound after each tick at which they change."""
    path = tmp_path_factory.mktemp("midi") / "a.mid"

    def read(data):
        path.write_bytes(data)
        keyboard, (ticks, messages) = Keyboard(), timed_messages("key", path, 1000)
        changes = map(keyboard.change_by, messages, spare_releases(messages))
        return {tick: change["notes"] for tick, change in zip(ticks, changes, strict=True) if change}

    return read


@pytest.mark.parametrize(
    ("events", "notes"),
    [
        (
            [control(64, 127, 0), on(60, 0), off(60, 120), control(121, 0, 240), on(62, 360), off(62, 480)],
            {0: [60], 240: [], 360: [62], 480: []},
        ),
        ([on(60, 0), control(121, 0, 5), off(60, 9)], {0: [60], 9: []}),
        ([on(60, 0), on(60, 240), off(60, 250), off(60, 720)], {0: [60], 240: [60], 720: []}),
        ([on(60, 0), on(60, 240), off(60, 240), off(60, 720)], {0: [60], 240: [60], 720: []}),
        ([on(60, 0), on(60, 2), off(60, 4), on(60, 6), off(60, 8)], {0: [60], 2: [60], 4: [], 6: [60], 8: []}),
    ],
    ids=["reset lifts the pedal", "reset leaves keys", "overlap", "abutting", "one release for two notes"],
)
def test_what_sounds(heard, events, notes):
    assert heard(saved(events)) == notes


@given(st.lists(st.tuples(st.integers(60, 62), st.integers(0, 12), st.integers(1, 6)), max_size=8), st.randoms())
def test_a_pitch_sounds_exactly_while_one_of_its_notes_lasts(heard, notes, draws):
    events = [event for pitch, start, length in notes for event in (on(pitch, start), off(pitch, start + length))]
    draws.shuffle(events)
    changes, sounding = heard(saved(sorted(events, key=lambda event: event[0]))), []
    for tick in range(20):
        sounding = changes.get(tick, sounding)
        assert sounding == sorted({pitch for pitch, start, length in notes if start <= tick < start + length})


META = [mido.MetaMessage("key_signature", key="C"), mido.UnknownMetaMessage(0x60, (1, 2))]
SONG = saved([(1, META[0]), on(60, 2), on(64, 2), (5, META[1]), off(60, 9), off(64, 9)])


@pytest.mark.parametrize(
    "data",
    [
        SONG,
        SONG.replace(b"\xff\x59\x02\0\0", b"\xff\x59\x02\x0e\xff"),
        struct.pack("<4sI8sI", b"RIFF", len(SONG) + 12, b"RMIDdata", len(SONG)) + SONG + b"LIST\0\0\0\0",
        SONG.replace(b"MTrk", b"XFIH\0\0\0\2abMTrk"),
    ],
    ids=["unknown meta event", "odd key signature", "RMID", "a maker's chunk"],
)
def test_what_makes_no_sound_changes_nothing(heard, data):
    assert heard(data) == {2: [60, 64], 9: []}


@given(st.dictionaries(st.integers(0, len(SONG) - 1), st.integers(0, 255), max_size=4), st.integers(0, 9))
def test_a_damaged_file_is_read_or_refused(heard, damage, lost):
    try:
        notes = heard(bytes(damage.get(place, byte) for place, byte in enumerate(SONG[: len(SONG) - lost])))
    except InputError:
        assert damage or lost
    else:
        assert all(0 <= pitch < 128 for pitches in notes.values() for pitch in pitches)
