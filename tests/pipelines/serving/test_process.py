"""Starting, draining and failing."""

import signal
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from websockets.exceptions import ConnectionClosed

import stepgraph
from stepgraph import AutoKernels
from stepgraph.pipelines.serving.processes.workers import HAS_PROCESSES
from tests.serving import (
    CLONER,
    FRAME_BYTES,
    RECORDING,
    TALKER,
    body_for,
    children_of,
    hear,
    is_running,
    metric_of,
    process,
    serving,
    tell,
)
from tests.support import wait_until

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
needs_processes = pytest.mark.skipif(not HAS_PROCESSES, reason="needs Linux")
STUCK_AT_ITS_TENTH_FRAME = """
import threading
from stepgraph.cli import main as cli
from stepgraph.pipelines.engine.runner import ModelRunner

def decode(runner, slots, decode=ModelRunner.decode):
    if runner.rows.frames.max() == 9:
        threading.Event().wait()
    decode(runner, slots)

ModelRunner.decode = decode
cli.main()
"""


def test_sigterm_drains_and_nothing_of_the_key_or_the_callers_is_left_behind(tmp_path):
    voices, work = tmp_path / "voices", tmp_path / "work"
    work.mkdir()
    settings = [*CLONER, "batch.rows=2", f"serve.voices_dir={voices}", "serve.front_ends=2"]
    with process(work, *settings, STEPGRAPH_API_KEY="hushkey") as (child, http):
        http.headers["Authorization"] = "Bearer hushkey"
        form = {"name": "hushname", "ref_text": "hushwords"}
        assert http.post("/v1/audio/voices", data=form, files={"audio_sample": RECORDING}).status_code == 200
        for fields in ({"language": "hushtongue"}, {"voice": "hushnobody"}):
            assert http.post("/v1/audio/speech", json=body_for(1, voice="hushname") | fields).status_code == 400
        assert "hush" not in http.get("/metrics").text
        with http.stream("POST", "/v1/audio/speech", json=body_for(90, input="hushtext", voice="hushname")) as running:
            child.send_signal(signal.SIGTERM)
            wait_until(lambda: http.get("/ready").status_code == 503)
            assert http.post("/v1/audio/speech", json=body_for(1)).json()["error"]["code"] == "draining"
            assert len(running.read()) == 90 * FRAME_BYTES
        assert (child.wait(30), "hush" in child.stdout.read()) == (0, False)
    left = [path for path in work.rglob("*") if path.is_file()]
    assert {path.parent.name for path in left} == {".hydra"}
    assert not any("hush" in path.read_text() for path in left)


def test_a_stalled_device_fails_health_breaks_off_the_stream_and_exits_with_an_error(tmp_path):
    stuck = ["-c", STUCK_AT_ITS_TENTH_FRAME]
    with process(tmp_path, *TALKER, "batch.rows=1", "serve.stall_s=2", program=stuck) as (child, http):
        with pytest.raises(httpx.RemoteProtocolError):
            http.post("/v1/audio/speech", json=body_for(50))
        assert [http.get(path).status_code for path in ("/health", "/ready")] == [503, 503]
        assert (child.wait(30), "one frame has taken over 2 s" in child.stdout.read()) == (1, True)


@needs_processes
def test_under_load_a_killed_front_end_is_replaced_and_a_killed_engine_leaves_nobody_hanging(tmp_path):
    def listen(url):
        """Returns how a long stream ends."""
        try:
            return httpx.post(url, json=body_for(15_000), timeout=60, trust_env=False).status_code
        except (httpx.RemoteProtocolError, httpx.ReadError):
            return "broken off"

    settings = [*TALKER, "cache=windowed", "cache.window=64", "batch.rows=8", "serve.front_ends=2"]
    with process(tmp_path, *settings) as (child, http), ThreadPoolExecutor(8) as callers:
        url = http.base_url.join("/v1/audio/speech")
        engine, *front_ends = children_of(child)
        streams = [callers.submit(listen, url) for _ in range(6)]
        wait_until(lambda: metric_of(http, "rows_in_use") == 6)
        wait_until(lambda: metric_of(http, "first_audio_seconds_count") > 0)
        for front_end in front_ends:
            front_end.kill()
        assert [stream.result() for stream in streams] == ["broken off"] * 6
        wait_until(lambda: [metric_of(http, name) for name in ("rows_in_use", "streams")] == [0, 0])
        assert len(http.post(url, json=body_for(3)).content) == 3 * FRAME_BYTES
        assert metric_of(http, "first_audio_seconds_count") > 1  # the dead front ends' figures stay

        everyone = children_of(child)
        resident = sum(each.memory_info().rss for each in everyone)
        assert engine.memory_info().rss < metric_of(http, "resident_memory_bytes") < 1.2 * resident
        streams = [callers.submit(listen, url) for _ in range(6)]
        wait_until(lambda: metric_of(http, "rows_in_use") == 6)
        engine.kill()
        assert {stream.result() for stream in streams} <= {"broken off", 503}
        wait_until(lambda: http.get("/health").status_code == 503)
        assert (child.wait(30), "engine's process has died" in child.stdout.read()) == (1, True)
    assert (len(everyone), [each for each in everyone if is_running(each)]) == (3, [])


@needs_processes
def test_front_ends_share_one_queue_an_idle_model_is_freed_and_a_killed_supervisor_leaves_no_orphan(tmp_path):
    settings = [
        *TALKER,
        "cache=windowed",
        "cache.window=64",
        "batch.rows=1",
        "serve.max_queue=1",
        "serve.max_wait_s=60",
    ]
    with process(tmp_path, *settings, "serve.front_ends=3", "serve.unload_after_s=1") as (child, http):
        url = http.base_url.join("/v1/audio/speech")
        before = http.post(url, json=body_for(3, seed=1)).content
        with ThreadPoolExecutor(1) as caller, http.stream("POST", url, json=body_for(15_000)) as running:
            waiting = caller.submit(httpx.post, url, json=body_for(1), timeout=60, trust_env=False)
            wait_until(lambda: metric_of(http, "streams_waiting") == 1)
            assert [httpx.post(url, json=body_for(1), trust_env=False).status_code for _ in range(9)] == [429] * 9
            running.close()
            assert waiting.result().status_code == 200
        assert metric_of(http, "errors_total") == 9

        wait_until(lambda: len(children_of(child)) == 3)
        assert (http.get("/v1/models").json()["data"][0]["loaded"], http.get("/ready").status_code) == (False, 200)
        assert http.post(url, json=body_for(3, seed=1)).content == before
        everyone = children_of(child)
        child.kill()
        wait_until(lambda: not any(map(is_running, everyone)), 10)


def test_a_port_in_use_is_refused_also_where_front_ends_share_theirs(command):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        arguments = [
            "task=serve",
            *TALKER,
            f"serve.port={taken.getsockname()[1]}",
            f"serve.front_ends={1 + HAS_PROCESSES}",
        ]
        status, _, errors = command(*arguments)
    assert (status, "Can't listen" in errors) == (1, True)


def test_ready_fails_before_new_requests_do():
    with serving(*TALKER, "batch.rows=1", "serve.unready_s=60") as server:
        server.supervisor.drain()
        assert (server.http.get("/ready").status_code, server.post().status_code) == (503, 200)
        assert server.http.get("/health").json()["version"] == stepgraph.__version__


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize(("fault", "requests"), [(SystemExit, 1), (RuntimeError, 3)])
def test_a_dead_thread_or_a_device_that_keeps_failing_ends_the_process(monkeypatch, fault, requests):
    def fail():
        raise fault

    monkeypatch.setattr("stepgraph.pipelines.serving.processes.front_end.FAILED_SECONDS", 1)
    with serving(*TALKER, "batch.rows=1") as server, server.before_frames(fail):
        assert all(server.post().status_code >= 500 for _ in range(requests))
        wait_until(lambda: server.http.get("/health").status_code == 503)
        server.thread.join(30)
    assert server.exits == [1]
    server.pipeline.close()


def test_it_is_well_but_not_ready_while_it_loads_and_a_drain_has_an_end(monkeypatch):
    select, held = AutoKernels.select, threading.Event()
    monkeypatch.setattr(AutoKernels, "select", lambda *arguments: held.wait() and select(*arguments))
    with serving(*TALKER, "batch.rows=1", "serve.drain_s=0.5", wait=False) as server:
        statuses = [
            response.status_code for response in (server.http.get("/health"), server.http.get("/ready"), server.post())
        ]
        held.set()
        assert statuses == [200, 503, 503]
        wait_until(lambda: server.http.get("/ready").status_code == 200)
        with server.slowed(), server.socket() as idle, server.streaming(200) as running:
            server.supervisor.drain()
            assert hear(idle, "error")[1][0]["status"] == 503
            with pytest.raises(ConnectionClosed, match="1001"):  # noqa: PT012
                tell(idle, "cancel")
                idle.recv()
            with pytest.raises(httpx.RemoteProtocolError):
                running.read()
    assert (server.exits, server.thread.is_alive()) == ([], False)
