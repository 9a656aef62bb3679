"""Several models behind one address, named keys and their voices, the log, and the schema."""

import base64
import json

import pytest
from websockets.sync.client import connect

from stepgraph import InputError
from stepgraph.pipelines.serving.capacity import share_of_streams
from stepgraph.pipelines.serving.keys import read_keys
from tests import music
from tests.serving import FRAME_BYTES, ON_CPU, RECORDING, TALKER, hear, say, serving, tell
from tests.support import TINY, TINY_BASE, TINY_CODEC, wait_until

KEYS = {"default": "operators-key", "web": "webs-key==", "agent": "agents-key"}
TALKS = "model: {{checkpoint: {}}}\ncodec: {{checkpoint: {}}}\ncache: {{capacity: 256}}\n"
PLAYS = f"defaults:\n  - override /pipeline: music\nmodel: {{checkpoint: {music.MODEL}, window: 5}}\n"


def as_key(name):
    return {"Authorization": f"Bearer {KEYS[name]}"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("team")
    (folder / "fast.yaml").write_text(TALKS.format(TINY, TINY_CODEC))
    (folder / "clone.yaml").write_text(TALKS.format(TINY_BASE, TINY_CODEC))
    (folder / "music.yaml").write_text(PLAYS)
    return folder


def models_in(folder, *names):
    return "serve.models={" + ",".join(f"{name}:{folder / name}.yaml" for name in names) + "}"


@pytest.fixture(scope="module")
def server(folder):
    settings = [models_in(folder, "fast", "clone", "music"), f"serve.voices_dir={folder / 'voices'}", "batch.rows=2"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STEPGRAPH_API_KEY", KEYS["default"])
        patch.setenv("STEPGRAPH_API_KEYS", f"Web={KEYS['web']},\n agent={KEYS['agent']}")
        with serving(*ON_CPU, *settings, "serve.memory_gb=1", "serve.log_requests=true") as running:
            running.http.headers.update(as_key("default"))
            assert running.upload("shared").status_code == 200
            yield running


def voices_of(server, key="default", **query):
    listed = server.http.get("/v1/audio/voices", params=query, headers=as_key(key)).json()["voices"]
    return {voice["id"]: voice for voice in listed}


@pytest.mark.parametrize(
    ("fields", "speaker", "warns"),
    [
        *(({"model": name}, "fast", False) for name in (None, "", "tts-1", "tts-1-hd", "gpt-4o-mini-tts", " FAST")),
        ({"model": "clone", "voice": "shared"}, "clone", False),
        ({"model": "tts-1", "voice": "shared"}, "clone", False),
        ({"model": "fast", "voice": "shared"}, "clone", True),
        ({"model": "clone", "voice": "vivian"}, "fast", True),
        ({"input": '<voice name="shared">Hello.</voice>'}, "clone", False),
        ({"ref_audio": f"data:audio/wav;base64,{base64.b64encode(RECORDING).decode()}"}, "clone", False),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_request_goes_to_its_model_or_to_the_one_that_has_its_voice(server, fields, speaker, warns):
    response = server.post(**fields)
    assert (len(response.content), response.headers["X-Stepgraph-Model"]) == (3 * FRAME_BYTES, speaker)
    assert ("does not have that voice" in response.headers.get("X-Stepgraph-Warning", "")) == warns


def test_an_unknown_model_is_a_404_on_every_route_and_each_model_lists_its_own_voices(server):
    for response in (server.post(model="slow"), server.post(model="music"), server.http.get("/v1/models/slow")):
        assert (response.status_code, response.json()["error"]["code"]) == (404, "model_not_found")
    with connect(
        f"ws://127.0.0.1:{server.port}/v1/realtime?model=slow", additional_headers=as_key("web"), proxy=None
    ) as line:
        assert hear(line, "error", "session.created")[1][0]["error"]["code"] == "model_not_found"
    assert [model["id"] for model in server.http.get("/v1/models").json()["data"]] == ["fast", "clone", "music"]
    assert (list(voices_of(server, model="clone")), "shared" in voices_of(server, model="fast")) == (["shared"], False)
    assert [voices_of(server)[name]["models"] for name in ("vivian", "shared")] == [["fast"], ["clone"]]


def test_an_upload_or_a_default_voice_that_the_named_model_cannot_have_is_refused(server):
    assert "takes no recording. Give clone" in server.upload("ada", model="fast").json()["error"]["message"]
    assert "clone has no default voice" in server.post(model="clone").json()["error"]["message"]


def test_the_sockets_choose_their_models_too(server):
    with server.socket(additional_headers=as_key("web")) as line:
        tell(line, "start", model="clone", voice="shared", min_frames=2, max_frames=2)
        say(line, "Hi.")
        assert hear(line, "done", "error")[1][0]["model"] == "clone"
    with server.socket("music", additional_headers=as_key("web")) as line:
        tell(line, "start", style_tokens=list(range(12)), max_frames=2)
        assert hear(line, "done", "error")[1][0]["model"] == "music"


def test_without_serve_models_the_field_is_ignored():
    with serving(*TALKER, "batch.rows=1") as server:
        assert [server.post(model=name, headers=as_key("default")).status_code for name in ("slow", 7)] == [200, 200]


def test_the_models_share_the_memory_and_the_device(server, folder):
    shares = [engine.gigabytes for engine in server.supervisor.engines.members]
    assert (sum(shares), min(shares) > 0.3) == (pytest.approx(1), True)
    with (
        pytest.raises(InputError, match=r"need about .* \(fast .*, clone .*\), and serve.memory_gb is 0.002"),
        serving(*ON_CPU, models_in(folder, "fast", "clone"), "serve.memory_gb=0.002"),
    ):
        pass
    assert [share_of_streams(100, others) for others in ([], [0.25], [1.0], [0.9, 0.9])] == [100, 75, 50, 33]
    status = server.supervisor.board.engines[1]
    with server.slowed(), server.streaming(200):
        wait_until(lambda: status.streams == 99)
    wait_until(lambda: status.streams == 100)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["serve.models={a:no_such_model}"], "serve.models gives a 'no_such_model', which must be a model"),
        (["serve.models={a:lost.yaml}"], "lost.yaml"),
        (["serve.models={a:csm_1b,A:csm_1b}"], "serve.models is"),
        (["serve.models=csm_1b"], "serve.models is"),
        (["serve.models={a:csm_1b}", "model=csm_1b"], "model is set, and serve.models chooses"),
    ],
)
def test_a_bad_list_of_models_is_refused(command, arguments, message):
    status, _, errors = command("task=serve", *arguments)
    assert (status, message in errors) == (1, True), errors


def test_a_voice_belongs_to_the_key_that_uploaded_it(server):
    def upload(key, name):
        form = {"data": {"name": name}, "files": {"audio_sample": RECORDING}}
        return server.http.post("/v1/audio/voices", headers=as_key(key), **form).status_code

    def delete(key, name):
        return server.http.delete(f"/v1/audio/voices/{name}", headers=as_key(key)).status_code

    assert (upload("web", "ada"), upload("web", "Ada"), upload("web", "shared")) == (200, 409, 409)
    assert [server.post(headers=as_key(key), voice="ada").status_code for key in KEYS] == [400, 200, 400]
    assert ["ada" in voices_of(server, key) for key in KEYS] == [False, True, False]
    assert "ada" not in server.post(headers=as_key("agent"), voice="nobody").text
    assert (delete("agent", "ada"), delete("agent", "shared"), upload("agent", "ada")) == (404, 403, 200)
    assert [voices_of(server, "web")[name].get("saved") for name in ("ada", "shared")] == [True, None]
    assert (delete("web", "ada"), server.post(headers=as_key("agent"), voice="ada").status_code) == (200, 200)
    assert delete("agent", "ada") == 200


@pytest.mark.parametrize("listed", ["", "hushkey", "a=hush,a=hushed", "a=hush,b=hush", "default=hush", "../a=hush"])
def test_a_bad_list_of_keys_is_refused_without_quoting_one(monkeypatch, listed):
    monkeypatch.setenv("STEPGRAPH_API_KEYS", listed)
    with pytest.raises(InputError, match="STEPGRAPH_API_KEYS") as caught:
        read_keys()
    assert "hush" not in str(caught.value)


def test_each_request_and_refusal_has_one_line_with_its_id_and_none_of_its_text(server, capsys):
    def named(name, key="web"):
        return as_key(key) | {"X-Request-Id": f"log {name}"}

    responses = [
        server.post(headers=named("spoken"), input="Hush."),
        server.post(headers=named("refused", "agent"), voice="hush"),
        server.post(headers=named("stranger") | {"Authorization": "Bearer hush"}),
        server.http.delete("/v1/audio/voices/hush", headers=named("deleted")),
        server.http.get("/health", headers=named("probe")),
    ]
    with server.socket(additional_headers=named("socket")) as line:
        tell(line, "start", min_frames=2, max_frames=2)
        say(line, "Hush.", id="hush")
        hear(line, "done")
    output = []
    wait_until(lambda: output.append(capsys.readouterr().out) or "".join(output).count('"log ') >= 5)
    lines = [line for line in map(json.loads, "".join(output).splitlines()) if line["id"].startswith("log ")]
    # A line is written when its handler ends, which may be after the caller's next request has come and gone.
    sent = ["log spoken", "log refused", "log stranger", "log deleted", "log probe", "log socket"]
    lines.sort(key=lambda line: sent.index(line["id"]))
    assert [(line["id"], line["key"], line["status"], line["code"] or line["finish_reason"]) for line in lines] == [
        ("log spoken", "web", 200, "max_frames"),
        ("log refused", "agent", 400, "voice_not_found"),
        ("log stranger", None, 401, "invalid_api_key"),
        ("log deleted", "web", 404, "voice_not_found"),
        ("log socket", "web", 200, "max_frames"),
    ]
    assert 0 <= lines[0]["queue_ms"] < lines[0]["first_audio_ms"] <= lines[0]["total_ms"]
    assert (lines[0]["model"], lines[0]["audio_s"], "hush" in "".join(output).lower()) == ("fast", 0.24, False)
    assert [each.headers["X-Request-Id"] for each in responses] == [
        each.request.headers["X-Request-Id"] for each in responses
    ]
    assert server.post(headers={"X-Request-Id": "x" * 999}).headers["X-Request-Id"].startswith("req_")


def test_the_schema_is_valid_and_has_every_route_and_every_field(server):
    from fastapi.openapi.models import OpenAPI

    schema = server.http.get("/openapi.json").json()
    OpenAPI.model_validate(schema)
    routes = {route.path_format for route in server.service.app.routes if getattr(route, "methods", None)}
    assert schema["paths"].keys() == routes - {"/", "/page/{name}", "/openapi.json"}
    fields = schema["paths"]["/v1/audio/speech"]["post"]["requestBody"]["content"]["application/json"]["schema"]
    assert fields["properties"].keys() >= {"input", "model", "voice", "language", "top_p", "penalty_window", "stream"}
    assert "response_format" in fields["properties"]
    assert (fields["properties"]["speed"]["maximum"], schema["security"]) == (4, [{"key": []}])
