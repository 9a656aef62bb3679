"""Who may call, and what the operator may set."""

import base64

import openai
import pytest
from websockets.exceptions import InvalidStatus

from stepgraph import AutoKernels
from stepgraph.pipelines.serving.settings import Settings
from tests.serving import TALKER, hear, serving, tell
from tests.support import NeverLoads, composed

KEY, FRIEND = "s3cret+/=key", "https://friend.example"
AUTHORIZED = {"Authorization": f"Bearer {KEY}"}


@pytest.fixture(scope="module")
def server():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STEPGRAPH_API_KEY", KEY)
        with serving(
            *TALKER, "batch.rows=1", f'serve.allowed_origins=["{FRIEND}"]', "serve.allowed_hosts=[tts.example]"
        ) as running:
            assert running.http.get("/ready").json()["needs_key"]
            patch.undo()
            yield running


def test_the_shipped_settings_are_the_classs_and_bind_to_loopback():
    assert Settings(**composed("task=serve")["serve"]) == Settings(allowed_origins=[], allowed_hosts=[])
    assert Settings().host == "127.0.0.1"


def test_the_key_covers_every_route_but_health_and_the_page(server):
    routes = server.service.app.routes
    answers = {
        route.path: server.http.request(min(route.methods), route.path).status_code
        for route in routes
        if hasattr(route, "methods")
    }
    assert {path for path, status in answers.items() if status != 401} == {"/", "/health", "/ready", "/page/{name}"}
    for key, works in ((KEY, True), (KEY[:-1], False)):
        with openai.OpenAI(base_url=f"{server.url}/v1", api_key=key) as client:
            if works:
                assert client.models.list().data
            else:
                with pytest.raises(openai.AuthenticationError):
                    client.models.list()
    assert server.post(headers={"Authorization": "Bearer é".encode()}).status_code == 401


def test_a_socket_takes_the_key_in_a_header_or_as_a_browser_can_send_it(server):
    in_protocol = ["stepgraph", "key." + base64.urlsafe_b64encode(KEY.encode()).decode().rstrip("=")]
    for options in ({"additional_headers": AUTHORIZED}, {"subprotocols": in_protocol, "origin": FRIEND}):
        with server.socket(**options) as line:
            tell(line, "cancel")
            assert hear(line, "cancelled")[1] == [{"type": "cancelled", "id": None, "ids": []}]
    elsewhere = {"additional_headers": AUTHORIZED, "origin": "https://other.example"}
    for options in ({}, {"subprotocols": ["stepgraph", "key.a"]}, elsewhere):
        with pytest.raises(InvalidStatus, match="403"), server.socket(**options):
            pass


def test_only_its_own_and_the_allowed_origins_and_hosts_are_answered(server):
    def status(**headers):
        return server.post(1, headers=AUTHORIZED | headers).status_code

    assert [status(Origin=origin) for origin in (server.url, FRIEND)] == [200, 200]
    assert {status(Origin=origin) for origin in ("https://other.example", "null", "http://127.0.0.1:1")} == {403}
    assert [status(Host=host, Origin=f"http://{host}") for host in ("tts.example", "[::1]:5", "rebound.example")] == [
        200,
        200,
        403,
    ]
    asking = {
        "Origin": FRIEND,
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization",
    }
    assert server.http.options("/v1/audio/speech", headers=asking).headers["access-control-allow-origin"] == FRIEND
    assert (
        "X-Stepgraph-Seed"
        in server.post(1, headers=AUTHORIZED | {"Origin": FRIEND}).headers["access-control-expose-headers"]
    )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["+serve.api_key=abc"], "STEPGRAPH_API_KEY"),
        (["+serve.prot=1"], "serve.prot is not a setting"),
        (["serve.port=99999"], "0 to 65535"),
        (["serve.allowed_origins=[example.org]"], "https://example.org"),
        (["serve.aliases={alloy:bob}"], "Choose one of"),
        (["input.speaker=bob"], "input.speaker"),
        (["serve.memory_gb=0.0001"], "serve.memory_gb is 0.0001"),
        (["serve.memory_gb=0.01", "batch.rows=200"], "set batch.rows="),
        (["-m", "seed=1,2"], "can't be swept"),
    ],
    ids=str,
)
def test_a_bad_setting_is_refused_before_anything_loads(command, tmp_path, monkeypatch, arguments, words):
    monkeypatch.setattr(AutoKernels, "select", NeverLoads.select)
    flags = [argument for argument in arguments if argument == "-m"]
    status, _, errors = command(*flags, "task=serve", *TALKER, *arguments[len(flags) :])
    assert (status, words in errors) == (1, True), errors
    assert not any("abc" in path.read_text() for path in tmp_path.rglob("overrides.yaml"))


def test_a_port_in_use_a_song_and_missing_weights_are_refused(command, server):
    assert "Choose another" in command("task=serve", *TALKER, f"serve.port={server.port}")[2]
    assert "for speech and for music" in command("task=serve", "pipeline=song", "model.weights=random")[2]
    status, _, errors = command("task=serve")
    assert (status, "could not be fetched" in errors, "random" in errors) == (1, True, False)
