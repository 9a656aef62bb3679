"""The small voice's word error rate on a device.

python -m benchmarks.word_errors speak codes.npz [--int8] [--int8-cache] [--plain | --persistent]
    [--rows 256] [--seed 0]
python -m benchmarks.word_errors reference codes.npz [--seed 0]    for the original
python -m benchmarks.word_errors score codes.npz

Speaking needs no download, since it keeps only the codes. Scoring decodes them with the trained Mimi of `transformers`
on a CPU, and transcribes them with Whisper base. Give each step --gate for only the sentences that the tests judge.
"""

import argparse
from dataclasses import replace
from itertools import cycle, islice

import numpy as np
import torch

from stepgraph import Mimi, SmallVoice, SpeechRequest, StaticCache, Talker, TorchKernels, TritonKernels
from tests.listening import GATE_TURNS, SENTENCES, word_error_rate

TURNS = [(speaker, text) for speaker in (0, 1) for text in SENTENCES]


def speak(path, turns, int8, cache_dtype, kernels, rows, device, seed):
    """With the checkpoint's own sampling. A wide batch is filled up with the same sentences under other seeds."""
    model = SmallVoice(quantize="int8" if int8 else None)
    model.codec = replace(model.codec, random=True)
    filled = islice(cycle(turns), len(turns) + 2 * (rows - 1))
    numbered = enumerate(filled, seed * len(turns))
    requests = [SpeechRequest(text, speaker=speaker, seed=number) for number, (speaker, text) in numbered]
    parts = {"codec": Mimi(dummy={"model_type": "mimi"}), "kernels": kernels, "cache": StaticCache(dtype=cache_dtype)}
    with Talker(model, **parts, device=device, rows=rows) as talker:
        speeches, info = talker.generate(requests)[: len(turns)], talker.info
    np.savez_compressed(path, *(speech.codes for speech in speeches))
    ended = sum(speech.finish_reason == "end" for speech in speeches)
    ran_on = info.device_name, info.dtype, info.kernels, info.persistent, info.graph, info.quantize
    ran_on += (f"cache.dtype={cache_dtype}",)
    print(*ran_on, f"{ended} of {len(speeches)} ended")


def reference(path, turns, seed):
    from transformers import AutoTokenizer, CsmForConditionalGeneration

    folder = SmallVoice().folder
    model = CsmForConditionalGeneration.from_pretrained(folder, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    torch.manual_seed(seed)
    prompts = [tokenizer(f"[{speaker}]{text}", return_tensors="pt") for speaker, text in turns]
    np.savez_compressed(path, *(model.generate(**prompt, max_new_tokens=200)[0, :-1].numpy() for prompt in prompts))


def score(path, turns):
    from transformers import MimiModel

    mimi, saved = MimiModel.from_pretrained("kyutai/mimi"), np.load(path)
    with torch.inference_mode():
        clips = [mimi.decode(torch.from_numpy(codes.T)[None]).audio_values[0, 0].numpy() for codes in saved.values()]
    if turns is GATE_TURNS:
        print(f"{path}: {word_error_rate([text for _, text in turns], clips, apart=True):.1%} a sentence at a time")
        return
    for speaker, own in enumerate([clips[: len(SENTENCES)], clips[len(SENTENCES) :]]):
        running, apart = (word_error_rate(SENTENCES, own, apart) for apart in (False, True))
        print(f"{path}, speaker {speaker}: {running:.1%} wrong in running speech, {apart:.1%} a sentence at a time")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=["speak", "reference", "score"])
    parser.add_argument("path")
    parser.add_argument("--int8", action="store_true")
    parser.add_argument("--int8-cache", dest="cache_dtype", action="store_const", const="int8", default="auto")
    parser.add_argument("--plain", dest="kernels", action="store_const", const=TorchKernels(), help="kernels=torch")
    parser.add_argument("--persistent", dest="kernels", action="store_const", const=TritonKernels(persistent=True))
    parser.add_argument("--rows", type=int, default=1)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--gate", action="store_true")
    options = parser.parse_args()
    turns = GATE_TURNS if options.gate else TURNS
    if options.step == "speak":
        engine = options.int8, options.cache_dtype, options.kernels, options.rows, options.device
        speak(options.path, turns, *engine, options.seed)
    elif options.step == "reference":
        reference(options.path, turns, options.seed)
    else:
        score(options.path, turns)
