"""A real server on a free port, in a thread of the test's own process."""

import json
import signal
import socket
import threading
import time
from contextlib import contextmanager
from unittest import mock
from urllib.parse import urlsplit

import httpx
import numpy as np
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families
from websockets.sync.client import connect

from stepgraph.cli.assemble import build_service
from stepgraph.cli.overrides import quote_overrides
from stepgraph.components.audio.samples import pcm16
from stepgraph.pipelines.serving.process import Server
from tests.support import DATA, TINY, TINY_BASE, TINY_CODEC, composed, engine_of, wait_until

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
        self.service = build_service(composed("task=serve", "serve.port=0", *quote_overrides(overrides)))
        self.admission, self.pipeline, self.exits = self.service.admission, self.service.admission.pipeline, []
        self.server = Server(self.service, self.exits.append)
        self.url, self.port = self.server.url, urlsplit(self.server.url).port
        self.http = httpx.Client(base_url=self.url, timeout=120, trust_env=False)
        self.thread = threading.Thread(target=self.server.run_to_end, daemon=True)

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
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = [s for family in families for s in family.samples if s.name == f"stepgraph_{name}"]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def wait_until_idle(self):
        wait_until(lambda: not (self.admission.count_streams() or self.slots))

    def before_frames(self, hook):
        """`hook` runs in the engine's thread before each step."""
        runner = engine_of(self.pipeline).runner
        decode = runner.decode
        return mock.patch.object(runner, "decode", lambda slots: (hook(), decode(slots)))

    def slowed(self, seconds=0.02):
        return self.before_frames(lambda: time.sleep(seconds))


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
            running.server.handle_exit(signal.SIGTERM, None)
        running.thread.join(60)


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
