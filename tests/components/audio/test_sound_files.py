import wave

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings, strategies as st

from stepgraph import InputError, StepgraphError
from stepgraph.components.audio import export as exporting, wav
from stepgraph.components.audio.recording import read_recording
from stepgraph.components.audio.resampling import Resampler, resample
from stepgraph.components.audio.silence import trim_silence
from tests.support import encoded


def tones(rate, seconds=1.0):
    time = np.arange(round(rate * seconds)) / rate
    return ((np.sin(1400 * time) + np.sin(5000 * time)) * 0.3 * np.sin(np.pi * time / seconds)).astype(np.float32)


def write_wav(path, *chunks):
    writer = wav.WavWriter(path, 24000)
    for chunk in chunks:
        writer.write(np.array(chunk, np.float32))
    writer.close()
    return path


def read(recording):
    return read_recording("key", recording, 24000, longest_seconds=2)


@pytest.mark.parametrize(
    ("container", "subtype", "rate", "channels", "error"),
    [
        *(("WAV", "PCM_16", rate, 1, 1e-4) for rate in (8000, 16000, 24000, 44100, 48000)),
        ("WAV", "PCM_U8", 22050, 1, 0.02),
        ("WAV", "PCM_24", 96000, 2, 1e-4),
        ("WAVEX", "FLOAT", 48000, 6, 1e-4),
        ("FLAC", "PCM_24", 44100, 2, 1e-4),
        ("MP3", "MPEG_LAYER_III", 44100, 2, 0.05),
        ("OGG", "VORBIS", 32000, 1, 0.05),
        ("OGG", "OPUS", 48000, 2, 0.05),
    ],
)
def test_a_recording_reads_the_same_however_it_was_saved(tmp_path, container, subtype, rate, channels, error):
    path, gains = tmp_path / "misnamed.raw", np.linspace(0.5, 1.5, channels) if channels > 1 else [1]
    soundfile.write(path, np.outer(tones(rate), gains), rate, subtype, format=container)
    np.testing.assert_allclose(read(path), tones(24000), atol=error)


def test_samples_in_memory_read_as_a_file_does():
    stereo = (np.outer(tones(16000), [1, 1]) * 32768).astype(np.int16)
    np.testing.assert_allclose(read((stereo, 16000)), tones(24000), atol=1e-4)
    for wrong in [(stereo.T, 16000), (stereo, 16), ([0.1] * 9999, 16000), (stereo,), stereo, 5]:
        with pytest.raises(InputError, match="key"):
            read(wrong)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "can't be read"),
        (b"", "is empty"),
        (encoded(np.zeros(0)), "is empty"),
        (b"not a sound" * 99, "is corrupt"),
        (encoded(tones(24000))[:30], "is corrupt"),
        (encoded(tones(24000), container="FLAC")[:5000], "is corrupt"),
        (encoded(np.full(24000, 0.2)), "is silent"),
        (encoded(np.outer(tones(24000), [1, -1])), "is silent"),
        (encoded(np.full(24000, np.nan), subtype="FLOAT"), "NaN"),
        (encoded(tones(24000, 0.05)), "0.050 s long, too short"),
        (encoded(tones(24000, 9)), "9.0 s long, over the limit of 2 s"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unusable_recording_is_named_with_its_fault(tmp_path, content, message):
    if content is not None:
        (tmp_path / "clip").write_bytes(content)
    with pytest.raises(InputError, match=f"key is .*clip.*{message}"):
        read(tmp_path / "clip")


def test_trimming_leaves_a_short_margin():
    sound = np.sin(np.arange(24000.0))
    np.testing.assert_array_equal(trim_silence(np.pad(sound, 48000), 24000), np.pad(sound, 2400))
    np.testing.assert_array_equal(trim_silence(sound, 24000), sound)


@settings(max_examples=25)
@given(st.sampled_from([8000, 16000, 44100]), st.lists(st.integers(0, 24000), max_size=9))
def test_resampled_chunks_join_to_one_pass(rate, cuts):
    resampler, (*chunks, last) = Resampler(24000, rate), np.split(tones(24000), sorted(cuts))
    joined = np.concatenate([*map(resampler, chunks), resampler(last, last=True)])
    np.testing.assert_allclose(joined, resample(tones(24000), 24000, rate), atol=1e-6)
    np.testing.assert_allclose(joined, tones(rate), atol=1e-4)


def test_a_wav_is_clipped_and_not_normalised(tmp_path):
    with wave.open(str(write_wav(tmp_path / "a.wav", [0, 0.25], [-1, 1, 7]))) as file:
        assert file.getframerate() == 24000
        assert np.frombuffer(file.readframes(9), "<i2").tolist() == [0, 8192, -32768, 32767, 32767]


def test_a_wav_past_its_size_limit_becomes_rf64(tmp_path, monkeypatch):
    monkeypatch.setattr(wav, "MOST_BYTES", 1000)
    monkeypatch.setattr(wav, "MOVED_AT_ONCE", 7000)
    path = write_wav(tmp_path / "a.wav", tones(24000))
    assert soundfile.info(path).format == "RF64"
    np.testing.assert_allclose(soundfile.read(path)[0], tones(24000), atol=2e-5)


@pytest.mark.parametrize(
    ("suffix", "error"), [(".wav", 0), (".FLAC", 0), (".mp3", 0.05), (".opus", 0.05), (".ogg", 0.05)]
)
def test_an_export_holds_all_the_sound(tmp_path, suffix, error):
    source, path = write_wav(tmp_path / "a.wav", tones(24000, 3)), tmp_path / "new folder" / f"b{suffix}"
    exporting.check_export("key", path, 24000)
    exporting.export(source, path)
    audio, rate = soundfile.read(path)
    assert (rate, soundfile.info(path).subtype) == (24000, exporting.FORMATS[suffix.lower()][1])
    np.testing.assert_allclose(audio, soundfile.read(source)[0], atol=error)


@pytest.mark.parametrize("suffix", [".flac", ".mp3", ".opus"])
def test_a_full_disk_leaves_the_earlier_export_and_no_draft(tmp_path, suffix):
    resource = pytest.importorskip("resource")
    source, path = write_wav(tmp_path / "a.wav", tones(24000, 3)), tmp_path / f"b{suffix}"
    path.write_bytes(b"earlier")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))  # a write past it fails, as on a full disk
    try:
        with pytest.raises(StepgraphError, match=r"File too large\. Free some space"):
            exporting.export(source, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (path.read_bytes(), set(tmp_path.iterdir())) == (b"earlier", {source, path})
