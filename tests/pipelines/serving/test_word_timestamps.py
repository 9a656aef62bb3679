"""The times of the words in a whole response, and the voices that a caller's text can name."""

import base64
import shutil

import pytest

from tests.books import SMALL_VOICE
from tests.listening import WHISPER, fetch_trained_models
from tests.serving import CLONER, ENDS_SOON, ON_CPU, serving
from tests.support import DATA

ROUTE = "/v1/audio/speech"
TIMED = {"stream": False, "word_timestamps": True, "response_format": "pcm", "seed": 1}


def test_a_whole_response_has_each_word_in_the_callers_spelling_at_its_time():
    fetch_trained_models()
    text = '<break time="2s"/><sub alias="The captain">Siobhán</sub> painted a yellow boat.'
    with serving(*SMALL_VOICE, *ON_CPU, "batch.rows=1", "serve.max_queue=0", f"serve.asr={WHISPER}") as server:
        answer = server.http.post(ROUTE, json=TIMED | {"input": text, "speed": 2, "language": "en"}).json()
        streamed = server.http.post(ROUTE, json=TIMED | {"input": text, "stream": True})
    words = answer["words"]
    assert [each["word"] for each in words] == ["Siobhán", "painted", "a", "yellow", "boat."]
    assert len(base64.b64decode(answer["audio"])) / 2 / 24000 == pytest.approx(answer["duration"], abs=0.01)
    assert 1 <= words[0]["start"] < 1.15 < words[1]["start"]
    assert answer["duration"] - 0.3 < words[-1]["end"] <= answer["duration"]
    assert (streamed.status_code, "Send stream: false" in streamed.text) == (400, True)


def test_a_text_names_only_the_saved_voices_that_its_key_can_see(tmp_path, monkeypatch):
    monkeypatch.setenv("STEPGRAPH_API_KEYS", "ann:first-secret,bo:second-secret")
    for name in ("shared.safetensors", "ann/hers.safetensors"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(DATA / "voice-format-1.safetensors", tmp_path / name)
    body = {"input": '<voice name="hers">Hi.</voice>', "voice": "shared", "stream": False, "stream_text": False}
    with serving(*CLONER, ENDS_SOON, f"serve.voices_dir={tmp_path}", "graph=eager") as server:
        owner, other = (
            server.http.post(ROUTE, json=body, headers={"Authorization": f"Bearer {key}-secret"})
            for key in ("first", "second")
        )
    assert (owner.status_code, other.status_code) == (200, 400)
    assert other.json()["error"]["message"].endswith("default, shared.")


def test_a_text_names_saved_voices_and_aliases_but_no_file_and_times_need_a_whisper(tmp_path):
    shutil.copy(DATA / "voice-format-1.safetensors", tmp_path / "ada.safetensors")
    with serving(
        *CLONER, ENDS_SOON, f"serve.voices_dir={tmp_path}", "serve.aliases={alloy:ada}", "graph=eager"
    ) as server:

        def said(name, **fields):
            body = {
                "input": f'<voice name="{name}"><emphasis>Hi.</emphasis></voice>',
                "voice": "ada",
                "stream_text": False,
            }
            return server.http.post(ROUTE, json=TIMED | {"word_timestamps": False} | body | fields)

        assert said("Alloy").raise_for_status().content == said("ada").content
        assert "<emphasis>" in said("ada").headers["X-Stepgraph-Warning"]
        for refused, message in [
            (said(tmp_path / "ada.safetensors"), "no such voice"),
            (said("x", cast={"x": str(tmp_path / "ada.safetensors")}), "cast is set"),
            (said("ada", word_timestamps=True), "serve.asr"),
        ]:
            assert (refused.status_code, message in refused.text) == (400, True)
