"""Two replicas on this machine's CPU. Ray runs in a process of its own."""

import asyncio
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from stepgraph.cli.served import served_models
from tests.support import ROOT, composed

SECONDS_SERVED = r"^stepgraph_audio_seconds_total (\S+).*^stepgraph_audio_seconds_created (\S+)"


def exercise(voices):
    import httpx
    import ray
    from ray import serve
    from websockets.sync.client import connect

    from stepgraph.ray_serve import app
    from tests.serving import CLONER, RECORDING, body_for, hear, tell

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=80 * 2**20, _node_ip_address="127.0.0.1")
    serve.start(http_options={"host": "127.0.0.1", "port": port})
    serve.run(app({"overrides": [*CLONER, "batch.rows=2", f"serve.voices_dir={voices}"], "replicas": "2"}))
    with (
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as http,
        ThreadPoolExecutor(4) as pool,
    ):
        http.post("/v1/audio/voices", data={"name": "ada"}, files={"audio_sample": RECORDING}).raise_for_status()
        body = body_for(3, voice="ada", seed=1)
        sizes = [
            len(answer.content) for answer in pool.map(lambda _: http.post("/v1/audio/speech", json=body), range(12))
        ]
        pages = pool.map(lambda _: http.get("/metrics").text, range(40))
        served = {
            born: float(seconds) for page in pages for seconds, born in re.findall(SECONDS_SERVED, page, re.M | re.S)
        }
        with connect(f"ws://127.0.0.1:{port}/v1/audio/speech/stream", proxy=None) as line:
            tell(line, "start", **body | {"input": None})
            tell(line, "text", text="Hello.")
            tell(line, "end")
            sizes.append(len(hear(line, "done", "error")[0]))
        refused = http.post("/v1/audio/speech", json={}).json()["error"]["param"]
    print("outcome:", json.dumps([sizes, list(served.values()), refused]))
    ray.shutdown()


@pytest.mark.skipif(sys.platform != "linux", reason="tried on Linux only")
def test_two_replicas_share_the_callers_and_the_voices(tmp_path):
    pytest.importorskip("ray.serve")
    # Unless it finds this file in the home folder, Ray asks the network which cloud it is in.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    local = {"HOME": str(tmp_path), "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    with tempfile.TemporaryDirectory() as short:  # for Ray's sockets
        environment = os.environ | local | {"RAY_TMPDIR": short, "PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])}
        command = [sys.executable, __file__, tmp_path / "voices"]
        run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300)
    assert "outcome:" in run.stdout, run.stderr[-3000:]
    sizes, seconds, refused = json.loads(run.stdout.split("outcome:")[1].splitlines()[0])
    assert (sizes, refused) == ([3 * 2 * 1920] * 13, "input")
    assert (len(seconds), min(seconds) > 0, sum(seconds)) == (2, True, pytest.approx(12 * 0.24))


def test_a_replica_holds_its_streams_to_real_time(monkeypatch):
    replica = pytest.importorskip("stepgraph.ray_serve")._Replica
    from tests.serving import TALKER

    made = replica.__new__(replica)
    asyncio.run(made.__init__(*served_models(composed("task=serve", *TALKER, "batch.rows=1"), [])))
    assert made._engines.stop()
    assert made._service.admission.most_seconds_ahead == 30


if __name__ == "__main__":
    exercise(sys.argv[1])
