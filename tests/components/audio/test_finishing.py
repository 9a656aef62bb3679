"""Speed, loudness, bitrates, and files with chapters."""

import numpy as np
import pytest
import soundfile
import torch

from stepgraph import InputError
from stepgraph.components.audio import sinks
from stepgraph.components.audio.effects import Effects, WholeSound
from stepgraph.components.audio.export import check_export, export
from stepgraph.components.audio.formats import Layout
from stepgraph.components.audio.tags import Chapter, Tags
from tests.books import picture
from tests.listening import DATA

av = pytest.importorskip("av", minversion="18")

SPEECH = soundfile.read(DATA / "recording.wav", dtype="float32")[0]
TONE = (0.3 * np.sin(2 * np.pi * 440 * np.arange(100_000) / 24000)).astype(np.float32)


def applied(audio, **options):
    blocks = np.array_split(audio, 3)
    return np.concatenate(
        list(Effects(**options).apply(WholeSound(lambda: blocks, len(audio), Layout(24000, audio.ndim))))
    )


@pytest.mark.parametrize("speed", [0.5, 1.3, 4])
def test_speed_changes_the_length_and_keeps_the_pitch_and_the_end(speed):
    audio = applied(TONE, speed=speed)[:, 0]
    pitch = np.abs(np.fft.rfft(audio)).argmax() * 24000 / len(audio)
    assert (len(audio), pitch) == (round(len(TONE) / speed), pytest.approx(440, abs=2))
    assert audio[-2400:].std() > 0.1


@pytest.mark.parametrize(("lufs", "channels"), [(-30, 1), (-14, 1), (-16, 2)])
def test_loudness_is_what_another_meter_reads_and_no_peak_clips(lufs, channels):
    meter = pytest.importorskip("torchaudio.functional").loudness
    audio = applied(SPEECH if channels == 1 else np.outer(SPEECH, [1, 0.5]).astype(np.float32), loudness=lufs)
    assert meter(torch.from_numpy(audio.T / 4), 24000).item() + 12.04 == pytest.approx(lufs, abs=0.4)
    assert (len(audio), np.abs(audio).max() < 0.9) == (len(SPEECH), True)
    assert not applied(np.zeros(30_000, np.float32), loudness=lufs).any()


@pytest.mark.parametrize("speed", [0.5, 1, 2.5])
@pytest.mark.parametrize("lufs", [-10, -12, -16, -23])
def test_loudness_is_met_at_any_speed_and_no_true_peak_passes_the_ceiling(lufs, speed, caplog):
    meter = pytest.importorskip("torchaudio.functional").loudness
    clicks = np.zeros_like(SPEECH)
    clicks[5000::9000] = clicks[5001::9000] = 0.9  # between two such samples the wave rises by 2 dB
    audio = applied(0.5 * SPEECH + clicks, loudness=lufs, speed=speed)
    assert meter(torch.from_numpy(audio.T / 4), 24000).item() + 12.04 == pytest.approx(lufs, abs=0.4)
    oversampled = 8 * np.fft.irfft(np.fft.rfft(audio[:, 0]), 8 * len(audio))
    assert (20 * np.log10(np.abs(oversampled).max()) < -0.7, caplog.text) == (True, "")


def test_a_sound_that_is_shorter_than_the_meters_window_gets_its_loudness_too():
    short, long = (applied(TONE[:samples], loudness=-30) for samples in (4800, 48000))
    assert short.std() == pytest.approx(long.std(), rel=0.02)


@pytest.mark.parametrize("level", [{}, {"loudness": -16}, {"rms": -18}])
def test_a_chosen_ceiling_holds_alone_and_with_either_kind_of_level(level):
    audio = applied(np.pad(SPEECH, (0, 24000)) / np.abs(SPEECH).max(), peak=-6, **level)[:, 0]
    oversampled = 8 * np.fft.irfft(np.fft.rfft(audio), 8 * len(audio))
    assert -7 < 20 * np.log10(np.abs(oversampled).max()) < -5.7
    assert "rms" not in level or 20 * np.log10(audio.std()) == pytest.approx(-18, abs=0.2)
    np.testing.assert_allclose(applied(TONE, peak=-6)[:, 0], TONE, atol=1e-7)


def exported(tmp_path, name, audio, bitrate=None, tags=None):
    soundfile.write(tmp_path / "a.wav", audio, 24000)
    export(tmp_path / "a.wav", tmp_path / name, check_export("key", tmp_path / name, 24000, 1, bitrate), tags)
    return tmp_path / name


@pytest.mark.parametrize("name", ["a.m4b", "a.mp3"])
def test_segments_join_with_no_seam_under_the_tags_and_on_any_number_of_cores(tmp_path, monkeypatch, name):
    monkeypatch.setattr(sinks, "SEGMENT_SAMPLES", 2 * sinks.COMMON_SAMPLES)
    tags = Tags("Tides; =é", "Zoë", picture(), (Chapter("Ebb\\", 0, 1.5), Chapter("洪水", 1.5, len(TONE) / 24000)))
    first = exported(tmp_path, name, TONE, tags=tags).read_bytes()
    with av.open(tmp_path / name) as file:
        assert (file.metadata["title"], file.metadata["artist"]) == (tags.title, tags.author)
        starts = [(each["metadata"]["title"], each["start"] * each["time_base"]) for each in file.chapters()]
        assert starts == [("Ebb\\", 0), ("洪水", 1.5)]
        audio = np.concatenate([frame.to_ndarray()[0] for frame in file.decode(audio=0)])
        assert file.streams.video[0].disposition & av.stream.Disposition.attached_pic
    assert (tags.cover in first, 0 <= len(audio) - len(TONE) < 1024) == (True, True)
    np.testing.assert_allclose(audio[2000:98_000], TONE[2000:98_000], atol=0.025)
    monkeypatch.setattr(sinks, "MOST_THREADS", 1)
    assert exported(tmp_path, name, TONE, tags=tags).read_bytes() == first


def test_an_mp3_joins_chapters_that_its_table_cannot_count(tmp_path, caplog):
    chapters = tuple(Chapter(str(number), number / 100, (number + 1) / 100) for number in range(300))
    with av.open(exported(tmp_path, "a.mp3", TONE, tags=Tags(chapters=chapters))) as file:
        assert [(each["start"], each["end"]) for each in file.chapters()] == [(n, n + 20) for n in range(0, 3000, 20)]
    assert "up to 255 chapters" in caplog.text


@pytest.mark.parametrize(("name", "bitrate"), [("a.mp3", 32), ("a.m4b", "32k"), ("a.opus", 32_000)])
def test_a_bitrate_sets_the_size(tmp_path, name, bitrate):
    speech = np.tile(SPEECH, 3)
    assert exported(tmp_path, name, speech, bitrate).stat().st_size * 8 / (len(speech) / 24) == pytest.approx(
        32, rel=0.25
    )


@pytest.mark.parametrize(
    ("name", "bitrate", "message"),
    [("a.mp3", 320, "one of 8, 16.* 160"), ("a.m4b", "fast", "from 8 to 144"), ("a.flac", 64, "none to set")],
)
def test_a_bitrate_that_the_encoder_would_change_is_refused(tmp_path, name, bitrate, message):
    with pytest.raises(InputError, match=message):
        check_export("key", tmp_path / name, 24000, 1, bitrate)


@pytest.mark.parametrize("count", [255, 260])
def test_an_m4b_holds_no_list_of_chapters_that_is_cut_short(tmp_path, count):
    chapters = tuple(Chapter(f"Day {number}", number / 100, (number + 1) / 100) for number in range(count))
    path = exported(tmp_path, "a.m4b", TONE, tags=Tags(chapters=chapters))
    with av.open(path) as file:
        assert [each["metadata"]["title"] for each in file.chapters()] == [chapter.title for chapter in chapters]
    _, box, after = path.read_bytes().partition(b"chpl")
    assert (after[8] if box else None) == (255 if count == 255 else None)
