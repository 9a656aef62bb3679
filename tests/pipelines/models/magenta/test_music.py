import asyncio
import threading
import time
from dataclasses import replace

import numpy as np
import pytest

from stepgraph import Eager, InputError, MusicRequest, SpectroStream, TopK
from stepgraph.components.audio.resampling import resample
from stepgraph.components.graph.runner import Runner
from stepgraph.components.runtime.streams import Readback
from tests.music import CASES, assert_as_original, case_request, tiny_music
from tests.support import ENGINES, STRATEGIES, at_rest, engine_of, running_ahead, wait_until

STYLE = list(range(12))


@pytest.fixture(scope="module")
def music(device):
    with tiny_music(device, rows=2) as music:
        yield running_ahead(music)


def read(stream, frames):
    return [next(stream) for _ in range(frames)]


def codes_of(chunks):
    return np.concatenate([chunk.codes for chunk in chunks])


def test_requests_with_one_to_three_branches_share_a_batch_and_equal_the_original(music):
    names = [name for name in CASES if not name.startswith("prompt")]
    for name, take in zip(names, music.generate(list(map(case_request, names))), strict=True):
        assert_as_original([take], name)


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith("prompt")])
def test_prompts_equal_the_original(music, name):
    pytest.importorskip("ai_edge_litert")
    assert_as_original([music.generate(case_request(name))], name)


@pytest.mark.parametrize(("policy", "cache"), STRATEGIES)
@pytest.mark.parametrize(("place", "kernels"), ENGINES)
def test_a_schedule_with_flushes_under_every_strategy(place, kernels, policy, cache):
    with tiny_music(place, graph=policy, cache=cache, kernels=kernels) as music:
        assert_as_original(list(music.stream(case_request("schedule_flush"))), "schedule_flush")
        assert bool(music.info.streamed_bytes) == (getattr(policy, "resident_gb", None) == 0)


@pytest.mark.parametrize("chunk_frames", [3, 16])
def test_the_sound_is_the_same_in_chunks_of_any_size(device, chunk_frames):
    with tiny_music(device, codec=SpectroStream(chunk_frames=chunk_frames), graph=Eager()) as music:
        chunks = list(music.stream(replace(case_request("schedule"), frames_ahead=40)))
        assert_as_original(list(music.stream(case_request("guidance_two"))), "guidance_two")
    assert_as_original(chunks, "schedule")
    assert (max(len(chunk.codes) for chunk in chunks) > 2, chunks[0].audio.any()) == (True, False)


def test_the_last_frame_is_heard_and_the_next_queued_before_one_is_waited_for(music, monkeypatch):
    """It runs only two frames ahead of its reader, so either, a turn late, would leave the device idle."""
    engine, queues = engine_of(music), []
    read_steps = engine._read_steps
    monkeypatch.setattr(Readback, "is_ready", False)

    def noted():
        queues.append((len(engine.delivery.in_flight), len(engine.steps.in_flight)))
        read_steps()
        time.sleep(0.05)  # as a step on the device would take, in which the reader comes back to wait

    monkeypatch.setattr(engine, "_read_steps", noted)
    list(music.stream(MusicRequest(style_tokens=STYLE, max_frames=8)))
    assert [sounds for sounds, _ in queues] == [0] * 8
    assert [steps for _, steps in queues[3:]] == [2, 2, 2, 2, 1]


@pytest.mark.parametrize(
    "change",
    [
        {"style_tokens": STYLE[::-1], "flush": True},
        {"notes": [60, 64], "other_notes": "silent", "flush": True},
        {"guidance": {"style": 50.0}},
        {"temperature": 50.0},
        {"top_k": 1},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_live_change_is_heard_in_the_fourth_frame_with_no_capture_and_can_be_replayed(music, monkeypatch, change):
    monkeypatch.setattr(Runner, "__init__", None)
    request = MusicRequest(style_tokens=STYLE, notes=[40], guidance_style=0, sampler=TopK(temperature=3, top_k=0))
    with music.stream(request) as stream:
        chunks = read(stream, 3)
        (sequence,) = at_rest(music)  # the worst case: it is as far ahead as it may be
        assert sequence.queued == 3 + 2
        caller = threading.Thread(target=stream.steer, kwargs=change)
        caller.start()
        caller.join()
        chunks += read(stream, 4)
    stream.close()
    stream.steer(drums=True)
    unchanged = music.generate(replace(request, max_frames=7))
    same_sound = np.isclose(np.concatenate([chunk.audio for chunk in chunks]), unchanged.audio, atol=1e-5)
    assert same_sound[: 5 * 1920].all()
    assert not same_sound[6 * 1920 :].all()
    assert (codes_of(chunks) == unchanged.codes).all(1).tolist()[:6] == [True] * 5 + [False]
    schedule = [entry for chunk in chunks for entry in chunk.changes]
    assert schedule[1] == {"frame": 5, **change}
    replay = music.generate(replace(request, style_tokens=None, notes=None, schedule=schedule, max_frames=7))
    np.testing.assert_array_equal(replay.codes, codes_of(chunks))


def test_a_prompt_is_encoded_in_its_callers_thread_while_the_music_plays_on(music, monkeypatch):
    encoding, finish, threads = threading.Event(), threading.Event(), []

    def slow_tokens_of(parts):
        threads.append(threading.current_thread())
        encoding.set()
        finish.wait(60)
        return STYLE

    monkeypatch.setattr(music.model.styles, "tokens_of", slow_tokens_of)
    with music.stream(MusicRequest()) as stream:
        caller = threading.Thread(target=lambda: stream.steer(prompt="slow piano"))
        caller.start()
        encoding.wait(60)
        assert not any(chunk.changes for chunk in read(stream, 6)[1:])
        finish.set()
        caller.join()
        assert [entry["style_tokens"] for chunk in read(stream, 3) for entry in chunk.changes] == [STYLE]
    assert threads == [caller]


def test_a_bad_change_is_refused_and_a_high_scale_warned_of_once_while_the_stream_goes_on(music, caplog):
    with music.stream(MusicRequest(guidance_style=3.5)) as stream:
        with pytest.raises(InputError, match=r"no row for that negative.*guidance\.notes=0"):
            stream.steer(drums=True, guidance={"notes": 1})
        assert not caplog.text
        for scale in (4, 5):
            stream.steer(guidance={"style": scale})
        assert not any(entry.get("drums") for chunk in read(stream, 4) for entry in chunk.changes)
    assert caplog.text.count("Above 3.5") == 1


def test_an_endless_stream_never_runs_past_its_listener_even_when_another_waits(device):
    with tiny_music(device) as music:
        with pytest.raises(InputError, match="never ends"):
            music.generate(MusicRequest())
        first, second = music.stream(MusicRequest()), music.stream(case_request("guidance_tokens"))
        assert [sequence.queued for sequence in at_rest(music)] == [2]
        first.close()
        assert_as_original(list(second), "guidance_tokens")


def test_stereo_is_resampled_and_trimmed_as_it_streams(music):
    request = case_request("guidance_tokens")
    whole, small = music.generate([request, replace(request, sample_rate=44100, trim_silence=True)])
    expected = np.stack([resample(side[1920:], 48000, 44100) for side in whole.audio.T], 1)
    np.testing.assert_allclose(small.audio, expected, atol=1e-4)
    assert small.changes == whole.changes != ()


def test_an_async_stream_is_steered_too(music):
    async def main():
        async with music.astream(MusicRequest(max_frames=5)) as stream:
            await anext(stream)
            stream.steer(drums=False)
            return [entry async for chunk in stream for entry in chunk.changes]

    assert [entry["drums"] for entry in asyncio.run(main())] == [False]
    wait_until(lambda: not engine_of(music).scheduler.slots)
