"""Rows, pausing, run-ahead and recovery, on the tiny talker."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch

from stepgraph import Eager, GenerationError, SpeechRequest, StepgraphError, TopK, TopP
from stepgraph.components.graph.runner import Runner
from tests.support import assert_same_speech, case_output, case_request, tiny_talker

SAMPLED = SpeechRequest("Our boat came back again.", seed=7, min_frames=9, max_frames=9)


def running_ahead(talker):
    """As on a GPU: a frame is queued before the last one's stop is known."""
    talker.load()._loop.frames_ahead = 2
    return talker


@pytest.fixture(scope="module")
def one_row(device):
    with running_ahead(tiny_talker(device=device)) as talker:
        yield talker


@pytest.fixture(scope="module")
def three_rows(device):
    with running_ahead(tiny_talker(device=device, rows=3)) as talker:
        yield talker


def slot_state(talker, slot):
    frames = talker._loop._maker
    rows = frames.rows
    held = (
        rows.report[1:, slot],
        rows.position[slot],
        frames.cache.storage[:, :, slot],
        frames._first_head.last_drawn[slot],
    )
    talker._loop.lane.synchronize()
    return [tensor.cpu().clone() for tensor in held]


def test_two_requests_one_paused_for_a_while_equal_their_solo_runs(three_rows, one_row):
    other = SpeechRequest("A short one.", speaker="vivian", seed=3, min_frames=30, max_frames=30)
    solo = one_row.generate(other)
    slow, fast = three_rows.stream(case_request("long")), three_rows.stream(other)

    fast_chunks = [next(fast) for _ in range(7)]  # nobody reads `slow`, so it falls behind and pauses
    assert slow._job.paused
    before = slot_state(three_rows, slow._job.slot)
    fast_chunks += list(fast)
    assert all(map(torch.equal, before, slot_state(three_rows, slow._job.slot)))
    assert 0 < len(slow._job.frame_times) < 16

    assert_same_speech(fast_chunks, solo.codes, solo.audio)
    assert_same_speech(list(slow), *case_output("long"))


def test_a_paused_slot_can_pad_a_batch(device):
    """Three running rows of four take the graph for four, whose last row is then the paused slot."""
    with running_ahead(tiny_talker(device=device, rows=4)) as talker:
        streams = [talker.stream(case_request("long")) for _ in range(4)]
        for chunks in zip(*(zip(*streams[:3], strict=True)), strict=True):
            assert_same_speech(chunks, *case_output("long"))
        assert streams[3]._job.paused
        assert_same_speech(list(streams[3]), *case_output("long"))


def test_a_request_joins_a_running_batch(three_rows):
    first = three_rows.stream(case_request("min_frames"))
    opening = [next(first), next(first)]
    assert_same_speech([three_rows.generate(case_request("auto_stream"))], *case_output("auto_stream"))
    assert_same_speech([*opening, *first], *case_output("min_frames"))


def test_an_open_stream_does_not_block_the_only_row(one_row):
    first = one_row.stream(case_request("english"))
    opening = next(first)
    assert_same_speech([one_row.generate(case_request("auto_stream"))], *case_output("auto_stream"))
    assert_same_speech([opening, *first], *case_output("english"))
    assert first.finish_reason == "end"


def test_threads_share_a_pipeline(three_rows):
    names = ["english", "auto_stream", "min_frames", "english"]
    with ThreadPoolExecutor(4) as pool:
        for name, speech in zip(names, pool.map(three_rows.generate, map(case_request, names)), strict=True):
            assert_same_speech([speech], *case_output(name))


def test_no_chunk_is_longer_than_the_sound_before_it(one_row):
    assert [len(chunk.codes) for chunk in one_row.stream(case_request("min_frames"))] == [1, 1, 2, 4, 4, 4, 1]


def test_a_seed_sounds_the_same_first_and_tenth_and_nothing_is_captured_again(device, monkeypatch):
    with running_ahead(tiny_talker(device=device)) as talker:
        monkeypatch.setattr(Runner, "__init__", None)
        first = talker.generate(SAMPLED)
        others = [replace(SAMPLED, seed=seed) for seed in range(4)]
        others += [
            replace(SAMPLED, sampler=sampler)
            for sampler in (TopK(temperature=3), TopK(depth={"top_k": 2}), TopP(top_p=0.3))
        ]
        for request in others:
            assert not np.array_equal(talker.generate(request).codes, first.codes)
        with talker.stream(case_request("long")) as cancelled:
            next(cancelled)
        tenth = talker.generate(SAMPLED)
    assert cancelled.finish_reason == "cancelled"
    assert list(cancelled) == []
    np.testing.assert_array_equal(tenth.codes, first.codes)
    np.testing.assert_array_equal(tenth.audio, first.audio)


def test_sampled_codes_are_the_same_under_both_policies(one_row, device):
    with tiny_talker(device=device, graph=Eager()) as eager:
        np.testing.assert_array_equal(eager.generate(SAMPLED).codes, one_row.generate(SAMPLED).codes)


def test_a_dropped_stream_frees_its_row(one_row):
    stream = one_row.stream(case_request("long"))
    next(stream)
    job = stream._job
    del stream
    assert_same_speech([one_row.generate(case_request("english"))], *case_output("english"))
    assert len(job.frame_times) == 1


@pytest.mark.parametrize("part", ["model", "codec"])
def test_nan_is_an_error_and_spoils_no_later_request(one_row, device, part):
    loop = one_row._loop
    decoder = loop._maker._weights.talker if part == "model" else loop._renderer._decoder.weights.transformer
    gain = decoder.layers[0].mlp_norm.gain
    stream = one_row.stream(case_request("long"))
    assert np.isfinite(next(stream).audio).all()
    with loop.lane.active():
        intact = gain.clone()
        gain.fill_(torch.nan)
    with pytest.raises(GenerationError, match=f"The {part} produced NaN"):
        list(stream)
    with loop.lane.active():
        gain.copy_(intact)
    assert_same_speech([one_row.generate(case_request("english"))], *case_output("english"))


def test_an_interrupt_leaves_the_pipeline_ready(three_rows, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    bystander = three_rows.stream(case_request("long"))
    with monkeypatch.context() as patch:
        patch.setattr(three_rows._loop, "_deliver", interrupt)
        with pytest.raises(KeyboardInterrupt):
            three_rows.generate(case_request("long"))
    with pytest.raises(GenerationError, match="interrupted"):
        list(bystander)
    assert_same_speech([three_rows.generate(case_request("english"))], *case_output("english"))


def test_close_ends_streams_refuses_requests_and_can_be_repeated(device):
    talker = tiny_talker(device=device)
    stream = talker.stream(case_request("long"))
    next(stream)
    talker.close()
    talker.close()
    with pytest.raises(GenerationError, match="closed"):
        list(stream)
    with pytest.raises(StepgraphError, match="closed"):
        talker.generate(SAMPLED)


@pytest.mark.gpu
def test_queueing_frames_never_waits_for_the_device():
    with tiny_talker(device="cuda", graph=Eager()) as talker:
        talker.load()
        torch.cuda.set_sync_debug_mode("error")  # waiting on an event, as the loop does for its readbacks, is allowed
        try:
            speech = talker.generate(case_request("english"))
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert_same_speech([speech], *case_output("english"))


@pytest.mark.gpu
def test_float32_stays_exact_where_the_host_program_chose_tf32(monkeypatch):
    from stepgraph import TorchKernels

    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    with tiny_talker(device="cuda", kernels=TorchKernels()) as talker:
        assert_same_speech([talker.generate(case_request("english"))], *case_output("english"))
    assert torch.backends.cuda.matmul.allow_tf32
