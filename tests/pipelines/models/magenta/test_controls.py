"""Schedules, MIDI and the checkpoint, on the host alone."""

import json
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st

from stepgraph import CheckpointError, InputError, MagentaRT2, MusicRequest
from stepgraph.cli.assemble import build
from stepgraph.components.codecs.spectrostream import QUANTIZER, codec_sizes_of
from stepgraph.components.graph.placement import Placement
from stepgraph.components.loading.weights import FoundShapes, WeightReader
from stepgraph.pipelines.models.magenta.config import sizes_of
from tests.music import DATA, MODEL, tiny_music
from tests.support import MetaWeights, NeverLoads, composed, edit_tensors, first_sequence, real_tensors

META = torch.device("meta")


@pytest.fixture(scope="module")
def music():
    return tiny_music(kernels=NeverLoads())


def played(music, request, frames, live=()):
    """Each frame's controls, and the changes that were noted. `live` has a list of changes for each frame."""
    plan = music.model.plan(request, music.setup)
    sequence, rows = next(plan.start()), []
    for frame in range(frames):
        for change in live[frame] if frame < len(live) else ():
            plan.steer(change)
        sequence.counts[:] = frame
        update = sequence.hooks.before_step(sequence)
        rows.append(rows[-1] if update is None or update.extra.controls is None else update.extra.controls[0])
    return np.array(rows), list(sequence.changes)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"style_tokens": [1] * 11}, "input.style_tokens has 11 tokens. Give exactly 12"),
        ({"style_tokens": [*[1] * 11, 1024]}, r"input.style_tokens\[11\] is 1024"),
        ({"notes": [60, 128]}, r"input.notes\[1\] is 128.*0 to 127"),
        ({"notes": "C4"}, "a list of MIDI pitches"),
        ({"prompt": "funk", "style_tokens": [1] * 12}, "Both input.style_tokens and input.prompt"),
        ({"prompt": " "}, "Give a few words"),
        ({"blend": [{"text": "a"}, {"text": "b", "weight": 0}]}, r"input.blend\[1\].weight is 0"),
        ({"blend": [{"text": "a", "audio": "b"}]}, r"input.blend\[0\] is"),
        ({"drums": "yes"}, "input.drums is 'yes'"),
        ({"other_notes": "loud"}, "free, silent"),
        ({"guidance_style": "much"}, "guidance.style is 'much'"),
        ({"guidance_tokens": {"bass": 1}}, "guidance.tokens is .*style, notes, drums"),
        ({"frames_ahead": 0}, "input.frames_ahead is 0"),
        ({"schedule": {"frame": 1}}, "Give a list of changes"),
        ({"schedule": [{"frame": 1}, {"drums": True}]}, r"input.schedule\[1\] is .*with a frame"),
        ({"schedule": [{"frame": 4}, {"frame": 4}]}, r"input.schedule\[1\].frame is 4, after frame 4"),
        ({"schedule": [{"frame": 1, "tempo": 90}]}, r"input.schedule\[0\].tempo is not a control"),
        ({"schedule": [{"frame": 1, "notes": [-1]}]}, r"input.schedule\[0\].notes\[0\] is -1"),
        ({"schedule": [{"frame": 1, "temperature": None}]}, r"input.schedule\[0\].temperature is None"),
        ({"schedule": [{"frame": 1, "guidance": {"style": 1}}]}, "no row for that negative"),
        ({"schedule": [], "schedule_file": "a"}, "Give one of them"),
        ({"notes": [], "midi_file": "a"}, "Give one of them"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_refused_before_loading_with_its_entry_named(music, fields, message):
    with pytest.raises(InputError, match=message):
        music.stream(MusicRequest(**fields))


def test_a_prompt_that_musiccoca_would_cut_is_refused(music):
    pytest.importorskip("ai_edge_litert")
    with pytest.raises(InputError, match="over the limit of 127"):
        music.check(MusicRequest("funk and folk " * 99))


@pytest.mark.parametrize(
    ("key", "content", "message"),
    [
        ("schedule_file", b"- {frame: 1}\n- {frame: [2\n", "at line 3"),
        ("schedule_file", b"- !!python/object:os.system {}", "at line 1"),
        ("schedule_file", b"", "holds None"),
        ("schedule_file", b'{"format_version": 2}', "format 2.*Upgrade"),
        ("midi_file", b"RIFF1234WAVE", "malformed before byte 8: MThd not found"),
        ("midi_file", b"MThd\0\0\0\6\0\1\0\1\0\x60MTrk\0\0\0\x09\0\x90\x3c", "before byte 25: it ends too soon"),
        ("midi_file", b"MThd\0\0\0\6\0\1\0\1\0\x60MTrk\0\0\0\4\0\x90\xc8\x40", "before byte 26: data byte"),
        ("midi_file", b"MThd\0\0\0\6\0\2\0\0\0\x60", "separate songs"),
    ],
)
def test_a_malformed_file_is_named_with_its_place(music, tmp_path, key, content, message):
    pytest.importorskip("mido")
    (tmp_path / "mine").write_bytes(content)
    with pytest.raises(InputError, match=f"input.{key}.*{message}"):
        music.check(MusicRequest(**{key: tmp_path / "mine"}))


def test_a_schedule_file_reads_the_same_as_yaml_as_json_and_as_a_take_of_format_1(music, tmp_path):
    def controls(path):
        return played(music, MusicRequest(schedule_file=path, guidance_style=1), 24)

    rows, changes = controls(DATA / "schedule_flush.yaml")
    (tmp_path / "a").write_bytes(json.dumps(changes, indent="\t").replace("\n", "\r\n").encode("utf-16"))
    (tmp_path / "b").write_text(json.dumps({"format_version": 1, "schedule": changes}))
    for name in "ab":
        np.testing.assert_array_equal(controls(tmp_path / name)[0], rows)
    assert [change["frame"] for change in changes] == [0, 3, 8, 13, 19]


def test_a_midi_file_gives_notes_with_their_onsets_the_pedal_and_drums(music, tmp_path):
    mido = pytest.importorskip("mido")
    events = [  # a tick is 10 ms until the tempo halves, at frame 8
        (0, mido.Message("note_on", note=60)),
        (5, mido.Message("note_on", note=62)),
        (1, mido.Message("note_off", note=62)),  # shorter than a frame
        (2, mido.Message("note_on", note=60, velocity=0)),
        (0, mido.Message("note_on", note=60)),  # struck again
        (4, mido.Message("control_change", control=64, value=127)),
        (0, mido.Message("note_on", note=36, channel=9)),
        (4, mido.Message("note_off", note=60)),
        (8, mido.Message("control_change", control=64, value=0)),
        (8, mido.MetaMessage("set_tempo", tempo=2_000_000)),
        (2, mido.Message("note_on", note=62, channel=3)),
    ]
    track = [mido.MetaMessage("set_tempo", tempo=1_000_000), *(event.copy(time=ticks) for ticks, event in events)]
    mido.MidiFile(ticks_per_beat=100, tracks=[mido.MidiTrack(track)]).save(tmp_path / "a.mid")
    rows, _ = played(music, MusicRequest(midi_file=tmp_path / "a.mid", other_notes="silent"), 11)
    assert rows[:, 12 + 60].tolist() == [2, 1, 2, 1, 1, 1, 0, 0, 0, 0, 0]
    assert rows[:, 12 + 62].tolist() == [0, 2, 0, 0, 0, 0, 0, 0, 0, 2, 1]
    assert (rows[:, 140].tolist(), rows[:, 12 + 36].any()) == ([-1, -1, -1, 1, *[-1] * 7], False)


PITCHES = st.lists(st.integers(0, 3), max_size=3)
CHANGES = st.fixed_dictionaries(
    {},
    optional={
        "notes": st.none() | PITCHES,
        "strike": PITCHES,
        "drums": st.none() | st.booleans(),
        "onsets": st.booleans(),
        "guidance": st.fixed_dictionaries(
            {"tokens": st.dictionaries(st.sampled_from(["style", "drums"]), st.integers(-2, 9))}
        ),
    },
)


@given(st.lists(st.lists(CHANGES, max_size=3), max_size=8))
def test_whatever_is_played_live_its_schedule_gives_the_same_controls(music, live):
    rows, changes = played(music, MusicRequest(onsets=True, other_notes="silent"), 10, live)
    np.testing.assert_array_equal(played(music, MusicRequest(schedule=changes), 10)[0], rows)


def test_a_note_between_two_frames_sounds_for_one(music):
    rows, _ = played(music, MusicRequest(notes=[]), 3, [[], [{"notes": [9]}, {"notes": []}]])
    assert rows[:, 12 + 9].tolist() == [-1, 3, -1]


def test_changes_past_the_end_get_a_warning(music, caplog):
    first_sequence(music, MusicRequest(schedule=[{"frame": 9, "drums": True}], max_frames=5))
    assert "go on to frame 9" in caplog.text


@pytest.mark.parametrize(("size", "window"), [("mrt2_small", 41), ("mrt2_base", 25)])
def test_every_tensor_of_a_real_model_is_read_and_its_shapes_give_its_sizes(size, window):
    config = composed("pipeline=music", f"model={size}", "model.weights=random")
    model, real, dummy = build(config, "model"), real_tensors(DATA, size), config["model"]["dummy"]
    assert (model.source.shapes, model.ring_positions) == (real, window + 1)
    found = FoundShapes(MODEL / "checkpoints" / "mrt2_small.safetensors")
    found.shapes = real
    assert sizes_of(found) | codec_sizes_of(found) == dummy["shared"] | dummy[size]
    model.source = MetaWeights(real)
    model.load(WeightReader(model.source, META, torch.bfloat16, placement=Placement(META)))
    codec = build(config, "codec").open(model.codec)
    codec.read_decoder(WeightReader(model.source, META, torch.float32), 1)
    assert model.source.read == set(real)


def test_the_codecs_encoder_is_tolerated_and_a_missing_tensor_or_file_is_named(tmp_path):
    folder = shutil.copytree(MODEL, tmp_path / "model")
    path = folder / "checkpoints" / "mrt2_small.safetensors"
    edit_tensors(path, lambda tensors: tensors.update({"params/soundstream/encoder/a": torch.ones(1)}))
    MagentaRT2(folder)
    for name in ("params/depthformer/encoder/body/encoder_ln/bias", QUANTIZER):
        edit_tensors(path, lambda tensors, name=name: tensors.pop(name))
        with pytest.raises(CheckpointError, match=name):
            MagentaRT2(folder)
    with pytest.raises(CheckpointError, match=r"has no checkpoints/mrt2_base\.safetensors"):
        MagentaRT2(folder, size="mrt2_base")
    with pytest.raises(InputError, match=r"model\.window"):
        MagentaRT2(folder, size="mine")
