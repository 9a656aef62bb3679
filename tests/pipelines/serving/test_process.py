"""Starting, draining and failing."""

import os
import re
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager

import httpx
import pytest
from websockets.exceptions import ConnectionClosed

from stepgraph import AutoKernels
from tests.serving import CLONER, FRAME_BYTES, RECORDING, TALKER, body_for, hear, serving, tell
from tests.support import ROOT, wait_until

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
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


@contextmanager
def process(folder, *arguments, program=(ROOT / "run.py",), **variables):
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    command, environment = [sys.executable, *program, "task=serve", "serve.port=0", *arguments], os.environ | variables
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=folder, env=environment | {"PYTHONPATH": path}, **pipes) as child:
        try:
            url = next(found[1] for line in child.stdout if (found := re.match(r"ready at (\S+)", line)))
            with httpx.Client(base_url=url, timeout=60, trust_env=False) as http:
                yield child, http
        finally:
            child.kill()


def test_sigterm_drains_and_nothing_of_the_key_or_the_callers_is_left_behind(tmp_path):
    voices, work = tmp_path / "voices", tmp_path / "work"
    work.mkdir()
    with process(work, *CLONER, "batch.rows=2", f"serve.voices_dir={voices}", STEPGRAPH_API_KEY="hushkey") as (
        child,
        http,
    ):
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


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize(("fault", "requests"), [(SystemExit, 1), (RuntimeError, 3)])
def test_a_dead_thread_or_a_device_that_keeps_failing_ends_the_process(monkeypatch, fault, requests):
    def fail():
        raise fault

    monkeypatch.setattr("stepgraph.pipelines.serving.process.FAILED_SECONDS", 1)
    with serving(*TALKER, "batch.rows=1") as server, server.before_frames(fail):
        assert all(server.post().status_code >= 500 for _ in range(requests))
        wait_until(lambda: server.http.get("/health").status_code == 503)
        server.thread.join(30)
    assert server.exits == [1]
    server.admission.release()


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
            server.server.handle_exit(signal.SIGTERM, None)
            assert hear(idle, "error")[1][0]["status"] == 503
            with pytest.raises(ConnectionClosed, match="1001"):  # noqa: PT012
                tell(idle, "cancel")
                idle.recv()
            with pytest.raises(httpx.RemoteProtocolError):
                running.read()
    assert (server.exits, server.thread.is_alive()) == ([], False)
