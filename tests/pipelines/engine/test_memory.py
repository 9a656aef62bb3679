"""How many rows, and how large a pool."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from stepgraph import InputError, SpeechRequest, TorchKernels
from stepgraph.cli.assemble import build_pipeline
from stepgraph.components.cache.kv_cache import CacheShape
from stepgraph.pipelines.engine import memory
from stepgraph.pipelines.engine.caches import allocate_cache
from stepgraph.pipelines.engine.demand import LoneRequest, ServerBudget
from tests.support import composed, engine_of, tiny_talker

SERVED_STEPS = 160  # 12.8 s
POSITION_BYTES = 112 * 1024  # of the real talkers


@pytest.fixture
def large(monkeypatch):
    """The 1.7B as if on a card of 80 GB. Nothing is loaded."""
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=80e9))
    pipeline = build_pipeline(composed("model=qwen3_tts_1.7b", "model.weights=random", "device=cpu", "dtype=bfloat16"))
    pipeline.setup = replace(pipeline.setup, device=torch.device("cuda"))
    return pipeline


def planned(pipeline, demand):
    return memory.plan_memory(pipeline.model, pipeline.setup, demand)


def tiny_sizes(talker):
    """The bytes of its weights, and of a row's share of a server's pool."""
    layers, kv_heads, head_dim = talker.model.cache_sizes
    return memory.Footprint(talker.model, talker.setup).weights(), SERVED_STEPS * layers * 2 * kv_heads * head_dim * 4


def test_the_estimate_is_near_what_is_loaded_and_the_pool_stays_within_the_rest():
    with tiny_talker(kernels=TorchKernels()) as talker:
        weights, row = tiny_sizes(talker)
        talker.plan_memory(ServerBudget((weights + 3.5 * row) / 1e9, None))
        assert (talker.info.rows, engine_of(talker).runner.cache.storage[:, :, :-1].nbytes) == (3, 3.5 * row)
        assert weights == pytest.approx(talker.info.weight_bytes, rel=0.15)
    with tiny_talker() as talker:  # the compiled kernels keep bfloat16 weights as they are, which the estimate ignores
        assert weights / 2 < talker.info.weight_bytes < weights


def test_a_load_that_does_not_fit_is_tried_again_with_fewer_rows_and_a_warning(monkeypatch, caplog):
    class TwoRowsAtMost:
        def select(self, device, dtype):
            if talker.client.core._setup.rows > 2:
                raise torch.OutOfMemoryError
            return TorchKernels().select(device, dtype)

    with tiny_talker(kernels=TwoRowsAtMost()) as talker:
        weights, row = tiny_sizes(talker)
        monkeypatch.setattr("stepgraph.pipelines.engine.core.RETRY_SHARE", row / (weights + 4.5 * row))
        talker.plan_memory(ServerBudget((weights + 4.5 * row) / 1e9, None))
        assert (talker.info.rows, "Trying again with 2 rows" in caplog.text) == (2, True)


@pytest.mark.parametrize(("gigabytes", "fewest_rows"), [(None, 64), (20, 256)])
def test_a_budget_alone_sets_a_servers_rows_and_pool(large, gigabytes, fewest_rows):
    plan = planned(large, ServerBudget(gigabytes, None))
    rows, pool = plan.rows, 1e9 * plan.cache.pool_gb
    assert rows >= fewest_rows
    assert rows * SERVED_STEPS * POSITION_BYTES <= pool < 1e9 * (gigabytes or 8) - 5.3e9


def test_an_int8_cache_gives_a_budget_more_rows_and_a_long_text_half_the_pool(large):
    outline = large.prepare(SpeechRequest(("Some words go on, " * 21 + "and end. ") * 33)).outline
    demands = ServerBudget(8, None), LoneRequest(outline, chooses_rows=True)
    server, text = (planned(large, demand) for demand in demands)
    large.setup = replace(large.setup, cache=replace(large.setup.cache, dtype="int8"))
    int8_server, int8_text = (planned(large, demand) for demand in demands)
    assert int8_server.rows > 1.3 * server.rows
    assert int8_text.cache.pool_gb == pytest.approx(text.cache.pool_gb * (128 + 4) / 256)
    assert (int8_server.cache.dtype, int8_text.cache.dtype) == ("int8", "int8")


def test_a_budget_below_the_weights_is_refused(large):
    with pytest.raises(InputError, match="needs about 5"):
        planned(large, ServerBudget(4, None))


@pytest.mark.parametrize(("rows", "gigabytes"), [(2, 0.47), (16, 3.76), (64, 4), (256, 8), (1024, 22.5)])
def test_the_default_pool_is_far_below_every_rows_capacity(large, rows, gigabytes):
    shape = CacheShape(*large.model.cache_sizes, torch.device("meta"), torch.bfloat16)
    assert allocate_cache(large.model, rows, shape, rows, large.setup.cache).storage.nbytes == pytest.approx(
        1e9 * gigabytes, 0.01
    )


@pytest.mark.parametrize(("pieces", "rows"), [(1, 1), (33, 33), (300, 150)])
def test_a_long_text_takes_as_many_rows_as_help(large, pieces, rows):
    outline = large.prepare(SpeechRequest(("Some words go on, " * 21 + "and end. ") * pieces)).outline
    assert planned(large, LoneRequest(outline, chooses_rows=True)).rows == rows
