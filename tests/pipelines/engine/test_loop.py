"""Rows, pausing, run-ahead and recovery, on the tiny talker."""

import gc
import signal
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch

from stepgraph import Eager, GenerationError, InputError, SpeechRequest, StepgraphError, TopK, TopP
from stepgraph.components.graph.runner import Runner
from stepgraph.pipelines.engine.loop import STREAM_FRAMES
from stepgraph.pipelines.engine.messages import Pacing
from tests.support import (
    ROOT,
    assert_same_speech,
    at_rest,
    case_output,
    case_request,
    engine_of,
    running_ahead,
    tiny_talker,
    wait_until,
    watched_batches,
)

SAMPLED = SpeechRequest("Our boat came back again.", seed=7, min_frames=9, max_frames=9)


@pytest.fixture(scope="module")
def one_row(device):
    with running_ahead(tiny_talker(device=device)) as talker:
        yield talker


@pytest.fixture(scope="module")
def three_rows(device):
    with running_ahead(tiny_talker(device=device, rows=3)) as talker:
        yield talker


def slot_state(talker, slot):
    runner = engine_of(talker).runner
    held = (
        runner.rows.report[1:, slot],
        runner.rows.position[slot],
        runner.cache.storage[:, :, engine_of(talker).scheduler.slots[slot].table.blocks[0]].nan_to_num(),
        runner.state.heads["main"].tally[slot],
    )
    runner.stream.synchronize()
    return [tensor.cpu().clone() for tensor in held]


def test_a_slow_reader_finds_sound_waiting_and_holds_up_nobody(three_rows, one_row):
    other = SpeechRequest("A short one.", speaker="vivian", seed=3, min_frames=30, max_frames=30)
    solo = one_row.generate(other)
    slow = three_rows.stream(case_request("long"))
    (sequence,) = at_rest(three_rows)
    (slot,) = engine_of(three_rows).scheduler.slots
    assert sequence.frames == STREAM_FRAMES
    before = slot_state(three_rows, slot)
    assert_same_speech([three_rows.generate(other)], solo.codes, solo.audio)
    at_rest(three_rows)
    assert all(map(torch.equal, before, slot_state(three_rows, slot)))

    chunks = []
    while (read := sum(len(chunk.codes) for chunk in chunks)) < 48:
        wait_until(lambda: sequence.frames >= min(read + STREAM_FRAMES, 48))  # made while the reader plays
        at_rest(three_rows)
        assert sequence.queued <= read + STREAM_FRAMES
        assert slow.mailbox.events
        chunks.append(next(slow))
    assert_same_speech(chunks, *case_output("long"))


def test_a_paused_slot_can_pad_a_batch(device):
    """Five running rows of six take the graph for six, whose last row is then the paused slot."""
    with running_ahead(tiny_talker(device=device, rows=6)) as talker:
        unread = talker.stream(case_request("long"))
        for speech in talker.generate([case_request("long")] * 5):
            assert_same_speech([speech], *case_output("long"))
        assert [sequence.frames for sequence in at_rest(talker)] == [STREAM_FRAMES]
        assert_same_speech(list(unread), *case_output("long"))


def test_a_list_of_requests_is_checked_first_runs_as_a_batch_and_keeps_its_order(three_rows, monkeypatch):
    names, batches = ["long", "english", "auto_stream", "min_frames"], watched_batches(three_rows, monkeypatch)
    with pytest.raises(InputError, match="bob"):
        three_rows.generate([SAMPLED, replace(SAMPLED, speaker="bob")])
    assert (batches, three_rows.generate([])) == ([], [])
    for name, speech in zip(names, three_rows.generate(list(map(case_request, names))), strict=True):
        assert_same_speech([speech], *case_output(name))
    assert len(batches[0]) == 3


def test_a_seed_gives_the_same_codes_beside_others(three_rows, one_row):
    *_, beside = three_rows.generate(
        [*(replace(SAMPLED, seed=seed, max_frames=9 + seed) for seed in range(3)), SAMPLED]
    )
    np.testing.assert_array_equal(beside.codes, one_row.generate(SAMPLED).codes)


def test_a_request_joins_a_running_batch(three_rows):
    first = three_rows.stream(case_request("min_frames"))
    opening = [next(first), next(first)]
    assert_same_speech([three_rows.generate(case_request("auto_stream"))], *case_output("auto_stream"))
    assert_same_speech([*opening, *first], *case_output("min_frames"))


def test_an_open_stream_does_not_block_the_only_row(one_row):
    first = one_row.stream(case_request("long"))
    opening = next(first)
    assert_same_speech([one_row.generate(case_request("auto_stream"))], *case_output("auto_stream"))
    assert_same_speech([opening, *first], *case_output("long"))
    assert first.finish_reason == "max_frames"


def test_threads_share_a_pipeline_and_take_fewer_steps_than_one_after_another(three_rows, monkeypatch):
    names, steps = ["english", "auto_stream", "min_frames", "long"], watched_batches(three_rows, monkeypatch)
    together = threading.Barrier(4)

    def speak(name):
        together.wait()
        return three_rows.generate(case_request(name))

    with ThreadPoolExecutor(4) as pool:
        for name, speech in zip(names, pool.map(speak, names), strict=True):
            assert_same_speech([speech], *case_output(name))
    assert len(steps) < sum(len(case_output(name)[0]) for name in names)


def test_a_frame_takes_no_more_python_for_more_rows():
    """Between the first chunks and the last, in the turns that give no chunk and take no block."""

    def calls_in_quiet_turns(rows):
        with running_ahead(tiny_talker(rows=rows, graph=Eager())) as talker:
            engine, counts, advance = engine_of(talker), [], engine_of(talker)._turn_once

            def count(frame, event, _):
                counts[-1] += "engine" in frame.f_code.co_filename
                return count

            def counted_turn():
                counts.append(0)
                sys.settrace(count)
                try:
                    return advance()
                finally:
                    sys.settrace(None)

            engine.settle()
            engine._turn_once = counted_turn
            talker.generate([replace(SAMPLED, min_frames=14, max_frames=14)] * rows)
            return min(counts[7:11])

    assert calls_in_quiet_turns(2) == calls_in_quiet_turns(8) > 100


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


@pytest.mark.parametrize("how", ["closed", "dropped"])
def test_a_stream_that_is_let_go_stops_within_a_few_frames_and_frees_its_row(one_row, how):
    stream = one_row.stream(replace(SAMPLED, min_frames=200, max_frames=200))
    next(stream)
    ((_, sequence),) = engine_of(one_row).scheduler.requests[stream.id].slots.items()
    stream.close() if how == "closed" else None
    stream = None if how == "dropped" else stream
    queued = sequence.queued
    assert at_rest(one_row) == []
    assert sequence.queued <= queued + 3
    assert_same_speech([one_row.generate(case_request("english"))], *case_output("english"))


@pytest.mark.parametrize("part", ["model", "codec"])
def test_nan_is_an_error_and_spoils_no_later_request(one_row, device, part):
    engine = engine_of(one_row)
    decoder = engine.runner.network.backbone if part == "model" else engine.output.decoder.weights.transformer
    gain = decoder.layers[0].mlp_norm.gain
    stream = one_row.stream(case_request("long"))
    assert np.isfinite(next(stream).audio).all()
    at_rest(one_row)
    with engine.stream.active():
        intact = gain.clone()
        gain.fill_(torch.nan)
    with pytest.raises(GenerationError, match=f"The {part} produced NaN"):
        list(stream)
    at_rest(one_row)
    with engine.stream.active():
        gain.copy_(intact)
    assert_same_speech([one_row.generate(case_request("english"))], *case_output("english"))


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_ctrl_c_stops_its_own_request_and_harms_no_other(three_rows, monkeypatch):
    bystander, launch = three_rows.stream(case_request("long")), engine_of(three_rows).output.launch
    at_rest(three_rows)

    def interrupt(*arguments):
        monkeypatch.undo()
        time.sleep(0.05)  # until the caller waits
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return launch(*arguments)

    monkeypatch.setattr(engine_of(three_rows).output, "launch", interrupt)
    stream = three_rows.stream(replace(SAMPLED, min_frames=200, max_frames=200))
    with pytest.raises(KeyboardInterrupt):
        list(stream)
    assert (stream.finish_reason, len(at_rest(three_rows))) == ("cancelled", 1)
    assert_same_speech(list(bystander), *case_output("long"))


def test_a_fault_in_the_engine_fails_every_open_request_and_no_later_one(three_rows, monkeypatch):
    def run_out(*_):
        raise torch.OutOfMemoryError

    bystander = three_rows.stream(case_request("long"))
    at_rest(three_rows)
    with monkeypatch.context() as patch:
        patch.setattr(engine_of(three_rows).output, "launch", run_out)
        with pytest.raises(GenerationError, match=r"out of memory with batch\.rows=3"):
            three_rows.generate(case_request("long"))
    with pytest.raises(GenerationError, match="out of memory"):
        list(bystander)
    assert_same_speech([three_rows.generate(case_request("english"))], *case_output("english"))


def test_a_pipeline_lives_as_long_as_its_streams_and_no_longer(device):
    talker, earlier = tiny_talker(device=device), set(threading.enumerate())
    stream, engine = talker.stream(case_request("english")), weakref.ref(engine_of(talker))
    (thread,) = (thread for thread in set(threading.enumerate()) - earlier if thread.name == "stepgraph loop")
    del talker
    gc.collect()
    assert_same_speech(list(stream), *case_output("english"))
    del stream
    wait_until(lambda: gc.collect() is not None and engine() is None)
    assert not thread.is_alive()


def test_python_can_exit_in_the_middle_of_a_stream(device):
    script = (
        "from tests.support import *\n"
        f"stream = tiny_talker(device='{device}').stream(SpeechRequest('It goes on.', min_frames=200))\n"
        "next(stream)"
    )
    run = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, timeout=200)
    assert (run.returncode, run.stderr) == (0, "")


@pytest.mark.gpu
def test_twenty_loads_runs_and_releases_leave_no_memory_behind():
    held = []
    for _ in range(20):
        with tiny_talker(device="cuda") as talker:
            assert_same_speech([talker.generate(case_request("english"))], *case_output("english"))
        held.append(torch.cuda.memory_allocated())
    assert held[-1] <= held[1]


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
        torch.cuda.set_sync_debug_mode("error")  # waiting on an event, as the engine does for its readbacks, is allowed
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


def test_with_nobody_listening_a_chunk_is_waited_for_only_after_the_next_step_is_queued(one_row, monkeypatch):
    with running_ahead(tiny_talker(device=one_row.device)) as talker:
        delivery, events = engine_of(talker).delivery, watched_batches(talker, monkeypatch)
        for name in ("_launch", "_collect_oldest"):
            inner = getattr(delivery, name)
            monkeypatch.setattr(delivery, name, lambda *a, name=name, inner=inner: (events.append(name), inner(*a)))
        expected = one_row.generate(SAMPLED)
        (completed,) = talker.as_completed([SAMPLED])
        assert_same_speech([completed.result()], expected.codes, expected.audio)
    assert events[:9] == [[0]] * 5 + ["_launch", [0], [0], "_collect_oldest"]


def test_a_server_that_is_behind_reads_two_frames_in_a_turn_and_says_the_same(one_row, monkeypatch):
    requests, frames_read = [replace(SAMPLED, seed=seed, max_frames=9 + seed) for seed in range(4)], []
    with running_ahead(tiny_talker(device=one_row.device, rows=2)) as talker:
        engine, advance, read_frame = (
            engine_of(talker),
            engine_of(talker)._turn_once,
            engine_of(talker).steps.read_oldest,
        )

        def late_turn():
            engine.stream.synchronize()
            frames_read.append(0)
            return advance()

        def counted():
            frames_read[-1] += 1
            read_frame()

        engine.settle()
        monkeypatch.setattr(engine, "_turn_once", late_turn)
        monkeypatch.setattr(engine.steps, "read_oldest", counted)
        for got, expected in zip(talker.streams(requests, Pacing.REAL_TIME), one_row.generate(requests), strict=True):
            assert_same_speech(list(got), expected.codes, expected.audio)
        assert max(frames_read) == 2
        frames_read.clear()
        (alone,) = talker.streams(requests[:1], Pacing.REAL_TIME)
        assert ([len(chunk.codes) for chunk in alone], max(frames_read)) == ([1, 1, 2, 4, 1], 1)
