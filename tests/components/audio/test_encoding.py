import io
import struct

import av
import numpy as np
import pytest
import soundfile
from hypothesis import given, settings, strategies as st

from stepgraph.components.audio.encoding import Encoder
from stepgraph.components.audio.formats import FORMATS
from stepgraph.components.audio.samples import pcm16

RATE, PITCH = 24000, 440
TONE = (0.4 * np.sin(2 * np.pi * PITCH * np.arange(23 * 1920) / RATE)).astype(np.float32)
# Samples: the encoder's lead-in, which a stream has no header to declare, and the frame that its end is padded to.
PADDING = {"mp3": (1105, 576), "aac": (1024, 1024), "opus": (0, 480)}
WHOLE_MP3_LEAD = 529 if av.__version__.startswith("19.") else 0  # its FFmpeg declares too short a lead-in


def parts_of(name, audio=TONE, rate=RATE, cuts=(1920, 3840, 7680, 30000), **options):
    encoder = Encoder(name, rate, **options)
    return [*map(encoder.write, np.split(audio, cuts)), encoder.finish()]


def decoded(name, data, rate=RATE):
    if name == "pcm":
        return np.frombuffer(data, "<i2") / 32768
    with av.open(io.BytesIO(data)) as file:
        resampler = av.AudioResampler("flt", "mono", rate)
        frames = [part for frame in [*file.decode(audio=0), None] for part in resampler.resample(frame)]
    return np.concatenate([frame.to_ndarray()[0] for frame in frames])


def pitch_of(audio):
    return np.abs(np.fft.rfft(audio)).argmax() * RATE / len(audio)


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("name", ["mp3", "opus", "aac", "flac", "wav", "pcm"])
def test_each_format_is_one_file_with_all_the_sound(name, whole):
    parts = parts_of(name, whole=whole)
    audio, (lead, frame) = decoded(name, b"".join(parts)), PADDING.get(name, (0, 0))
    lead = WHOLE_MP3_LEAD if whole and name == "mp3" else lead
    assert 0 <= len(audio) - lead - len(TONE) <= frame
    assert np.abs(audio[lead:][: len(TONE)] - TONE)[500:-100].max() < (0.1 if frame else 1e-4)
    assert (len(b"".join(parts[:2])) > 200) != whole  # a stream's sound leaves with its first frames
    assert parts == parts_of(name, whole=whole)


@pytest.mark.parametrize("name", ["mp3", "opus", "aac"])
def test_every_stated_rate_can_be_encoded(name):
    for rate in FORMATS[name].rates:
        assert abs(len(decoded(name, b"".join(parts_of(name, TONE[:9600], rate)), rate)) - 9600) < 2400


def test_a_streamed_wav_has_one_header_and_no_trailer_and_a_whole_one_has_true_sizes():
    streamed, whole = (b"".join(parts_of("wav", whole=whole)) for whole in (False, True))
    assert streamed[44:] == whole[44:] == pcm16(TONE)
    sizes = [struct.unpack("<4xI32xI", data[:44]) for data in (streamed, whole)]
    assert sizes == [(2**32 - 1, 2**32 - 1), (len(whole) - 8, len(whole) - 44)]


@pytest.mark.parametrize("name", ["wav", "flac", "mp3", "opus"])
def test_a_whole_file_states_its_length(name):
    frames = soundfile.info(io.BytesIO(b"".join(parts_of(name, whole=True)))).frames
    assert frames == len(TONE) + WHOLE_MP3_LEAD * (name == "mp3")


@settings(max_examples=20)
@given(st.floats(0.25, 4), st.lists(st.integers(0, len(TONE)), max_size=4))
def test_a_speed_changes_the_length_and_keeps_the_pitch(speed, cuts):
    audio = decoded("pcm", b"".join(parts_of("pcm", cuts=sorted(cuts), speed=speed)))
    assert len(audio) == round(len(TONE) / speed)
    assert abs(pitch_of(audio) - PITCH) < 5
    assert np.abs(audio[-round(1500 / speed) - 500 :]).max() > 0.2  # the end is sound, not the silence that pushed it


@pytest.mark.parametrize(("name", "subtype"), [("mulaw", "ULAW"), ("alaw", "ALAW")])
def test_a_telephones_format_has_a_byte_for_each_sample_and_holds_none_back(name, subtype):
    parts = parts_of(name, rate=8000)
    audio, _ = soundfile.read(io.BytesIO(b"".join(parts)), format="RAW", subtype=subtype, samplerate=8000, channels=1)
    np.testing.assert_allclose(audio, TONE, rtol=0.04, atol=5e-4)
    assert (len(parts[0]), parts[-1]) == (1920, b"")


def test_a_flush_gives_up_what_a_speed_holds_back():
    encoder = Encoder("pcm", RATE, speed=2)
    for times in (1, 2):
        assert (len(encoder.write(TONE) + encoder.flush()), encoder.samples) == (len(TONE), times * len(TONE) // 2)
    assert encoder.finish() == b""


def test_an_encoder_that_is_dropped_unfinished_closes_its_file(monkeypatch):
    files, open_file = [], av.open
    monkeypatch.setattr(
        av, "open", lambda file, *args, **kwargs: files.append(file) or open_file(file, *args, **kwargs)
    )
    encoder = Encoder("opus", RATE)
    encoder.write(TONE)
    del encoder
    assert files[0].take()[:6] == b"OggS\x00\x04"  # the last page
