"""The page, in Chromium, on a phone's screen and a laptop's. What it gives the browser's audio graph is recorded."""

import io
import re
import shutil
import threading

import numpy as np
import pytest
import soundfile
from playwright.sync_api import expect, sync_playwright

from tests import music
from tests.listening import fetch_trained_models
from tests.serving import CLONER, ENDS_SOON, ON_CPU, RECORDING, TALKER, assert_same_sound, serving
from tests.support import TINY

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
const wait = setTimeout;
window.setTimeout = (call, ms) => wait(call, ms === 2000 ? 300 : ms); // between two looks at the server
window.madeInClicks = [];
window.AudioContext = class extends AudioContext {
  constructor(options) {
    super(options);
    madeInClicks.push(["click", "submit"].includes(window.event?.type));
  }
};
window.microphones = [];
const listen = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
navigator.mediaDevices.getUserMedia = async (wanted) => microphones[microphones.push(await listen(wanted)) - 1];
window.piano = { name: "Fake piano" };
navigator.requestMIDIAccess = async () => ({ inputs: new Map([["1", piano]]) });
"""


KEY, SIX = "open>sesame?", ("min_frames=6", "max_frames=6")


@pytest.fixture(scope="module")
def browser():
    microphone = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
    with sync_playwright() as playwright:
        expect.set_options(timeout=30_000)
        yield playwright.chromium.launch(executable_path=BROWSER, args=microphone)


@pytest.fixture(params=[(390, 660), (1280, 720)], ids=["390", "1280"])
def page(browser, request):
    width, height = request.param
    page, faults = browser.new_page(viewport={"width": width, "height": height}), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda request: "//127.0.0.1:" in request.url or faults.append(request.url))
    page.on("console", lambda message: "Content Security" not in message.text or faults.append(message.text))
    page.add_init_script(LISTENING)
    yield page
    assert (faults, page.evaluate("document.documentElement.scrollWidth")) == ([], width)
    page.close()


@pytest.fixture(scope="module")
def talker():
    """Its speech ends by itself, after six frames."""
    own = [ENDS_SOON, "min_frames=6", "input.speaker=vivian", "serve.max_characters=60"]
    with serving(*TALKER, "batch.rows=1", *own) as running:
        yield running


@pytest.fixture(scope="module")
def cloner(tmp_path_factory):
    with serving(*CLONER, "batch.rows=1", *SIX, f"serve.voices_dir={tmp_path_factory.mktemp('voices')}") as running:
        yield running


@pytest.fixture(scope="module")
def band():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STEPGRAPH_API_KEY", KEY)
        with serving(*music.QUICK, *ON_CPU, "batch.rows=1", "input.prompt=sea shanty", "sampler.top_k=7") as running:
            running.http.get("/ready")
            patch.undo()
            yield running


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def unlock(page, key):
    page.get_by_label("API key").fill(key)
    press(page, "Use key")


def saved(page, link):
    with page.expect_download() as download:
        page.get_by_role("link", name=link).first.click()
    return download.value.suggested_filename, soundfile.read(
        io.BytesIO(download.value.path().read_bytes()), dtype="int16"
    )[0]


def test_type_listen_and_keep_every_take(page, talker):
    page.goto(talker.url)
    status, problem, takes = page.get_by_role("status"), page.locator("#problem"), page.get_by_role("listitem")
    expect(page.get_by_label("Voice")).to_have_value("vivian")
    for ignored in (page.get_by_label("Instructions"), page.get_by_text("Add a voice", exact=True)):
        expect(ignored).to_be_hidden()
    page.get_by_label("Text").fill("<b>Hello</b> there.")
    page.get_by_label("Seed").fill("5")
    press(page, "Speak")
    expect(status).to_contain_text("0.48 s of sound")
    expected = talker.post(None, input="<b>Hello</b> there.", voice="vivian", seed=5).content
    assert_same_sound(expected, np.concatenate([part["samples"] for part in page.evaluate("played")]))
    assert saved(page, "Save as WAV")[1].tobytes() == expected

    page.get_by_label("Text").fill("a" * 61)
    press(page, "Speak")
    expect(problem).to_have_text("The text has 61 characters, over the limit of 60. Shorten it.")
    expect(problem).to_be_in_viewport()
    page.get_by_label("Text").fill("Shorter.")
    expect(problem).to_be_empty()

    page.get_by_label("Seed").fill("")
    held = threading.Event()
    with talker.before_frames(lambda: talker.slots[0].sequence.queued < 3 or held.wait(30)):
        press(page, "Speak")
        expect(status).to_contain_text("Speaking")
        press(page, "Stop")
        held.set()
    expect(takes).to_contain_text([re.compile("Shorter.*Stopped early", re.S), re.compile("<b>Hello.*seed 5", re.S)])
    takes.last.get_by_role("button", name="Use its seed").click()
    expect(page.get_by_label("Seed")).to_have_value("5")
    takes.first.get_by_role("button", name="Remove").click()
    expect(takes).to_have_count(1)


def test_a_new_user_of_a_cloning_model_records_uploads_hears_and_deletes_voices(page, cloner):
    page.goto(cloner.url)
    status, problem, voice = page.get_by_role("status"), page.locator("#problem"), page.locator("#voice")
    expect(voice).to_be_disabled()
    press(page, "Speak")
    expect(problem).to_contain_text("Add one first")
    press(page, "Record")
    page.get_by_role("button", name="Stop recording (1 s)").click()
    expect(page.get_by_label("The recording", exact=True)).to_be_visible()
    page.get_by_label("Name").fill("हिन्दी")
    press(page, "Add voice")
    expect(voice).to_have_value("हिन्दी")
    expect(problem).to_be_empty()

    press(page, "Hear it")  # this server cuts all speech at six frames
    expect(problem).to_contain_text("The speech was cut short")
    expect(page.get_by_role("listitem")).to_contain_text("Cut short")
    name, samples = saved(page, "Save this part")
    assert ("incomplete" in name, len(samples), "of sound" in status.text_content()) == (True, 6 * 1920, False)

    page.get_by_text("Add a voice", exact=True).click()
    page.get_by_label("Name").fill("ada")
    for recording, outcome in ((b"junk", "^The recording "), (RECORDING, "^$")):
        page.get_by_label("Or choose a file").set_input_files(
            {"name": "a.wav", "mimeType": "audio/wav", "buffer": recording}
        )
        press(page, "Add voice")
        expect(page.locator("#voice-problem")).to_have_text(re.compile(outcome))
    expect(voice).to_have_value("ada")
    page.on("dialog", lambda dialog: dialog.accept())
    press(page, "Delete")
    expect(voice.locator("option")).to_have_text(["हिन्दी"])
    assert cloner.http.delete("/v1/audio/voices/हिन्दी").status_code == 200  # by somebody else
    expect(voice).to_be_disabled()


def test_a_server_that_stops_and_comes_back_with_another_key_costs_no_text(page, monkeypatch):
    notice, status, text = page.locator("#notice"), page.locator("#status"), page.get_by_label("Text")
    monkeypatch.setenv("STEPGRAPH_API_KEY", KEY)
    with serving(*TALKER, "batch.rows=1", *SIX) as server:
        page.goto(server.url)
        for key, words in (("wrong", "does not accept"), ("clé", "Paste it again")):
            unlock(page, key)
            expect(notice).to_contain_text(words)
        unlock(page, f" “{KEY}” ")
        text.fill("Keep me.")
    press(page, "Speak")
    expect(notice).to_contain_text("not answering")
    expect(status).to_be_hidden()
    assert "fetch" not in page.locator("main").inner_text()
    monkeypatch.setenv("STEPGRAPH_API_KEY", "another")
    with serving(*TALKER, "batch.rows=1", *SIX, f"serve.port={server.port}"):
        unlock(page, '"another"')
        expect(notice).to_be_empty()
        expect(status).to_have_text("Ready.")
        expect(page.locator("#problem")).to_be_empty()
        page.reload()
        unlock(page, "another")
        expect(text).to_be_visible()
        expect(text).to_have_value("Keep me.")


def test_play_with_prompts_sliders_keys_and_midi(page, band):
    frames, status, style = [], page.get_by_role("status"), page.locator("#style")
    page.on("websocket", lambda line: line.on("framereceived", lambda frame: frames.append(frame)))

    def takes_effect(words):
        for _ in range(600):
            if any(isinstance(frame, str) and '"changed"' in frame and words in frame for frame in frames):
                return frames.clear()
            page.wait_for_timeout(50)
        raise AssertionError(f"no change had {words}")

    page.goto(band.url)
    unlock(page, KEY)
    expect(page.get_by_label("Prompt").first).to_have_value("sea shanty")
    expect(page.get_by_label("Top-k")).to_have_value("7")
    for first_needed in (page.get_by_role("button", name="Play"), page.locator("#keys")):
        expect(first_needed).to_be_in_viewport(ratio=1)
    press(page, "Play")
    expect(style).to_have_text("Style now: “sea shanty”.")
    second = page.get_by_label("Prompt").nth(1)
    second.press_sequentially("sad")  # its letters are no notes
    expect(style).to_contain_text("Press Enter")
    second.press("Enter")
    expect(style).to_have_text("Style now: “sea shanty” + “sad”.")
    assert not any('"notes": [6' in frame for frame in frames if isinstance(frame, str))
    for key in "xad":
        page.keyboard.down(key)
    takes_effect('"notes": [72, 76]')
    for key in "ad":
        page.keyboard.up(key)
    takes_effect('"notes": []')
    expect(second).to_have_value("sad")
    page.get_by_label("Weight").nth(1).fill("0.1")
    takes_effect("style_tokens")
    page.get_by_label("Temperature").fill("0.7")
    takes_effect('"temperature": 0.7')
    press(page, "Connect MIDI")
    expect(page.locator("#midi-state")).to_contain_text("Fake piano")
    for message in ([0xB0, 64, 127], [0x90, 48, 90], [0x80, 48, 0], [0x90, 55, 90]):
        page.evaluate("data => piano.onmidimessage({ data })", message)
    takes_effect('"notes": [48, 55]')
    last = page.evaluate("played.at(-1)")
    assert (last["rate"], last["channels"], np.std(last["samples"]) > 0) == (48000, 2, True)

    thawed = threading.Event()
    with band.before_frames(lambda: thawed.wait(20)):
        expect(status).to_contain_text("No sound has come")
        thawed.set()
    expect(status).to_contain_text("Playing")
    press(page, "Stop")
    band.wait_until_idle()
    expect(page.locator("#problem")).to_be_empty()


def test_a_double_click_makes_one_take_which_keeps_its_settings_plays_alone_and_is_not_lost_unasked(page, talker):
    page.goto(talker.url)
    takes = page.get_by_role("listitem")
    page.get_by_label("Text").fill("Bonjour.")
    page.get_by_label("Language").select_option("french")
    page.get_by_label("Speed").fill("0.5")
    with talker.slowed(0.05):
        page.get_by_role("button", name="Speak").dblclick(delay=150)
        expect(page.get_by_role("status")).to_contain_text("of sound")
    expect(takes).to_contain_text([re.compile("vivian · french · speed 0.5")])
    assert page.evaluate("madeInClicks") == [True]

    page.get_by_label("Text").fill("Hello.")
    page.get_by_label("Language").select_option("")
    page.get_by_label("Speed").fill("1")
    page.get_by_label("Voice").select_option("ryan")
    press(page, "Speak")
    expect(takes).to_have_count(2)
    takes.last.get_by_role("button", name="Use its settings").click()
    for label, value in {"Text": "Bonjour.", "Language": "french", "Speed": "0.5", "Voice": "vivian"}.items():
        expect(page.get_by_label(label)).to_have_value(value)
    page.evaluate(
        "async () => { for (const a of document.querySelectorAll('#takes audio')) { a.loop = true; await a.play(); } }"
    )
    assert page.evaluate("[...document.querySelectorAll('#takes audio')].map((audio) => audio.paused)") == [True, False]

    with page.expect_event("dialog") as asked:
        page.evaluate("setTimeout(() => location.reload())")
    assert asked.value.type == "beforeunload"
    asked.value.dismiss()
    expect(takes).to_have_count(2)


def test_a_double_click_on_record_leaves_no_microphone_on(page, cloner):
    page.goto(cloner.url)
    page.get_by_role("button", name="Record", exact=True).dblclick()
    page.get_by_role("button", name="Stop recording (1 s)").dblclick()
    expect(page.get_by_label("The recording", exact=True)).to_be_visible()
    assert page.evaluate("microphones.map((each) => each.active)") == [False]


@pytest.fixture(scope="module")
def several(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    models = {
        "fast": f"model: {{checkpoint: {TINY}}}\ncache: {{capacity: 256}}",
        "band": "defaults: [override /pipeline: music]\nmax_frames: 45\n"
        f"model: {{checkpoint: {music.MODEL}, window: 5}}",
    }
    for name, text in models.items():
        (folder / f"{name}.yaml").write_text(text)
    listed = f"serve.models={{fast:{folder}/fast.yaml,band:{folder}/band.yaml,small:small_voice}}"
    fetch_trained_models()
    with serving(*ON_CPU, listed, "batch.rows=1", "graph=eager") as running:
        yield running


def test_each_model_shows_its_own_voices_and_limits_and_the_music_its_prompts_pace_and_end(page, several):
    page.goto(several.url)
    model, status = page.get_by_label("Model"), page.get_by_role("status")
    expect(page.locator("#voice")).to_contain_text("vivian")
    model.select_option("small")
    expect(page.locator("#voice option")).to_have_text(["default", "0", "1"])
    expect(page.get_by_text("It says only")).to_be_visible()
    expect(page.get_by_text("Add a voice", exact=True)).to_be_hidden()

    model.select_option("band")
    page.get_by_label("Prompt").nth(1).fill("sad")
    page.get_by_label("Weight").first.fill("0.4")
    page.reload()
    model.select_option("band")
    for label, values in {"Prompt": ["disco funk", "sad"], "Weight": ["0.4", "1"]}.items():
        for number, value in enumerate(values):
            expect(page.get_by_label(label).nth(number)).to_have_value(value)
    with several.slowed(0.08, model=1):
        press(page, "Play")
        expect(status).to_contain_text("times real time, so it has gaps")
    expect(status).to_contain_text("limit on length")
    assert page.evaluate("madeInClicks") == [True]
