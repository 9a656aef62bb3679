"""The one test on trained weights. It downloads 270 MB once, and is skipped where the hub can't be reached."""

import os
import subprocess
import sys

import pytest

from stepgraph import LM, CausalLM, Greedy, TextRequest
from tests.language_models import reference_tokens
from tests.support import STRATEGIES

CHECKPOINT, COUNT = "HuggingFaceTB/SmolLM2-135M-Instruct", 16
PROMPTS = {"What is the capital of France?": True, "Far out at sea, the": False}  # text: chat


@pytest.fixture(scope="module")
def trained():
    """The other tests keep the hub offline, so a process of its own fetches the files, as a user's first run does."""
    environment = os.environ | {"HF_HUB_OFFLINE": os.environ["HF_HUB_OFFLINE_BEFORE_TESTS"]}
    command = [sys.executable, "-c", f"import stepgraph; stepgraph.CausalLM({CHECKPOINT!r})"]
    fetched = subprocess.run(command, env=environment, capture_output=True, text=True)
    if "could not be fetched" in fetched.stderr:
        pytest.skip(f"{CHECKPOINT} could not be fetched")
    assert fetched.returncode == 0, fetched.stderr
    return CausalLM(CHECKPOINT), [reference_tokens(CHECKPOINT, text, chat, COUNT) for text, chat in PROMPTS.items()]


@pytest.mark.parametrize(("policy", "cache"), STRATEGIES)
def test_greedy_float32_tokens_equal_transformers(trained, device, policy, cache):
    model, expected = trained
    with LM(model, graph=policy, cache=cache, sampler=Greedy(), device=device, dtype="float32") as lm:
        outputs = [lm.generate(TextRequest(text, chat=chat, max_frames=COUNT)) for text, chat in PROMPTS.items()]
    assert [(output.codes[:, 0].tolist(), output.text) for output in outputs] == expected
    assert "Paris" in outputs[0].text
