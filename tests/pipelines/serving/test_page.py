"""The page, in Chromium. What it gives the browser's audio graph is recorded."""

import io
import shutil

import numpy as np
import pytest
import soundfile
from playwright.sync_api import expect, sync_playwright

from tests import music
from tests.serving import ON_CPU, TALKER, assert_same_sound, serving

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(BROWSER is None, reason="needs Chromium or Chrome on the PATH")
LISTENING = """
window.played = [];
const start = AudioBufferSourceNode.prototype.start;
AudioBufferSourceNode.prototype.start = function (when) {
  const { sampleRate: rate, numberOfChannels: channels } = this.buffer;
  played.push({ rate, channels, samples: [...this.buffer.getChannelData(0)] });
  start.call(this, when);
};
window.piano = { name: "Fake piano" };
navigator.requestMIDIAccess = async () => ({ inputs: new Map([["1", piano]]) });
"""


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        page, faults = playwright.chromium.launch(executable_path=BROWSER).new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: "//127.0.0.1:" in request.url or faults.append(request.url))
        page.on("console", lambda message: "Content Security" not in message.text or faults.append(message.text))
        page.add_init_script(LISTENING)
        expect.set_options(timeout=30_000)
        yield page
    assert faults == []


def unlock(page, server, key):
    page.goto(server.url)
    page.get_by_label("API key").fill(key)
    page.get_by_role("button", name="Use key").click()


def test_type_and_listen(page, monkeypatch):
    monkeypatch.setenv("STEPGRAPH_API_KEY", "open>sesame?")
    with serving(*TALKER, "batch.rows=1", "min_frames=6", "max_frames=6", "serve.max_characters=60") as server:
        unlock(page, server, "wrong")
        expect(page.get_by_role("alert")).to_contain_text("missing or wrong")
        unlock(page, server, "open>sesame?")
        page.get_by_label("Text").fill("<b>Hello</b> there.")
        page.get_by_label("Voice").select_option("vivian")
        page.get_by_label("Seed").fill("5")
        page.get_by_role("button", name="Speak").click()
        expect(page.get_by_role("status")).to_contain_text("0.48 s of sound")
        expected = server.post(
            6, {"Authorization": "Bearer open>sesame?"}, input="<b>Hello</b> there.", voice="vivian", seed=5
        )
        assert_same_sound(expected.content, np.concatenate([part["samples"] for part in page.evaluate("played")]))
        with page.expect_download() as saved:
            page.get_by_role("link", name="Save as WAV").click()
        assert (
            soundfile.read(io.BytesIO(saved.value.path().read_bytes()), dtype="int16")[0].tobytes() == expected.content
        )
        page.get_by_label("Text").fill("a" * 61)
        page.get_by_role("button", name="Speak").click()
        expect(page.get_by_role("alert")).to_contain_text("over the limit of 60")


def test_play_with_prompts_sliders_keys_and_midi(page, monkeypatch):
    monkeypatch.setenv("STEPGRAPH_API_KEY", "open>sesame?")
    frames = []
    page.on("websocket", lambda line: line.on("framereceived", lambda frame: frames.append(frame)))

    def takes_effect(words):
        for _ in range(600):
            if any(isinstance(frame, str) and '"changed"' in frame and words in frame for frame in frames):
                return frames.clear()
            page.wait_for_timeout(50)
        raise AssertionError(f"no change had {words}")

    with serving(*music.QUICK, *ON_CPU, "batch.rows=1") as server:
        unlock(page, server, "open>sesame?")
        page.get_by_role("button", name="Play").click()
        takes_effect('"frame": 0')
        page.get_by_label("Prompt").nth(1).fill("slow piano")  # its letters are no notes
        page.get_by_label("Weight").nth(1).fill("0.5")
        takes_effect("style_tokens")
        page.get_by_label("Temperature").fill("0.7")
        takes_effect('"temperature": 0.7')
        for key in "xad":
            page.keyboard.down(key)
        takes_effect('"notes": [72, 76]')
        for key in "ad":
            page.keyboard.up(key)
        takes_effect('"notes": []')
        page.get_by_role("button", name="Connect MIDI").click()
        expect(page.locator("#midi-state")).to_contain_text("Fake piano")
        for message in ([0xB0, 64, 127], [0x90, 48, 90], [0x80, 48, 0], [0x90, 55, 90]):
            page.evaluate("data => piano.onmidimessage({ data })", message)
        takes_effect('"notes": [48, 55]')
        last = page.evaluate("played.at(-1)")
        assert (last["rate"], last["channels"], np.std(last["samples"]) > 0) == (48000, 2, True)
        page.get_by_role("button", name="Stop").click()
        server.wait_until_idle()
        expect(page.get_by_role("alert")).to_be_empty()
