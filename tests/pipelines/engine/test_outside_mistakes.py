"""What the engine works out for a model from outside, and what it tells that model's author."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies as st

import stepgraph
from stepgraph import Delayed, Greedy, InputError, Pipeline, SoundRequest, SpeechRequest, StaticCache, TopK
from stepgraph.components.loading.weights import RandomWeights
from stepgraph.pipelines.engine.demand import ServerBudget
from stepgraph.testing import check_model
from tests.own_parts import CODES, Babbler, Duet, Smear, SmearDecoder, babbled, babbler, exactly
from tests.support import ENGINES

STACK = stepgraph.DecoderConfig("net", 2, 16, 2, 1, 8, 24, 1e-6, (1.0, 0.3, 0.1, 0.01), (None, None))
DELAYS = (0, 1, 3)
BLANK, END = CODES, CODES + 1


class Choir(stepgraph.AudioModel):
    """Three codebooks that lag one another, and that can each end. It does not say how large its cache is."""

    request_type, codec_type, codebooks = SoundRequest, Smear, 3
    pattern = Delayed(DELAYS, blank=BLANK)
    source = RandomWeights(STACK.shapes() | {f"{name}{n}.weight": (CODES + 2, 16) for name in "eh" for n in range(3)})
    codec = stepgraph.CodecSpec(3, CODES, stepgraph.Checkpoint("codec.checkpoint", "none"), random=False)

    def __init__(self):
        self.sampling = {"main": stepgraph.SamplingValues()}

    def load(self, reader):
        class Network(stepgraph.Network):
            def embed(self, ops, ids, batch):
                return embedding(ids, ops)

        embedding = stepgraph.SummedEmbedding.read(reader, [f"e{n}.weight" for n in range(3)])
        heads = [stepgraph.Head(reader.linear(f"h{n}"), allowed=CODES, eos=(END,)) for n in range(3)]
        return Network(backbone=STACK.load(reader, [embedding, heads]), heads=heads)

    def plan(self, request, setup):
        prompt = stepgraph.Prompt([np.full((2, 3), BLANK)])
        sequence = stepgraph.Sequence(prompt, setup.sampling_for(request), request.seed, request.min_frames or 0)
        sequence.pattern = Delayed(DELAYS)
        sequence.stop_at(request.max_frames, "max_frames", None)
        return stepgraph.Plan(lambda: iter([sequence]))


class Counts(Greedy):
    """Each codebook draws the number of its frame, and the second ends at frame 6."""

    def adjust_draw(self, logits, draw):
        frame = draw.frame - DELAYS[draw.codebook]
        wanted = torch.where((frame == 6) & (draw.codebook == 1), END, frame % CODES)
        return logits + 1e4 * (torch.arange(CODES + 2, device=logits.device) == wanted[:, None])


def small(model, **parts):
    return Pipeline(model, **{"device": "cpu", "dtype": "float32", "cache": StaticCache(capacity=48)} | parts)


@pytest.mark.parametrize(("device", "kernels"), ENGINES)
def test_lagging_codebooks_finish_every_frame_before_an_end(device, kernels):
    with small(Choir(), device=device, kernels=kernels, sampler=Counts(), rows=2) as pipeline:
        made = pipeline.generate([SoundRequest(max_frames=frames) for frames in (20, 4, 7, 20)])
    expected = [(6, "end"), (4, "max_frames"), (6, "end"), (6, "end")]
    assert [(len(each.codes), each.finish_reason) for each in made] == expected
    assert all(each.codes.tolist() == [[frame] * 3 for frame in range(len(each.codes))] for each in made)


def test_codebooks_read_the_blank_before_their_start_and_the_end_id_after_the_end():
    class Notes(stepgraph.modeling.Hooks):
        def after_step(self, sequence, outputs):
            steps.append(outputs.tolist())

    class Watched(Choir):
        def plan(self, request, setup):
            (sequence,) = super().plan(request, setup).start()
            return stepgraph.Plan(lambda: iter([replace(sequence, hooks=Notes())]))

    steps = []
    with small(Watched(), sampler=Counts()) as pipeline:
        pipeline.generate(SoundRequest(max_frames=20))
    assert steps[:2] + steps[6:] == [[0, BLANK, BLANK], [1, 0, BLANK], [6, 5, 3], [END, END, 4], [END, END, 5]]


def test_an_end_id_with_delays_that_the_model_does_not_declare_is_refused():
    model = Choir()
    model.pattern = stepgraph.Parallel()
    with small(model) as pipeline, pytest.raises(InputError, match=r"Give the model pattern = Delayed"):
        pipeline.generate(SoundRequest(max_frames=3))


def test_heads_side_by_side_each_have_their_own_repetition_penalty():
    class PrefersLowCodes(Greedy):
        def adjust(self, logits):
            return (100.0 - torch.arange(CODES)).expand_as(logits)

    with small(Duet(), sampler=PrefersLowCodes(repetition_penalty=2.0)) as pipeline:
        assert pipeline.generate(SoundRequest(max_frames=3)).codes.tolist() == [[0, 0], [1, 1], [2, 2]]


@pytest.mark.parametrize(("model", "sizes"), [(Choir, (2, 1, 8)), (Duet, (2, 2, 8))])
def test_the_size_of_its_cache_is_worked_out_so_that_it_can_be_served(model, sizes):
    with small(model()) as pipeline:
        pipeline.plan_memory(ServerBudget(1.0, 2))
        assert (pipeline.model.cache_sizes, pipeline.info.rows) == (sizes, 2)


def test_a_load_that_needs_its_values_still_runs_and_is_told_what_a_server_needs():
    class Peeks(Choir):
        def load(self, reader):
            assert reader.read("h0.weight").abs().max().item() > 0
            return super().load(reader)

    with small(Peeks()) as pipeline:
        with pytest.raises(InputError, match="Set its cache_sizes"):
            pipeline.plan_memory(ServerBudget(1.0, 2))
        assert len(pipeline.generate(SoundRequest(min_frames=2, max_frames=2)).codes) == 2


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"codec": None}, "has no `codec`. Set it to a CodecSpec"),
        ({"sampling": {}}, 'sampling has no "main"'),
        ({"codebooks": 4}, "has 4 codebooks, and its network draws 3"),
        ({"load": lambda reader: reader.read("h9.weight")}, "reads the tensor h9.weight, which it has not listed"),
        ({"load": lambda reader: None}, "gave a NoneType"),
    ],
)
def test_a_mistake_gets_its_message_before_any_weight_is_read(members, message, monkeypatch):
    model = Choir()
    vars(model).update(members)
    monkeypatch.setattr(Choir.source, "fill", lambda *_: pytest.fail("A weight was read."))
    with pytest.raises(InputError, match=message):
        small(model).load()


def test_check_model_tries_an_ending_and_finds_one_that_loses_frames(monkeypatch):
    options = {"requests": [SoundRequest()], "frames": 2, "rows": 2, "capacity": 32}
    assert "graph=whole_step batch.rows=2 with an ending at step 5" in check_model(Choir(), **options)
    monkeypatch.setattr("stepgraph.pipelines.engine.delays.DelayedEdges.go_on", lambda edges: None)
    model = Choir()
    model.cache_sizes = (2, 2, 8)
    with pytest.raises(AssertionError, match=r"(?s)the backbone has \(2, 1, 8\).*has 2 frames.*should end after 5"):
        check_model(model, **options)


class At50Hz(Smear):
    sample_rate = 300


def test_a_pause_is_no_loop_until_it_has_lasted_four_seconds():
    class Silent(Greedy):
        def adjust(self, logits):
            return logits + 1e4 * (torch.arange(logits.shape[1]) == 0)

    model = Babbler()
    model.code_ranges = model.code_ranges[:1]
    with babbler(model, codec=At50Hz(chunk_frames=32), sampler=Silent(), cache=StaticCache(capacity=256)) as talker:
        speech = talker.generate(SpeechRequest("Hello.", max_frames=240))
    assert (len(speech.codes), speech.finish_reason) == (200, "loop")


def test_a_cache_with_no_capacity_given_holds_a_full_piece():
    def capacity(cache):
        return babbler(codec=At50Hz(), cache=cache).setup.cache.capacity

    full_piece = 400 + 40 * 50 * 3  # its text, and forty seconds of three tokens a frame
    assert full_piece <= capacity(None) == capacity(stepgraph.FlashCache()) < full_piece + 1024
    assert capacity(StaticCache(capacity=2048)) == 2048


class Listens(Smear):
    def encode(self, samples):
        return np.arange(12).reshape(4, 3)


class Mimic(Babbler):
    codec_type = Listens

    def cloning_ids(self, text, request, voice):
        return [*f"{voice.text} {text}".encode(), *self.ids_of(voice.codes)]


def test_a_language_model_clones_from_a_prompt_of_codes(tmp_path):
    import soundfile

    soundfile.write(tmp_path / "voice.wav", np.random.default_rng(0).uniform(-0.3, 0.3, 8000), 8000)
    with babbler(Mimic()) as talker:
        voice = talker.prepare_voice(tmp_path / "voice.wav", "Hi.")
    with babbler(Mimic()) as talker:
        cloned, plain = talker.generate([exactly(2, voice=voice), exactly(2)])
    tokens = [257 + CODES * (place % 3) + place for place in range(12)]
    ids = [*b"Hi. Hello.", *tokens]
    module = Babbler().build()
    for allowed in Babbler.code_ranges * 2:
        ids.append(allowed[int(module(ids)[-1, allowed.start : allowed.stop].argmax())])
    assert (Mimic().ids_of(cloned.codes), plain.codes.tolist()) == (ids[-6:], babbled("Hello.", 2))
    with torch.no_grad():
        joined = Smear().build(Mimic().codec)(torch.from_numpy(np.concatenate([voice.codes, cloned.codes]))[None])
    np.testing.assert_allclose(cloned.audio, joined[0, 0, -12:], atol=1e-5)
    with pytest.raises(InputError, match=r"input\.voice is set, but this model has no use"):
        babbler().check(exactly(2, voice=voice))


class Centred(SmearDecoder):
    def forward(self, codes):
        sound = super().forward(codes)
        return (sound - sound.mean(2, keepdim=True)) / 2


class AttendsToAll(stepgraph.TorchCodec):
    sample_rate, samples_per_frame, whole_seconds = 300, 6, 1.6

    def build(self, spec):
        torch.manual_seed(1)
        return Centred(spec, 1)


@pytest.fixture(scope="module")
def whole(device):
    with small(Choir(), device=device, codec=AttendsToAll(), cache=StaticCache(capacity=96), rows=2) as pipeline:
        yield pipeline


@settings(max_examples=5)
@given(st.lists(st.integers(1, 90), min_size=1, max_size=3))
def test_a_codec_that_attends_to_everything_decodes_each_sequence_once(whole, lengths):
    requests = [SoundRequest(min_frames=frames, max_frames=frames) for frames in (*lengths, 81)]
    for frames, made in zip((*lengths, 81), whole.generate(requests), strict=True):
        assert (len(made.codes), "whole_seconds" in "".join(made.warnings)) == (min(frames, 80), frames > 80)
        with torch.no_grad():
            right = AttendsToAll().build(Choir.codec)(torch.from_numpy(made.codes)[None])[0, 0]
        np.testing.assert_allclose(made.audio, right, atol=1e-5)


def test_such_a_codec_streams_and_passes_the_check(whole):
    with whole.stream(SoundRequest(min_frames=70, max_frames=70)) as stream:
        assert [len(chunk.audio) for chunk in stream] == [64 * 6, 6 * 6]
    check_model(Choir(), [SoundRequest()], codec=AttendsToAll(), frames=2, rows=2, capacity=32)


def test_a_codec_may_look_further_ahead_than_the_engine_runs_ahead():
    codec = type("FarSighted", (Smear,), {"lookahead": 60})(chunk_frames=1)
    parts = {"codec": codec, "graph": stepgraph.Eager(), "sampler": TopK(), "cache": StaticCache(capacity=160)}
    with small(Choir(), **parts) as pipeline:
        made = pipeline.generate(SoundRequest(min_frames=150, max_frames=150))
    with torch.no_grad():
        np.testing.assert_allclose(
            made.audio, codec.build(Choir.codec)(torch.from_numpy(made.codes)[None])[0, 0], atol=1e-5
        )
