"""Callers who leave, dawdle, crowd in or fail."""

import base64
import gc
import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import MagicMock

import httpx
import pytest
import torch

from benchmarks.serving_soak import soak
from stepgraph import SpeechRequest
from stepgraph.components.codecs.base import Codec
from stepgraph.pipelines.contract.sequence import UNBOUNDED
from stepgraph.pipelines.serving import capacity, speech_response
from stepgraph.pipelines.serving.delivery import Playback
from stepgraph.pipelines.serving.load_generator import Player
from stepgraph.pipelines.streams.completions import Completed, Timing
from tests.serving import FRAME_BYTES, TALKER, body_for, hear, say, serving, tell
from tests.support import engine_of, wait_until


@pytest.fixture(scope="module")
def two_rows(device):
    with serving(
        *TALKER, f"device={device}", "batch.rows=2", "serve.max_queue=2", "cache=windowed", "cache.window=64"
    ) as running:
        yield running


@pytest.fixture
def server(two_rows):
    """Whatever a test does, the next request is whole, and sounds as it did before."""
    before, settings = two_rows.post(seed=1).content, two_rows.admission.settings
    limits = engine_of(two_rows.pipeline).scheduler.limits
    two_rows.wait_until_idle()  # its answer can come before its slot is free, and a test would take that for its own
    yield two_rows
    two_rows.admission.settings = settings
    limit(two_rows, **vars(limits))
    two_rows.wait_until_idle()
    assert (two_rows.post(seed=1).content, two_rows.http.get("/health").status_code) == (before, 200)


def limit(server, **changes):
    host, status = server.supervisor.engines.members[0].host, server.supervisor.board.engines[0]
    host._limits = limits = replace(host._limits, **changes)
    status.rows, status.timed_streams = limits.rows, limits.streams
    host._set_streams(limits.streams)


def sequences_of(server):
    return [slot.sequence for slot in server.slots]


def test_a_hang_up_in_mid_stream_frees_its_row_within_a_few_frames(server):
    with server.slowed(), server.raw(2000) as connection:
        connection.recv(1)
        (sequence,) = sequences_of(server)
        connection.close()
        queued = sequence.queued
        server.wait_until_idle()
    assert sequence.queued <= queued + 5


def test_a_hang_up_before_the_first_byte_frees_its_row(server):
    held = threading.Event()
    with server.before_frames(held.wait):
        with server.raw(2000):
            wait_until(lambda: sequences_of(server))
            (sequence,) = sequences_of(server)
        wait_until(lambda: not server.admission.calls)
        held.set()
        server.wait_until_idle()
    assert sequence.queued <= 3


def test_a_full_queue_is_refused_at_once_and_a_hang_up_in_it_makes_room(server):
    refused = server.metric("errors_total", code="server_busy")
    with server.slowed(), ExitStack() as stack:
        for number in range(1, 5):
            last = stack.enter_context(server.raw(2000))
            wait_until(lambda n=number: (len(server.admission.calls), len(server.slots)) == (n, min(n, 2)))
        began, response = time.monotonic(), server.post()
        assert (response.status_code, response.headers["retry-after"], time.monotonic() - began < 2) == (429, "1", True)
        assert response.json()["error"]["type"] == "rate_limit_error"
        assert [server.metric(name) for name in ("rows_in_use", "streams_waiting")] == [2, 2]
        last.close()
        wait_until(lambda: server.metric("streams_waiting") == 1)
    assert server.metric("errors_total", code="server_busy") == refused + 1


def test_past_real_time_a_newcomer_is_refused_and_the_running_stream_has_the_device_alone(server):
    limit(server, streams=1)
    server.admission.settings, sizes = replace(server.admission.settings, max_wait_s=0.2), set()
    with server.before_frames(lambda: sizes.add(len(server.slots))), server.raw(15000) as running:
        running.recv(1)
        assert server.post().json()["error"]["code"] == "server_busy"
        assert len(sequences_of(server)) == 1
    assert sizes == {1}


@pytest.mark.parametrize(
    ("step_ms", "rows", "streams"), [({1: 10, 2: 16}, 2, 7), ({1: 40, 2: 70}, 1, 1), ({1: 90, 2: 95}, 2, UNBOUNDED)]
)
def test_the_limits_follow_the_devices_timing(two_rows, monkeypatch, caplog, step_ms, rows, streams):
    def just_ended(requests, pacing):
        step = step_ms[len(requests)] / 1000 - 1e-9
        times = [1 + step * frame for frame in range(1 - requests[0].max_frames, 1)]
        return [Completed(0, requests[0], MagicMock(), timing=Timing(frame_times=times))]

    monkeypatch.setattr(capacity, "time", SimpleNamespace(perf_counter=lambda: 1.0))
    monkeypatch.setattr(two_rows.pipeline, "as_completed", just_ended)
    limits = capacity.measure_limits(two_rows.pipeline, SpeechRequest("Hi."), None)
    assert (limits.rows, limits.streams, "too slow" in caplog.text) == (rows, streams, streams == UNBOUNDED)


@pytest.mark.parametrize(("seconds", "rows"), [(0.015, 2), (0.0199, 1)])
def test_a_very_wide_batch_is_taken_only_if_it_plays_more_streams(two_rows, monkeypatch, seconds, rows):
    monkeypatch.setattr(capacity, "FREE_ROWS", 1)
    monkeypatch.setattr(
        capacity, "_step_seconds", lambda pipeline, request, size, frames: {1: 0.00995, 2: seconds}[size]
    )
    monkeypatch.setattr(Codec, "frames_per_second", 0.1)
    assert capacity.measure_limits(two_rows.pipeline, SpeechRequest("Hi."), None).rows == rows


def test_the_timing_is_of_real_steps(two_rows, monkeypatch):
    monkeypatch.setattr(Codec, "frames_per_second", 1 / 100)  # so that even slow steps play many streams
    monkeypatch.setattr(capacity, "TIMED_FRAMES", 8)
    with two_rows.slowed(0.1):
        limits = capacity.measure_limits(two_rows.pipeline, SpeechRequest("Hi."), None)
    step_seconds = limits.rows * capacity.USABLE_SHARE * 100 / limits.streams
    assert (limits.rows, 0.07 < step_seconds < 0.5) == (2, True)


def test_a_reader_who_stops_stalls_nobody_is_run_ahead_of_only_so_far_and_is_dropped(server, monkeypatch):
    monkeypatch.setattr("stepgraph.pipelines.engine.request_state.REAL_TIME_SECONDS", 8 * 0.08)
    server.admission.settings = replace(server.admission.settings, idle_s=1.5)
    timeouts = server.metric("errors_total", code="timeout")
    (listening,) = server.server.servers[0].sockets
    listening.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
    with server.raw(5000, sample_rate=192000):
        wait_until(lambda: server.slots)
        (sequence,) = sequences_of(server)
        wait_until(lambda: sequence.queued >= 16)
        assert len(server.post(4).content) == 4 * FRAME_BYTES
        server.wait_until_idle()
        wait_until(lambda: server.metric("errors_total", code="timeout") == timeouts + 1)  # it is counted last
    listening.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2**20)
    assert sequence.queued < 40


def test_a_request_that_fails_before_its_sound_is_a_500_and_harms_no_other(server, monkeypatch, caplog):
    expected = server.post(12, seed=2).content
    with server.slowed(), server.streaming(12, seed=2) as bystander, monkeypatch.context() as patch:
        patch.setattr(engine_of(server.pipeline).runner, "start", lambda *_: {}["".join(["Hello ", "there."])])
        failed = server.post()
        assert bystander.read() == expected
    assert (failed.status_code, failed.json()["error"]["type"]) == (500, "server_error")
    assert ("KeyError" in caplog.text, "Hello there." in caplog.text + failed.text) == (True, False)


@pytest.mark.parametrize("fields", [{}, {"response_format": "mp3"}, {"stream_format": "sse"}], ids=str)
def test_a_later_failure_breaks_off_the_stream(server, fields, caplog):
    heard, begun, cache = b"", threading.Event(), engine_of(server.pipeline).runner.cache

    def spoil_once_begun():
        if begun.is_set():
            begun.clear()
            cache.storage[:, :, :-1] = torch.nan  # the last block is padding, which nobody writes

    with server.slowed(), server.before_frames(spoil_once_begun), server.streaming(2000, **fields) as response:
        assert response.status_code == 200
        begun.set()
        with pytest.raises(httpx.RemoteProtocolError, match="incomplete"):  # noqa: PT012
            for data in response.iter_bytes():
                heard += data
    if "stream_format" in fields:
        assert "NaN" in json.loads(heard.split(b"data: ")[-1])["error"]["message"]
        assert b"speech.audio.done" not in heard
    assert (len(caplog.records), "NaN" in caplog.text) == (1, True)


def test_a_body_over_the_limit_is_refused_whether_or_not_it_says_its_length(server):
    large = json.dumps({"input": "a", "padding": "a" * 300_000}).encode()
    for content in (large, iter([large[:1000], large[1000:]])):
        response = server.http.post("/v1/audio/speech", content=content)
        assert (response.status_code, "262144 bytes" in response.text) == (413, True)


def test_where_sending_never_waits_the_sound_is_held_to_real_time(server, monkeypatch):
    monkeypatch.setattr(server.admission, "most_seconds_ahead", 0.2)
    monkeypatch.setattr("stepgraph.pipelines.engine.request_state.REAL_TIME_SECONDS", 8 * 0.08)
    with server.socket(max_queue=None) as line, server.raw(2000, speed=0.25):
        began, before = time.monotonic(), server.metric("audio_seconds_total")
        tell(line, "start", min_frames=2000, max_frames=2000, speed=0.25)
        say(line, "Hello.")
        time.sleep(1.5)
        sent = 4 * (server.metric("audio_seconds_total") - before) / 2
        assert 0 < sent < time.monotonic() - began + 0.2 + 4 * 0.32  # and one chunk


def test_a_connection_that_never_finishes_its_headers_is_closed_and_a_slow_answer_is_not(server, monkeypatch):
    monkeypatch.setattr(server.server.config.http, "seconds", 0.3)
    whole = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"
    for answered, rest in ((b"", b""), (b"", whole[:-2]), (whole, whole[:9]), (whole, b"\r\n")):
        with socket.create_connection(("127.0.0.1", server.port), timeout=10) as connection:
            connection.sendall(answered)
            while answered and not connection.recv(1000).endswith(b"}"):
                pass
            connection.sendall(rest)
            assert connection.recv(1) == b""
    with server.slowed(0.1), server.socket() as line:
        assert (
            len(httpx.post(f"{server.url}/v1/audio/speech", json=body_for(6), trust_env=False).content)
            == 6 * FRAME_BYTES
        )
        tell(line, "cancel")
        assert hear(line, "cancelled")


def test_a_player_with_no_buffer_starts_on_a_whole_frame_and_notes_a_gap():
    listener = Player(scheduled=10.0, bytes_per_second=48000)
    for size, now in ((3000, 10.01), (840, 10.02), (3840, 10.09)):
        listener.receive(size, now)
    assert (round(listener.first_audio, 3), listener.ran_dry) == (0.02, False)
    listener.receive(3840, 10.19)
    assert listener.ran_dry


def test_the_load_generator_reports_first_audio_and_the_underruns_of_a_slow_server(server, command, tmp_path):
    late = server.metric("underruns_total")
    with server.slowed(0.15), ThreadPoolExecutor(1) as pool:  # the command runs an event loop of its own
        arguments = ("task=load", f"task.url={server.url}/v1", "task.rates=[3]", "task.seconds=0.8", "task.frames=8")
        status, output, _ = pool.submit(command, *arguments, "seed=1", "hydra.run.dir=run").result()
    report = json.loads((tmp_path / "run" / "load.json").read_text())
    (figures,) = report["rates"]
    assert (status, report["format_version"], "p95 ms" in output, figures["failed"]) == (0, 1, True, 0)
    assert figures["underruns"] == figures["sent"] - figures["refused"] > 0
    assert figures["first_audio_ms_p50"] > 150
    assert server.metric("underruns_total") > late


def test_clients_in_several_processes_send_back_to_back_and_count_the_sound_that_was_made(server, command, tmp_path):
    before = server.metric("audio_seconds_total")
    clients = ["task.clients=2", "task.processes=2", "task.format=mp3", "task.seconds=2", "task.frames=3"]
    assert command("task=load", f"task.url={server.url}", *clients, "hydra.run.dir=run")[0] == 0
    (figures,) = json.loads((tmp_path / "run" / "load.json").read_text())["clients"]
    assert (figures["clients"], figures["failed"], figures["refused"], figures["sent"] > 0) == (2, 0, 0, True)
    assert 0 < 2 * figures["times_real_time"] < server.metric("audio_seconds_total") - before


def test_the_load_generator_quotes_the_message_of_a_refusal_and_not_its_json(server, command):
    with ThreadPoolExecutor(1) as pool:
        status, _, errors = pool.submit(command, "task=load", f"task.url={server.url}", "task.voice=nobody").result()
    assert (status, "(400: voice is 'nobody'" in errors, "{" in errors) == (1, True, False)


def test_mixed_cancelled_and_malformed_requests_leave_nothing_behind(server):
    def kept():
        """Thread pools fill up at their own pace, so this counts what a request makes."""
        server.wait_until_idle()
        gc.collect()
        makers = ("stepgraph.", "av.", "starlette.", "uvicorn.", "_asyncio", "soxr")
        return sum(str(type(each).__module__).startswith(makers) for each in gc.get_objects())

    server.admission.settings = replace(server.admission.settings, max_queue=32, max_wait_s=60)  # for those who left
    soak(server.port, 16, callers=2, frames=2)
    before = kept()
    assert soak(server.port, 120, callers=2, frames=2).keys() == {200, 400, 413, "left"}
    wait_until(lambda: kept() - before < 15, seconds=10)  # a cancelled kind alone is 15 requests


def test_a_busy_server_sends_the_same_sound_in_fewer_writes_to_a_listener_with_sound_in_hand(server, monkeypatch):
    def writes():
        with server.streaming(24, seed=1, stream_format="sse") as response:
            events = [json.loads(line[6:]) for line in response.iter_lines() if line]
        return [base64.b64decode(event["audio"]) for event in events[:-1]]

    monkeypatch.setattr(speech_response, "MOST_GATHERING", 600)
    monkeypatch.setattr(Playback, "seconds_ahead", 1200)  # so that only the end of the sound ends the wait
    each = writes()
    monkeypatch.setattr(speech_response, "BUSY_ROWS", 0)
    joined = writes()
    assert b"".join(joined) == b"".join(each)
    assert ([len(data) // FRAME_BYTES for data in joined], len(each)) == ([1, 23], 8)
    monkeypatch.setattr(Playback, "seconds_ahead", 0)
    with server.slowed():
        assert len(writes()) > 2
