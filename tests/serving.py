"""A real server on a free port. Its parts are threads of the test's own process, so a test can reach into them."""

import json
import os
import re
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from unittest import mock
from urllib.parse import urlsplit

import httpx
import numpy as np
from hydra import compose, initialize_config_module
from hypothesis import strategies as st
from omegaconf import OmegaConf
from prometheus_client.parser import text_string_to_metric_families
from websockets.sync.client import connect

from stepgraph.cli.overrides import quote_overrides
from stepgraph.cli.served import served_models
from stepgraph.components.audio.samples import pcm16
from stepgraph.pipelines.serving.processes.supervisor import Supervisor
from tests.support import DATA, ROOT, TINY, TINY_BASE, TINY_CODEC, engine_of, wait_until

ON_CPU = ["device=cpu", "dtype=float32", "serve.max_streams=100"]
TALKER = [f"model.checkpoint={TINY}", f"codec.checkpoint={TINY_CODEC}", "cache.capacity=256", *ON_CPU]
CLONER = [*TALKER, f"model.checkpoint={TINY_BASE}"]
RECORDING = (DATA / "ref_short.wav").read_bytes()
ENDS_SOON = "sampler._target_=tests.support.EndsSoon"  # so that a tiny checkpoint's speech ends by itself
FRAME_BYTES = 2 * 1920
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["id", "top_p", "tokens", "style", "text", "weight"]), inner)
    ),
    max_leaves=3,
)


class Running:
    def __init__(self, overrides):
        quoted = ["task=serve", "serve.port=0", "serve.log_requests=false", *quote_overrides(overrides)]
        with initialize_config_module("stepgraph.conf", version_base="1.3"):
            sources, settings = served_models(OmegaConf.to_container(compose("config", quoted), resolve=True), quoted)
        self.exits = []
        self.supervisor = Supervisor(sources, settings, as_processes=False, exit=self.exits.append)
        (self.server,) = self.supervisor.front_ends
        self.service = self.server.service
        self.admission = self.service.admission
        self.url, self.port = self.supervisor.url, urlsplit(self.supervisor.url).port
        self.http = httpx.Client(base_url=self.url, timeout=120, trust_env=False)
        self.thread = threading.Thread(target=self.supervisor.run_to_end, daemon=True)

    @property
    def pipeline(self):
        """The first model's."""
        return self.supervisor.engines.members[0].host.pipeline

    @property
    def slots(self):
        """Those in use."""
        return list(engine_of(self.pipeline).scheduler.slots.values())

    def post(self, frames=3, headers=None, **fields):
        return self.http.post("/v1/audio/speech", json=body_for(frames, **fields), headers=headers)

    def streaming(self, frames, **fields):
        return self.http.stream("POST", "/v1/audio/speech", json=body_for(frames, **fields))

    def upload(self, name, recording=RECORDING, **fields):
        return self.http.post("/v1/audio/voices", data={"name": name, **fields}, files={"audio_sample": recording})

    def raw(self, frames, **fields):
        """A connection that has sent a request, and reads nothing by itself."""
        connection, body = socket.socket(), json.dumps(body_for(frames, **fields)).encode()
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2048)
        connection.connect(("127.0.0.1", self.port))
        head = f"POST /v1/audio/speech HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
        connection.sendall(head.encode() + body)
        return connection

    def socket(self, kind="speech", **options):
        return connect(f"ws://127.0.0.1:{self.port}/v1/audio/{kind}/stream", proxy=None, close_timeout=1, **options)

    def metric(self, name, **labels):
        return metric_of(self.http, name, **labels)

    def wait_until_idle(self):
        wait_until(lambda: not (self.supervisor.board.streams(0) or self.slots))

    def before_frames(self, hook, model=0):
        """`hook` runs in the engine's thread before each step."""
        runner = engine_of(self.supervisor.engines.members[model].host.pipeline).runner
        decode = runner.decode
        return mock.patch.object(runner, "decode", lambda slots: (hook(), decode(slots)))

    def slowed(self, seconds=0.02, model=0):
        return self.before_frames(lambda: time.sleep(seconds), model)


@contextmanager
def serving(*overrides, wait=True):
    running = Running(overrides)
    running.thread.start()
    try:
        wait_until(lambda: not wait or running.admission.state == "ready" or not running.thread.is_alive(), 600)
        yield running
    finally:
        running.http.close()
        for _ in range(2):  # the second cuts the drain short
            running.supervisor.drain()
        running.thread.join(60)


@contextmanager
def process(folder, *arguments, program=(ROOT / "run.py",), **variables):
    """The command itself, with its processes. Each request of the client has a connection of its own."""
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    command, environment = [sys.executable, *program, "task=serve", "serve.port=0", *arguments], os.environ | variables
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=folder, env=environment | {"PYTHONPATH": path}, **pipes) as child:
        try:
            url = next(found[1] for line in child.stdout if (found := re.match(r"ready at (\S+)", line)))
            limits = httpx.Limits(max_keepalive_connections=0)
            with httpx.Client(base_url=url, timeout=120, trust_env=False, limits=limits) as http:
                yield child, http
        finally:
            child.kill()


def children_of(child):
    """Oldest first, so the engines come before the front ends."""
    import psutil

    return sorted(filter(is_running, psutil.Process(child.pid).children()), key=lambda each: each.pid)


def is_running(child):
    import psutil

    with suppress(psutil.NoSuchProcess):
        return child.status() != psutil.STATUS_ZOMBIE
    return False


def metric_of(http, name, **labels):
    families = text_string_to_metric_families(http.get("/metrics").text)
    samples = [s for family in families for s in family.samples if s.name == f"stepgraph_{name}"]
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def body_for(frames, **fields):
    return {"input": "Hello there.", "response_format": "pcm", "min_frames": frames, "max_frames": frames} | fields


def assert_same_sound(data, audio):
    """To the last bit or two of 16: another batch size rounds otherwise."""
    np.testing.assert_allclose(np.frombuffer(data, "<i2"), np.frombuffer(pcm16(audio), "<i2"), atol=2, rtol=0)


def tell(line, kind, **fields):
    line.send(json.dumps({"type": kind, **fields}))


def say(line, *fragments, **fields):
    for fragment in fragments:
        tell(line, "text", text=fragment, **fields)
    tell(line, "end", **fields)


def hear(line, *until):
    """The sound and the messages, up to one of these types."""
    sound, messages = b"", []
    while not (messages and messages[-1]["type"] in until):
        received = line.recv(timeout=60)
        sound += received if isinstance(received, bytes) else b""
        messages += [json.loads(received)] if isinstance(received, str) else []
    return sound, messages
