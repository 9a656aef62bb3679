import io
import wave

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings, strategies as st

from stepgraph import InputError, StepgraphError
from stepgraph.components.audio import export as exporting, wav
from stepgraph.components.audio.export import Encoding
from stepgraph.components.audio.formats import FILE_SUFFIXES, Layout
from stepgraph.components.audio.recording import decode_recording, read_recording
from stepgraph.components.audio.resampling import Resampler, resample
from stepgraph.components.audio.samples import joined
from stepgraph.components.audio.silence import trim_silence
from tests.support import ROOT, encoded

av = pytest.importorskip("av")


def tones(rate, seconds=1.0):
    time = np.arange(round(rate * seconds)) / rate
    return ((np.sin(1400 * time) + np.sin(5000 * time)) * 0.3 * np.sin(np.pi * time / seconds)).astype(np.float32)


def write_wav(path, *chunks):
    writer = wav.WavFile(path, Layout(24000))
    for chunk in chunks:
        writer.write(np.array(chunk, np.float32))
    writer.finish()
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
    audio = read(path)
    assert 0 <= 24000 - len(audio) <= 100 * (subtype == "VORBIS")  # FFmpeg leaves out Vorbis's last short block
    np.testing.assert_allclose(audio, tones(24000)[: len(audio)], atol=error)


class Pipe(io.BytesIO):
    """A muxer can't go back to write the length."""

    def seekable(self):
        return False


def muxed(audio, container, codec, piped=False, options=None, **codec_options):
    file = Pipe() if piped else io.BytesIO()
    with av.open(file, "w", container, container_options=options or {}) as sink:
        stream = sink.add_stream(codec, 24000, codec_options, layout="mono")
        frame = av.AudioFrame.from_ndarray(audio[None], format="flt", layout="mono")
        frame.sample_rate, frame.pts = 24000, 0
        sink.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


SOUND = tones(24000) + np.pad(np.random.default_rng(0).normal(0, 0.1, 4000), (0, 20000)).astype(np.float32)
HALVES = np.split(SOUND, 2)
SAVED = {
    "m4a": lambda: muxed(SOUND, "ipod", "aac"),
    "alac": lambda: muxed(SOUND, "ipod", "alac"),
    "aac": lambda: muxed(SOUND, "adts", "aac"),
    "webm": lambda: muxed(SOUND, "webm", "libopus", piped=True),
    "piped flac": lambda: muxed(SOUND, "flac", "flac", piped=True),
    "piped wav": lambda: muxed(SOUND, "wav", "pcm_s16le", piped=True),
    "vbr mp3": lambda: muxed(SOUND, "mp3", "libmp3lame", options={"write_xing": "0"}, flags="+qscale"),
    "joined mp3": lambda: b"".join(muxed(half, "mp3", "libmp3lame") for half in HALVES),
    "joined mp3 with end tags": lambda: b"".join(muxed(h, "mp3", "libmp3lame") + b"TAG" + bytes(125) for h in HALVES),
    "chained ogg": lambda: b"".join(muxed(half, "ogg", "libopus") for half in HALVES),
}


@pytest.mark.parametrize("kind", SAVED)
def test_a_file_or_an_upload_is_read_whole(tmp_path, kind):
    (tmp_path / "clip.txt").write_bytes(data := SAVED[kind]())
    audio = read(tmp_path / "clip.txt")
    assert 0.99 <= len(audio) / 24000 < 1.2  # an encoder adds some silence
    assert np.sum(audio**2) == pytest.approx(np.sum(SOUND**2), rel=0.1)
    np.testing.assert_array_equal(read(decode_recording("key", data, 2)), audio)


@pytest.mark.parametrize("gains", [[1, -1], [1, -0.97], [1, -0.5], [1, -1, 0, 0]])
def test_of_channels_that_cancel_one_is_taken(tmp_path, gains):
    soundfile.write(tmp_path / "a.flac", samples := np.outer(tones(24000), gains), 24000)
    for recording in (tmp_path / "a.flac", (samples, 24000)):
        np.testing.assert_allclose(read(recording), tones(24000), atol=1e-4)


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
        (encoded(np.outer(tones(24000), [0, 1, -1])), "channels that cancel"),
        (b"ffconcat version 1.0\nfile other.wav\n", "is corrupt"),
        (encoded(tones(24000), container="MP3") + encoded(tones(44100), 44100, "MP3"), "joined end to end"),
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


@pytest.mark.parametrize("hiss_db", [-200, -60, -50, -40])
@pytest.mark.parametrize("clicks", [[], [100], [24000, 26000], [-9000]])
def test_trimming_survives_clicks_and_hiss(hiss_db, clicks):
    speech = soundfile.read(ROOT / "tests" / "data" / "small-voice" / "recording.wav")[0]
    audio = np.pad(speech, 48000) + np.random.default_rng(0).normal(0, 10 ** (hiss_db / 20), len(speech) + 96000)
    for start in clicks:
        audio[start : start + 240] = np.tile([1, -1], 120)
    trimmed, clean = trim_silence(audio, 24000), trim_silence(np.pad(speech, 48000), 24000)
    assert len(clean) - 4800 <= len(trimmed) <= len(clean)  # hiss hides the faintest sounds, and the margin holds them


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
    path = write_wav(tmp_path / "a.wav", *np.split(tones(24000), [300, 9000]))
    assert (soundfile.info(path).format, list(tmp_path.iterdir())) == ("RF64", [path])
    np.testing.assert_allclose(soundfile.read(path)[0], tones(24000), atol=2e-5)


@pytest.mark.parametrize(
    ("suffix", "subtype", "error"),
    [
        (".wav", "PCM_16", 0),
        (".FLAC", "PCM_16", 0),
        (".mp3", "MPEG_LAYER_III", 0.05),
        (".opus", "OPUS", 0.05),
        (".ogg", "VORBIS", 0.05),
    ],
)
def test_an_export_holds_all_the_sound(tmp_path, suffix, subtype, error):
    source, path = write_wav(tmp_path / "a.wav", tones(24000, 3)), tmp_path / "new folder" / f"b{suffix}"
    exporting.export(source, path, exporting.check_export("key", path, 24000))
    audio, rate = soundfile.read(path)
    assert (rate, soundfile.info(path).subtype) == (24000, subtype)
    np.testing.assert_allclose(audio, soundfile.read(source)[0], atol=error)


@pytest.mark.parametrize("suffix", [".flac", ".mp3", ".opus", ".m4b"])
def test_a_full_disk_leaves_the_earlier_export_and_no_draft(tmp_path, suffix):
    resource = pytest.importorskip("resource")
    source, path = write_wav(tmp_path / "a.wav", tones(24000, 3)), tmp_path / f"b{suffix}"
    path.write_bytes(b"earlier")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))  # a write past it fails, as on a full disk
    try:
        with pytest.raises(StepgraphError, match=r"File too large\. Free some space"):
            exporting.export(source, path, exporting.check_export("key", path, 24000))
        with pytest.raises(OSError, match="File too large"):
            write_wav(source, tones(24000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (path.read_bytes(), set(tmp_path.iterdir())) == (b"earlier", {source, path})


@pytest.mark.parametrize("suffix", FILE_SUFFIXES[:-1])
@pytest.mark.parametrize("rate", [8000, 8001, 65_537, 96_000, 191_999])
def test_an_export_that_passes_the_check_succeeds(tmp_path, suffix, rate):
    soundfile.write(tmp_path / "a.wav", np.outer(tones(rate, 0.2), [1, 1]), rate)
    try:
        encoding = exporting.check_export("key", tmp_path / f"b{suffix}", rate, 2)
    except InputError:
        assert suffix != ".wav"
        assert rate != 8000
    else:
        exporting.export(tmp_path / "a.wav", tmp_path / f"b{suffix}", encoding)
        with av.open(tmp_path / f"b{suffix}") as file:
            assert (file.streams.audio[0].rate, file.streams.audio[0].channels) == (
                48000 if suffix == ".opus" else rate,
                2,
            )


@pytest.mark.parametrize("shape", [(1, 1), (999, 1), (500, 2)])
def test_a_wav_in_memory_has_the_bytes_that_libsndfile_writes(shape):
    samples, file = np.random.default_rng(0).integers(-(2**15), 2**15, shape, np.int16), io.BytesIO()
    soundfile.write(file, samples, 24000, format="WAV")
    assert Encoding("", ".wav").encode(samples, 24000) == file.getvalue()


@pytest.mark.parametrize("channels", [(), (2,)])
@pytest.mark.parametrize("lengths", [[0], [3], [2, 0, 700]])
def test_joined_samples_are_a_writable_copy_of_their_parts(lengths, channels):
    parts = [np.random.default_rng(length).random((length, *channels), np.float32) for length in lengths]
    samples = joined(parts)
    np.testing.assert_array_equal(samples, np.concatenate(parts), strict=True)
    assert samples.flags.writeable
    assert not any(np.shares_memory(samples, part) for part in parts)
