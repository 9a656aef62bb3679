"""Rows that share one pool of cache positions, as a server's do."""

import numpy as np
import pytest
import torch

from stepgraph import FlashCache, SpeechRequest, StaticCache
from tests.support import ENGINES, assert_same_speech, case_output, case_request, tiny_talker


@pytest.mark.parametrize("cache", [StaticCache(capacity=128), FlashCache(capacity=128)], ids=["static", "flash"])
@pytest.mark.parametrize(("device", "kernels"), ENGINES)
def test_pooled_requests_equal_the_originals_whatever_was_there_and_wait_for_room(device, kernels, cache):
    names, rows_in_use = ["long", "english", "auto_stream", "min_frames", "english"], []
    with tiny_talker(device=device, kernels=kernels, cache=cache, rows=4) as talker:
        talker._pool_positions = 128
        loop = talker.load()._loop
        loop.frames_ahead, read_frame = 2, loop._read_frame
        loop._read_frame = lambda: (rows_in_use.append(loop.rows_in_use), read_frame())
        with loop.cuda_stream.active():
            loop._maker.cache.storage[:, :, :, :, :-1] = torch.nan
        for name, speech in zip(names, talker.generate(list(map(case_request, names))), strict=True):
            assert_same_speech([speech], *case_output(name))
        assert 1 < max(rows_in_use) < 4
        whole = SpeechRequest("It fills the pool.", min_frames=500, max_frames=500)
        filled, after = talker.generate([whole, case_request("english")])
    assert filled.finish_reason == "cache_full"
    np.testing.assert_array_equal(after.codes, case_output("english")[0])
