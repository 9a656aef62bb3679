"""Rows that share a paged cache, as a server's do."""

import numpy as np
import pytest
import torch

from stepgraph import FlashCache, SpeechRequest, StaticCache
from stepgraph.components.cache.kv_cache import blocks_for
from tests.support import (
    ENGINES,
    assert_same_speech,
    case_output,
    case_request,
    running_ahead,
    tiny_talker,
    watched_batches,
)


@pytest.mark.parametrize("cache", [StaticCache(capacity=128), FlashCache(capacity=128)], ids=["static", "flash"])
@pytest.mark.parametrize(("device", "kernels"), ENGINES)
def test_paged_requests_equal_the_originals_whatever_was_there_and_wait_for_room(device, kernels, cache, monkeypatch):
    names = ["long", "english", "auto_stream", "min_frames", "english"]
    with tiny_talker(device=device, kernels=kernels, cache=cache, rows=4) as talker:
        talker.setup.pool_blocks = blocks_for(cache.capacity)
        batches = watched_batches(running_ahead(talker), monkeypatch)
        with talker.engine.stream.active():
            talker.engine.runner.cache.storage[:, :, :, :, :-1] = torch.nan
        for name, speech in zip(names, talker.generate(list(map(case_request, names))), strict=True):
            assert_same_speech([speech], *case_output(name))
        assert 1 < max(map(len, batches)) < 4
        whole = SpeechRequest("It takes every block.", min_frames=500, max_frames=500)
        filled, after = talker.generate([whole, case_request("english")])
    assert filled.finish_reason == "cache_full"
    np.testing.assert_array_equal(after.codes, case_output("english")[0])
