import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies as st

from stepgraph import AutoKernels, Qwen3TTS, Qwen3TTSCodec, WholeStep
from stepgraph.components.codecs.streaming import StreamingCodec
from stepgraph.components.runtime.streams import CudaStream
from tests.support import TINY, case_output

CODES, ORIGINAL = case_output("long")  # 48 frames: four attention windows


def streaming_codec(device, chunk_frames, slots=1, takes_context=False):
    codec, stream = Qwen3TTSCodec(chunk_frames=chunk_frames).open(Qwen3TTS(TINY).codec), CudaStream(device)
    with stream.active():
        kernels, _ = AutoKernels().select(device, torch.float32)
        decoder = codec.read_decoder(codec.reader(device, torch.float32), slots)
    return StreamingCodec(decoder, kernels, WholeStep(), stream, slots, chunk_frames, takes_context)


def decode(codec, lengths):
    codec.reset(0)
    pieces = []
    for codes in np.split(CODES, np.cumsum(lengths)):
        if len(codes):
            codec.launch({0: codes})
            pieces.append(codec.collect()[0])
    return np.concatenate(pieces)


@pytest.fixture(scope="module")
def codec(device):
    return streaming_codec(device, len(CODES))


@pytest.mark.parametrize("frames", [1, 2, 3, 5, 11, 12, 13, 40, 48])
def test_chunks_of_any_size_equal_the_originals_one_pass(device, frames):
    audio = decode(streaming_codec(device, frames), [frames] * len(CODES))
    np.testing.assert_allclose(audio, ORIGINAL, atol=2e-5, rtol=0)


@settings(max_examples=12)
@given(st.lists(st.integers(1, 20), max_size=8))
def test_padded_chunks_of_mixed_sizes_equal_it_too(codec, lengths):
    np.testing.assert_allclose(decode(codec, lengths), ORIGINAL, atol=2e-5, rtol=0)


def test_slots_decode_side_by_side_at_their_own_pace(device):
    codec, pieces, done = streaming_codec(device, 4, slots=3), {0: [], 2: []}, {0: 0, 2: 0}
    for lengths in [{2: 4}, {0: 1, 2: 3}, {2: 1, 0: 1}, {0: 4}, {2: 4, 0: 2}, {2: 4}]:
        codec.launch({slot: CODES[done[slot] : done[slot] + frames] for slot, frames in lengths.items()})
        for slot, audio in codec.collect().items():
            pieces[slot].append(audio)
            done[slot] += lengths[slot]
    for slot, frames in done.items():
        np.testing.assert_allclose(np.concatenate(pieces[slot]), ORIGINAL[: frames * 1920], atol=2e-5, rtol=0)


def test_every_chunk_length_up_to_forty_equals_it(codec):
    for frames in range(1, 41):
        np.testing.assert_allclose(decode(codec, [frames] * len(CODES)), ORIGINAL, atol=2e-5, rtol=0)


def test_a_stream_goes_on_from_its_context_as_one_pass_would(device):
    codec = streaming_codec(device, 4, slots=2, takes_context=True)
    for frames in (44, 1, 10, 11, 42, 43):  # around the upsampling's reach of 10 frames, and one warm-up pass more
        codec.reset(1, CODES[:frames])
        codec.launch({1: CODES[frames : frames + 4]})
        np.testing.assert_allclose(codec.collect()[1], ORIGINAL[frames * 1920 :][: 4 * 1920], atol=2e-5, rtol=0)
