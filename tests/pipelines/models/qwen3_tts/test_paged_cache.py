"""Rows that share a paged cache."""

from contextlib import ExitStack
from dataclasses import replace
from functools import cache as remembered

import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies as st

from stepgraph import FlashCache, InputError, SpeechRequest, StaticCache, Voice, WindowedCache
from stepgraph.components.cache.kv_cache import PagedKVCache
from stepgraph.pipelines.engine.demand import FixedRows
from stepgraph.pipelines.engine.prefill import Prefill
from tests.support import (
    ENGINES,
    TINY_BASE,
    assert_same_speech,
    at_rest,
    case_output,
    case_request,
    engine_of,
    first_sequence,
    running_ahead,
    tiny_talker,
)

CACHES = {
    "static": StaticCache(capacity=128),
    "flash": FlashCache(capacity=128),
    "windowed": WindowedCache(window=80),
    "sliding": WindowedCache(window=20, pin_prompt=False),
}
VOICES = [
    Voice(np.full(32, n / 3, np.float32), np.arange(16 * (25 + n)).reshape(-1, 16) % 61, "One two, one two. " * (n + 1))
    for n in range(2)
]


def with_pool(talker, blocks):
    """Of this many blocks, with NaN in them all."""
    layers, kv_heads, head_dim = talker.model.cache_sizes
    cache = replace(talker.setup.cache, pool_gb=blocks * 16 * layers * 2 * kv_heads * head_dim * 4 / 1e9)
    talker.client.core._chosen = replace(talker.setup, cache=cache)
    talker.plan_memory(FixedRows(talker.setup.rows))
    with engine_of(running_ahead(talker)).stream.active():
        engine_of(talker).runner.cache.storage[:, :, :-1] = torch.nan
    assert engine_of(talker).runner.cache.blocks == blocks
    return talker


@pytest.mark.parametrize(("device", "kernels"), ENGINES)
def test_paged_requests_equal_the_originals_and_are_paused_but_never_cut(device, kernels, monkeypatch):
    names, swaps, copy_out = ["long", "long", "english", "auto_stream", "min_frames"], [], PagedKVCache.copy_out
    monkeypatch.setattr(PagedKVCache, "copy_out", lambda *arguments: swaps.append(1) or copy_out(*arguments))
    with tiny_talker(device=device, kernels=kernels, cache=CACHES["flash"], rows=4) as talker:
        for name, speech in zip(names, with_pool(talker, 8).generate(list(map(case_request, names))), strict=True):
            assert_same_speech([speech], *case_output(name))
        assert swaps
        whole, unread = SpeechRequest("It takes every block.", min_frames=500), talker.stream(case_request("long"))
        filled, after = talker.generate([whole, case_request("english")])
        assert_same_speech(list(unread), *case_output("long"))
    assert filled.finish_reason == "cache_full"
    np.testing.assert_array_equal(after.codes, case_output("english")[0])


def test_a_pool_too_small_for_one_sequence_is_refused():
    with pytest.raises(InputError, match=r"cache.pool_gb is 1e-06, and one sequence of 128 positions"):
        tiny_talker(cache=StaticCache(capacity=128, pool_gb=1e-6), rows=2).load()


def test_a_voice_is_prefilled_once(monkeypatch):
    tokens, passes = [], Prefill.passes
    monkeypatch.setattr(Prefill, "passes", lambda *arguments: (tokens.append(n) or n for n in passes(*arguments)))
    requests = [SpeechRequest(text, voice=VOICES[1], max_frames=1) for text in ("Yes.", "No.", "Perhaps.")]
    with tiny_talker(TINY_BASE, rows=2) as talker:
        prompt = first_sequence(talker, requests[0]).prompt
        talker.generate(requests)
    shared = prompt.shared // 16 * 16
    assert (shared > 0, sum(tokens)) == (True, shared + 3 * (prompt.positions - 1 - shared))


@pytest.fixture(scope="module", params=["static", "windowed", "sliding"])
def crowded(request, device):
    """Four rows in a pool for little more than one, and what a request gives with the device to itself."""
    options = {"device": device, "cache": CACHES[request.param]}
    with tiny_talker(TINY_BASE, **options) as alone, tiny_talker(TINY_BASE, rows=4, **options) as talker:
        yield with_pool(talker, 10), remembered(lambda *choice: alone.generate(cloned(*choice)))


def cloned(voice, frames):
    return SpeechRequest(
        "Go on."[: 2 + frames % 5], voice=VOICES[voice], seed=frames, min_frames=frames, max_frames=frames
    )


@settings(max_examples=3)
@given(
    st.lists(
        st.tuples(st.integers(0, 1), st.sampled_from([2, 11, 19]), st.sampled_from("rswc")), min_size=3, max_size=5
    )
)
def test_a_request_is_as_it_is_alone_whatever_joins_leaves_pauses_or_shares_its_voice(crowded, arrivals):
    """Each runs on, or has one chunk read and then stalls, or is waited for until all pause, or is cancelled."""
    (talker, solo), streams = crowded, []
    with ExitStack() as stack:
        for voice, frames, then in arrivals:
            stream = stack.enter_context(talker.stream(cloned(voice, frames)))
            opening = [next(stream)] if then in "sc" else []
            if then == "w":
                at_rest(talker)
            if then == "c":
                stream.close()
            else:
                streams.append((stream, opening, solo(voice, frames)))
        for stream, opening, expected in reversed(streams):
            assert_same_speech([*opening, *stream], expected.codes, expected.audio)
