"""The flattened pattern and a model's own layers, against the same module run with no cache."""

import numpy as np
import pytest

import stepgraph
from stepgraph import Eager, Greedy, InputError, StaticCache, TopP
from tests.own_parts import CODES, Babbler, Duet, Smear, babbled, babbler, exactly
from tests.support import ENGINES, STRATEGIES, engine_of, running_ahead

TEXTS = {"A": 9, "Hello there, you two.": 3, "Seventeen letters": 12, "Hi": 1, "Some more words.": 7}


@pytest.fixture(scope="module")
def expected():
    return [babbled(text, frames) for text, frames in TEXTS.items()]


@pytest.mark.parametrize(("device", "kernels"), ENGINES)
@pytest.mark.parametrize(("policy", "cache"), STRATEGIES)
def test_rows_come_and_go_under_every_strategy(expected, device, kernels, policy, cache):
    with babbler(device=device, kernels=kernels, graph=policy, cache=cache, rows=2) as talker:
        speeches = running_ahead(talker).generate([exactly(frames, text) for text, frames in TEXTS.items()])
    assert [speech.codes.tolist() for speech in speeches] == expected


def test_rows_take_turns_in_a_small_pool(expected, caplog):
    with babbler(graph=Eager(), cache=StaticCache(capacity=64, pool_gb=7 * 16 * 256e-9), rows=4) as talker:
        speeches = talker.generate([exactly(frames, text) for text, frames in TEXTS.items()] + [exactly(15)] * 3)
    assert [speech.codes.tolist() for speech in speeches] == [*expected, *[babbled("Hello.", 15)] * 3]
    assert "pool is full" in caplog.text


def test_each_range_has_its_own_penalty_which_counts_the_prompt_s_codes():
    class Prompted(Babbler):
        def prompt_ids(self, text, request):
            return [1, *self.code_ranges[1][:10]]

    class Positive(Greedy):
        def adjust(self, logits):
            return logits + 9

    with babbler(Prompted(), graph=Eager(), sampler=Positive(repetition_penalty=100)) as talker:
        first, again = (talker.generate(exactly(CODES)).codes for _ in range(2))
    assert sorted(first[:, 0]) == sorted(first[:, 2]) == list(range(CODES))
    assert (sorted(first[: CODES - 10, 1]), again.tolist()) == (list(range(10, CODES)), first.tolist())


def test_a_table_of_positions_is_never_overrun():
    with babbler(type("Short", (Babbler,), {"max_positions": 20})(), graph=Eager()) as talker:
        speech = talker.generate(exactly(9))
        assert (speech.finish_reason, speech.codes.tolist()) == ("cache_full", babbled("Hello.", 5))
        with pytest.raises(InputError, match="no room for a frame in the model's context of 20 positions"):
            talker.generate(exactly(1, "Too many letters for that table."))


def test_a_slow_reader_holds_it_back_and_changes_nothing():
    with babbler(graph=Eager(), sampler=TopP(), codec=Smear(chunk_frames=8)) as talker:
        whole, chunks = talker.generate(exactly(50, seed=3)), []
        for chunk in talker.stream(exactly(50, seed=3)):
            engine_of(talker).settle()
            chunks.append(chunk.audio)
    np.testing.assert_allclose(np.concatenate(chunks), whole.audio, atol=1e-6)


@pytest.mark.parametrize(("device", "kernels"), ENGINES)
def test_layers_of_its_own_serve_a_model_of_several_streams(device, kernels):
    module, frames = Duet().build(), [[1, 1]] * 3
    for _ in range(6):
        frames.append(module(frames)[-1].view(2, -1).argmax(1).tolist())
    with stepgraph.Pipeline(Duet(), sampler=Greedy(), device=device, kernels=kernels, dtype="float32") as pipeline:
        assert pipeline.generate(stepgraph.SoundRequest(max_frames=6)).codes.tolist() == frames[3:]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"code_ranges": [range(3), range(3, 7)]}, "code_ranges is .* Give a list of ranges of one length"),
        ({"code_ranges": range(3)}, "code_ranges is range"),
        ({"end_ids": [999]}, "draws ids from 257 to 999, and babbler has 329"),
        ({"prompt_ids": lambda *_: [329]}, r"prompt_ids gave \[329\]"),
        ({"prompt_ids": lambda *_: []}, r"prompt_ids gave \[\]"),
        ({"kv_heads": None}, "kv_heads is None"),
        ({"pattern": stepgraph.Flattened(2)}, "runs its backbone 3 times a frame, and the model's pattern 2"),
    ],
)
def test_a_slip_in_a_model_is_named(changes, message):
    with pytest.raises(stepgraph.StepgraphError, match=message):
        babbler(type("Slip", (Babbler,), changes)(), graph=Eager()).generate(exactly(1))


def test_a_sequence_must_have_its_model_s_pattern():
    class Forgetful(Babbler):
        def plan(self, request, setup):
            sequence = stepgraph.Sequence(stepgraph.Prompt([np.ones((2, 1), np.int64)]), setup.sampling_for(request))
            return stepgraph.Plan(lambda: iter([sequence]))

    with babbler(Forgetful(), graph=Eager()) as talker, pytest.raises(InputError, match=r"pattern=self\.pattern"):
        talker.generate(exactly(1))
