"""Pipecat and LiveKit Agents, run as the examples run them, against a real server."""

import asyncio
import subprocess
import sys
from contextlib import asynccontextmanager
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import soxr
from livekit.agents import APIConnectOptions, APIError, APIStatusError
from pipecat.frames import frames
from pipecat.metrics.metrics import TTFBMetricsData, TTSUsageMetricsData
from pipecat.services.tts_service import TextAggregationMode
from pipecat.tests.utils import SleepFrame, run_test

from benchmarks.agents import measure
from examples import livekit_agent, pipecat_agent
from stepgraph import InputError, SpeechRequest
from stepgraph.integrations.connection import Endpoint
from stepgraph.integrations.livekit import TTS
from stepgraph.integrations.pipecat import StepgraphTTSService, StepgraphTTSSettings
from tests.listening import RATE, fetch_trained_models, word_error_rate
from tests.serving import ENDS_SOON, FRAME_BYTES, ON_CPU, TALKER, assert_same_sound, serving
from tests.support import ROOT, doc_blocks

pytestmark = pytest.mark.usefixtures("early_ends")

EXAMPLES = {"pipecat": pipecat_agent, "livekit": livekit_agent}
LONG = "The first ferry left a long silver line. " * 4
each_framework = pytest.mark.parametrize("framework", EXAMPLES)


@pytest.fixture(scope="module")
def server():
    """A piece ends by itself, after its `min_frames` or else two."""
    with serving(*TALKER, "batch.rows=2", "serve.max_characters=200", ENDS_SOON) as running:
        yield running


@pytest.fixture(scope="module")
def small_voice():
    fetch_trained_models()
    with serving("model=small_voice", "batch.rows=1", *ON_CPU) as running:
        yield running


def run(work):
    return asyncio.run(asyncio.wait_for(work, 120))


@asynccontextmanager
async def call_on(framework, url, rate=24000, **extra):
    """A call, with the `errors` and the `metrics` that the framework has of its speech."""
    seen = SimpleNamespace(errors=[], metrics=[])
    if framework == "livekit":
        speech = TTS(base_url=url, sample_rate=rate, extra=extra)
        speech.on("error", lambda event: seen.errors.append(str(event.error)))
        speech.on("metrics_collected", seen.metrics.append)
        calling = livekit_agent.call_with(speech)
    else:
        speech = StepgraphTTSService(base_url=url, settings=StepgraphTTSSettings(extra=extra))
        speech.add_event_handler("on_error", lambda _, frame: seen.errors.append(frame.error))
        calling = pipecat_agent.call_with(speech, rate)
    async with calling as call:
        if framework == "pipecat":
            call.worker.add_reached_downstream_filter((frames.MetricsFrame,))
            call.worker.add_event_handler("on_frame_reached_downstream", lambda _, each: seen.metrics.extend(each.data))
        call.errors, call.metrics = seen.errors, seen.metrics
        yield call


@pytest.mark.parametrize(("framework", "rate"), [("pipecat", 16000), ("livekit", 44100)])
def test_whisper_hears_the_words_and_the_framework_has_their_text_and_its_metrics(small_voice, framework, rate):
    text = "The baker sold seven candles. The queen opened the wooden door."

    async def talk():
        async with call_on(framework, small_voice.url, rate, seed=1, voice="0") as call:
            return call, await call.answer(text)

    call, kept = run(talk())
    audio = soxr.resample(np.frombuffer(call.caller.sound, "<i2").astype(np.float32) / 32768, rate, RATE)
    assert (kept, call.errors, word_error_rate([text], [audio]) < 0.2) == (text, [], True)
    if framework == "livekit":
        (metrics,) = call.metrics
        assert (metrics.characters_count, metrics.ttfb > 0, metrics.connection_reused) == (len(text), True, True)
        assert metrics.audio_duration == pytest.approx(len(audio) / RATE, abs=0.02)
    else:
        assert [each.value for each in call.metrics if isinstance(each, TTSUsageMetricsData)] == [len(text)]
        assert any(each.value > 0 for each in call.metrics if isinstance(each, TTFBMetricsData))


@each_framework
def test_sound_follows_the_first_word_and_an_interruption_frees_the_row(server, framework, monkeypatch):
    monkeypatch.setattr(EXAMPLES[framework], "WORDS_A_SECOND", 1)

    async def talk():
        async with call_on(framework, server.url, min_frames=200) as call:
            answering = asyncio.create_task(call.answer(LONG))
            await call.caller.hears.wait()
            await call.interrupt()
            await answering
            monkeypatch.setattr(EXAMPLES[framework], "WORDS_A_SECOND", 1000)
            assert call.caller.first_sound - call.first_word < 2  # the third word has not been written

            answering = asyncio.create_task(call.answer(LONG))
            await asyncio.sleep(0)
            await call.caller.hears.wait()
            await asyncio.sleep(0.6)
            (slot,) = server.slots
            queued = slot.sequence.queued
            await call.interrupt()
            kept = await answering
            await asyncio.to_thread(server.wait_until_idle)
            assert (slot.sequence.queued <= queued + 4, call.errors) == (True, [])
            assert (LONG.startswith(kept), 0 < len(kept) < 40) == (True, True), kept

    with server.slowed(0.04):
        run(talk())


@each_framework
def test_a_refused_answer_and_a_restart_of_the_server_cost_no_later_answer(framework, monkeypatch):
    monkeypatch.setattr(EXAMPLES[framework], "WORDS_A_SECOND", 1000)
    own = [*TALKER, "batch.rows=1", "serve.max_characters=60", ENDS_SOON]

    async def talk():
        first = serving(*own)
        before = await asyncio.to_thread(first.__enter__)
        async with call_on(framework, before.url, seed=1) as call:
            await call.answer(LONG)
            assert ["limit of 60" in error for error in call.errors] == [True]
            await asyncio.to_thread(first.__exit__, None, None, None)
            second = serving(*own, f"serve.port={before.port}")
            after = await asyncio.to_thread(second.__enter__)
            try:
                call.caller.sound = b""
                assert await call.answer("Hello there.") == "Hello there."
                request = SpeechRequest("Hello there.", stream_text=True, seed=1)
                assert_same_sound(call.caller.sound[: 2 * FRAME_BYTES], after.pipeline.generate(request).audio)
            finally:
                await asyncio.to_thread(second.__exit__, None, None, None)

    run(talk())


@each_framework
def test_the_example_runs(server, framework, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run(EXAMPLES[framework].main(server.url))
    assert "Then: The number is four two." in capsys.readouterr().out
    assert soundfile.info(f"{framework}.wav").duration >= 4 * 0.08


@pytest.mark.parametrize("mode", TextAggregationMode)
def test_pipecat_speaks_inside_and_outside_a_response_and_changes_its_voice(server, mode):
    sent = [
        frames.LLMFullResponseStartFrame(),
        frames.LLMTextFrame("One. T"),
        frames.TTSSpeakFrame("Aside."),
        frames.LLMTextFrame("wo."),
        frames.LLMFullResponseEndFrame(),
        frames.TTSUpdateSettingsFrame(delta=StepgraphTTSSettings(voice="vivian", seed=4, language="en-GB")),
        frames.TTSSpeakFrame("今天很好。"),
        SleepFrame(0.1),
    ]
    down, up = run(
        run_test(
            StepgraphTTSService(base_url=server.url, text_aggregation_mode=mode), frames_to_send=sent, start_timeout=30
        )
    )
    words = [frame.text for frame in down if isinstance(frame, frames.TTSTextFrame)]
    assert (words, [frame for frame in up if isinstance(frame, frames.ErrorFrame)]) == (
        ["One.", "Two.", "Aside.", "今", "天", "很", "好。"],
        [],
    )
    sounds = [frame for frame in down if isinstance(frame, frames.TTSAudioRawFrame)]
    last = b"".join(frame.audio for frame in sounds if frame.context_id == sounds[-1].context_id)
    text = "今天很好。" + " " * (mode == TextAggregationMode.SENTENCE)
    request = SpeechRequest(text, speaker="vivian", seed=4, language="english", stream_text=True)
    assert_same_sound(last, server.pipeline.generate(request).audio)


def test_livekit_synthesizes_whole_texts_changes_its_voice_and_names_what_is_wrong(server):
    once = APIConnectOptions(max_retry=0)

    async def talk():
        async with TTS(base_url=server.url, seed=4) as speech:
            assert not any((await speech.synthesize("…").collect()).data)
            speech.update_options(voice="vivian")
            sound = bytes((await speech.synthesize("Hello there.").collect()).data)
            speech.update_options(voice="nobody")
            with pytest.raises(APIStatusError, match="does not have"):
                await speech.synthesize("Hello.").collect()
        async with TTS(base_url=f"{server.url}/elsewhere") as speech:
            with pytest.raises(APIError, match="Check api_key"):
                await speech.synthesize("Hello.", conn_options=once).collect()
        return sound

    request = SpeechRequest("Hello there.", speaker="vivian", seed=4, stream_text=True)
    assert_same_sound(run(talk())[: 2 * FRAME_BYTES], server.pipeline.generate(request).audio)


def test_the_benchmark_shows_a_sentences_wait_over_http(server):
    medians = run(measure(f"{server.url}/v1", ["socket", "pipecat-http"], turns=1))
    assert 100 < medians["socket"][0] < 1000 < medians["pipecat-http"][0]


def test_any_form_of_the_servers_address_will_do():
    for url in ("https://tts.example/a", "https://tts.example/a/v1/", "wss://tts.example/a/v1/audio/speech/stream"):
        assert Endpoint(url, None).url == "wss://tts.example/a/v1/audio/speech/stream"
    with pytest.raises(InputError, match="Give an address"):
        Endpoint("localhost:8000", None)


def test_an_agent_loads_no_torch_and_the_docs_build_its_speech():
    blocks = [block for block in doc_blocks("guides/voice-agent.md", "python") if "stepgraph.integrations" in block]
    script = "\n".join([*blocks, "import sys; sys.exit('torch' in sys.modules)"])
    assert (len(blocks), subprocess.run([sys.executable, "-c", script], cwd=ROOT).returncode) == (2, 0)


@pytest.mark.parametrize("mode", [TextAggregationMode.TOKEN, TextAggregationMode.SENTENCE])
def test_pipecat_s_context_keeps_the_spaces_of_mixed_scripts(server, mode, monkeypatch):
    monkeypatch.setattr(pipecat_agent, "WORDS_A_SECOND", 1000)
    lines = ["The word 谢谢 means thank you.", "你可以用Apple Pay付款。", "好。走吧。Then go 吧 now."]

    async def talk():
        settings = StepgraphTTSSettings(extra={"min_frames": 4})
        speech = StepgraphTTSService(base_url=server.url, settings=settings, text_aggregation_mode=mode)
        async with pipecat_agent.call_with(speech) as call:
            return [await call.answer(line) for line in lines]

    assert run(talk()) == lines
