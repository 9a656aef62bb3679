"""Trained weights. It downloads 270 MB once, and is skipped where the hub can't be reached."""

import pytest

from stepgraph import LM, CausalLM, Greedy, TextRequest
from tests.language_models import reference_tokens
from tests.support import STRATEGIES, fetched

CHECKPOINT, COUNT = "HuggingFaceTB/SmolLM2-135M-Instruct", 10
PROMPTS = {"What is the capital of France?": True, "Far out at sea, the": False}  # text: chat


@pytest.fixture(scope="module")
def trained():
    fetched(f"import stepgraph; stepgraph.CausalLM({CHECKPOINT!r})")
    return CausalLM(CHECKPOINT), [reference_tokens(CHECKPOINT, text, chat, COUNT) for text, chat in PROMPTS.items()]


@pytest.mark.parametrize(("policy", "cache"), STRATEGIES)
def test_greedy_float32_tokens_equal_transformers(trained, device, policy, cache):
    model, expected = trained
    with LM(model, graph=policy, cache=cache, sampler=Greedy(), device=device, dtype="float32") as lm:
        outputs = [lm.generate(TextRequest(text, chat=chat, max_frames=COUNT)) for text, chat in PROMPTS.items()]
    assert [(output.codes[:, 0].tolist(), output.text) for output in outputs] == expected
    assert "Paris" in outputs[0].text
