"""Voices that callers bring, on a Base checkpoint."""

import base64
import io
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
import soundfile

from stepgraph import CheckpointError, Qwen3TTS, SpeechRequest, Voice
from stepgraph.components.graph.runner import Runner
from stepgraph.pipelines.serving.uploads import Uploads
from tests.serving import CLONER, RECORDING, assert_same_sound, hear, say, serving, tell
from tests.support import DATA, encoded

WORDS = "The harbour was quiet."
SAMPLES, RATE = soundfile.read(io.BytesIO(RECORDING), dtype="float32")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("server") / "voices"


@pytest.fixture(scope="module")
def server(folder, device):
    own = [f"device={device}", "batch.rows=4", "serve.max_voices=4", "serve.max_upload_mb=1"]
    with serving(*CLONER, f"serve.voices_dir={folder}", "serve.aliases={alloy:ada}", *own) as running:
        yield running


@pytest.fixture(autouse=True)
def no_voices(folder):
    shutil.rmtree(folder, ignore_errors=True)


def solo(server, voice, seed=1):
    return server.pipeline.generate(
        SpeechRequest("Hello there.", voice=voice, seed=seed, min_frames=3, max_frames=3)
    ).audio


def test_a_voice_is_uploaded_listed_heard_under_an_alias_and_deleted(server, folder):
    assert "Upload a voice" in server.post(voice="alloy").json()["error"]["message"]
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused") as client:
        made = client.audio.voices.create(
            name="Ada", audio_sample=RECORDING, consent="c", extra_body={"ref_text": WORDS}
        )
        assert (made.id, made.object) == ("Ada", "audio.voice")
        assert [voice["id"] for voice in server.http.get("/v1/audio/voices").json()["voices"]] == ["Ada", "alloy"]
        expected = solo(server, server.pipeline.prepare_voice(DATA / "ref_short.wav", WORDS))
        for name in ("ada", "alloy"):
            assert_same_sound(server.post(voice=name, seed=1).content, expected)
        assert client.audio.voices.delete(made.id).deleted
    assert (server.post(voice="ada").status_code, server.http.delete("/v1/audio/voices/ada").status_code) == (400, 404)
    assert list(folder.iterdir()) == []


def test_the_first_upload_waits_for_no_encoder_to_load(folder):
    with serving(*CLONER, f"serve.voices_dir={folder}") as fresh:
        encoders = fresh.pipeline.client.core._setup.encoders
        loaded = dict(encoders.loaded)
        assert fresh.upload("ada", ref_text=WORDS).status_code == 200
        assert (len(loaded), encoders.loaded) == (2, loaded)


def test_a_model_whose_encoders_fail_still_serves_its_saved_voices(folder, monkeypatch, caplog):
    def fail(*_):
        raise CheckpointError("The encoder's tensors are missing.")

    monkeypatch.setattr(Qwen3TTS, "embed_speaker", fail)
    folder.mkdir()
    shutil.copy(DATA / "voice-format-1.safetensors", folder / "ada.safetensors")
    with serving(*CLONER, f"serve.voices_dir={folder}") as fresh:
        assert fresh.post(voice="ada").status_code == 200
    assert "uploads may fail too. The encoder's tensors are missing." in caplog.text


def test_voices_survive_a_restart_and_eight_clones_at_once_capture_nothing_and_never_mix(
    server, folder, monkeypatch, device
):
    server.upload("ada", ref_text=WORDS)
    server.upload("Zoë 2", encoded(SAMPLES[::-1].copy(), RATE))
    calls = [(name, seed) for seed in range(4) for name in ("ada", "Zoë 2")]
    own = [
        f"serve.voices_dir={folder}",
        f"device={device}",
        f"input.ref_audio={DATA}/ref_short.wav",
        f"input.ref_text={WORDS}",
    ]
    with serving(*CLONER, *own, "batch.rows=4") as restarted, ThreadPoolExecutor(8) as pool:
        monkeypatch.setattr(Runner, "__init__", None)
        heard = list(pool.map(lambda call: restarted.post(voice=call[0], seed=call[1]), calls))
        by_default = restarted.post(voice="onyx", seed=0)
        encoders = restarted.pipeline.client.core._setup.encoders
        assert (len(encoders.loaded), encoders.device.type) == (2, "cpu")
    for (name, seed), response in zip([*calls, calls[0]], [*heard, by_default], strict=True):
        assert_same_sound(response.content, solo(server, folder / f"{name}.safetensors", seed))


def test_a_stereo_flac_gives_the_voice_of_a_mono_wav(server, folder):
    server.upload("mono", encoded(SAMPLES, RATE))
    server.upload("stereo", encoded(np.stack([SAMPLES] * 2, 1), RATE, "FLAC"))
    mono, stereo = (Voice.load(folder / f"{name}.safetensors") for name in ("mono", "stereo"))
    np.testing.assert_allclose(mono.embedding, stereo.embedding, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "recording", "status", "words"),
    [
        *((name, RECORDING, 400, "letters and digits") for name in ("../up", "a/b", ".", "NUL", "default", "a" * 61)),
        ("alloy", RECORDING, 409, "taken"),
        ("x", b"no sound at all", 400, "audio_sample is corrupt"),
        ("x", encoded(np.zeros(9000)), 400, "audio_sample is silent"),
        ("x", encoded(np.sin(np.arange(61 * 8000)), 8000), 400, "limit of 60 s"),
        ("\u0947x", RECORDING, 400, "letters and digits"),
        ("x", bytes(2**20), 413, "1048576 bytes"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_bad_upload_is_refused_and_leaves_no_file(server, folder, name, recording, status, words):
    response = server.upload(name, recording)
    assert (response.status_code, words in response.json()["error"]["message"]) == (status, True)
    assert list(folder.parent.rglob("*.*")) == []


def test_an_upload_can_name_no_path_replace_no_voice_and_fill_no_disk(server):
    path, form = (
        {"name": "x", "audio_sample": str(DATA / "ref_short.wav")},
        {"content-type": "multipart/form-data; boundary=b"},
    )
    for request in ({"json": path}, {"data": path, "files": {"other": b"1"}}, {"content": b"junk", "headers": form}):
        assert server.http.post("/v1/audio/voices", **request).status_code == 400
    assert [server.upload(name).status_code for name in ("a", "A", "b", "c", "d", "e")] == [
        200,
        409,
        200,
        200,
        200,
        409,
    ]


def test_names_with_vowel_signs_are_taken_and_a_taken_one_is_not_sent_again(server):
    names, before = ["हिन्दी", "น้ำผึ้ง", "தமிழ்"], server.metric("errors_total", code="voice_exists")
    assert [server.upload(name).json().get("id") for name in names] == names
    assert [server.post(1, voice=name).status_code for name in names] == [200] * 3
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused") as client, pytest.raises(openai.ConflictError):
        client.audio.voices.create(name=names[0], audio_sample=RECORDING, consent="c")
    assert server.metric("errors_total", code="voice_exists") == before + 1


def test_a_transcript_that_can_never_fit_and_an_hours_recording_are_refused_for_what_they_are(server, folder):
    assert server.upload("x", ref_text="龘 " * 300).json()["error"]["code"] == "voice_too_long"
    hour = encoded(np.zeros(3600 * 4000, np.float32), 4000, "FLAC")
    message = server.upload("x", hour).json()["error"]["message"]
    assert re.findall(r"[\d.]+(?= s)", message) in (["60"], ["3600.0", "60"]), message
    assert not folder.exists()


def uri_of(recording):
    return "data:audio/wav;base64," + base64.b64encode(recording).decode()


def test_a_recording_inside_a_request_is_cloned_once_and_not_saved(server, folder, monkeypatch):
    long = encoded(np.tile(SAMPLES, 1 + 150_000 // len(SAMPLES)), RATE)  # over serve.max_body_kb
    assert server.post(1, ref_audio=uri_of(long)).status_code == 200
    clone = {"ref_audio": uri_of(RECORDING), "ref_text": WORDS, "task_type": "Base", "seed": 1}
    for embeds in (True, False):
        voice = server.pipeline.prepare_voice(DATA / "ref_short.wav", None if embeds else WORDS, xvector_only=embeds)
        assert_same_sound(server.post(**clone, voice="Vivian", x_vector_only_mode=embeds).content, solo(server, voice))
    monkeypatch.setattr(Uploads, "_voice_of", None)
    with server.socket() as line:
        tell(line, "start", **clone, min_frames=3, max_frames=3)
        say(line, "Hello ", "there.")
        assert_same_sound(hear(line, "done", "error")[0], solo(server, voice))
    assert (folder.exists(), server.admission.uploads) == (False, 0)


@pytest.mark.parametrize(
    ("fields", "status", "words"),
    [
        ({"ref_audio": str(DATA / "ref_short.wav")}, 400, "no path or URL"),
        ({"ref_audio": (DATA / "ref_short.wav").as_uri()}, 400, "no path or URL"),
        ({"ref_audio": "data:audio/wav;base64,é"}, 400, "not valid base64"),
        ({"ref_audio": uri_of(b"no sound at all")}, 400, "ref_audio is corrupt"),
        ({"ref_audio": uri_of(RECORDING), "ref_text": 5}, 400, "ref_text is 5"),
        ({"ref_audio": uri_of(RECORDING), "voice": "bo"}, 400, "Give one of them"),
        ({"ref_audio": uri_of(RECORDING), "padding": "a" * 300_000}, 413, "262144 bytes"),
        ({"ref_audio": uri_of(bytes(2**21))}, 413, "shorter recording"),
        ({"speaker_embedding": [0.5]}, 400, "takes none"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_recording_inside_a_request_is_refused(server, folder, fields, status, words):
    folder.mkdir()
    (folder / "bo.safetensors").touch()
    response = server.post(**fields)
    assert (response.status_code, words in response.json()["error"]["message"]) == (status, True), response.text


def test_a_damaged_voice_is_refused_without_the_servers_path(server, folder):
    folder.mkdir()
    (folder / "bad.safetensors").write_bytes(b"junk")
    response = server.post(voice="bad")
    assert (response.json()["error"]["code"], str(folder) in response.text) == ("voice_damaged", False)
