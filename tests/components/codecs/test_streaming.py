import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies as st

from stepgraph import AutoKernels, Qwen3TTS, Qwen3TTSCodec, WholeStep
from stepgraph.components.codecs.streaming import KEPT_CONTEXTS, StreamingCodec
from stepgraph.components.graph.runner import Runner
from stepgraph.components.runtime.streams import CudaStream
from tests.support import TINY, RingFed, case_output

CODES, ORIGINAL = case_output("long")  # 48 frames: four attention windows


def streaming_codec(device, chunk_frames, slots=1, takes_context=False):
    codec, stream = Qwen3TTSCodec(chunk_frames=chunk_frames).open(Qwen3TTS(TINY).codec), CudaStream(device)
    with stream.active():
        kernels, _ = AutoKernels().select(device, torch.float32)
        decoder = codec.read_decoder(codec.reader(device, torch.float32), slots + KEPT_CONTEXTS * takes_context)
    return RingFed(StreamingCodec(decoder, kernels, WholeStep(), stream, chunk_frames, slots, takes_context), slots)


def decode(codec, lengths):
    codec.reset(0)
    return np.concatenate([codec.decode({0: codes})[0] for codes in np.split(CODES, np.cumsum(lengths)) if len(codes)])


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
        codes = {slot: CODES[done[slot] : done[slot] + frames] for slot, frames in lengths.items()}
        for slot, audio in codec.decode(codes).items():
            pieces[slot].append(audio)
            done[slot] += lengths[slot]
    for slot, frames in done.items():
        np.testing.assert_allclose(np.concatenate(pieces[slot]), ORIGINAL[: frames * 1920], atol=2e-5, rtol=0)


def test_a_stream_goes_on_from_its_context_as_one_pass_would(device):
    codec = streaming_codec(device, 4, slots=2, takes_context=True)
    # Around the upsampling's reach of 10 frames, and one warm-up pass more. Some are kept, and some pushed out.
    for turn, frames in enumerate((44, 1, 10, 11, 44, 42, 43, 2, 3, 4, 44, 1)):
        codec.reset(turn % 2, CODES[:frames])
        audio = codec.decode({turn % 2: CODES[frames : frames + 4]})[turn % 2]
        np.testing.assert_allclose(audio, ORIGINAL[frames * 1920 :][: 4 * 1920], atol=2e-5, rtol=0)


def test_a_context_is_decoded_once_for_all_who_share_it(device, monkeypatch):
    codec = streaming_codec(device, 4, slots=2, takes_context=True)
    codec.reset(0, CODES[:20])
    monkeypatch.setattr(Runner, "__call__", None)
    codec.reset(1, CODES[:20].copy())
    monkeypatch.undo()
    np.testing.assert_allclose(codec.decode({1: CODES[20:24]})[1], ORIGINAL[20 * 1920 : 24 * 1920], atol=2e-5, rtol=0)
