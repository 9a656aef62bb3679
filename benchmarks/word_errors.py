"""The small voice's word error rate on a device: `python -m benchmarks.word_errors speak codes.npz [--int8]`, then
`python -m benchmarks.word_errors score codes.npz`.

Speaking needs no download, since it keeps only the codes. Scoring decodes them with the trained Mimi of `transformers`
on a CPU, and transcribes each sentence with Whisper base.
"""

import argparse
from dataclasses import replace

import numpy as np
import torch

from stepgraph import Mimi, SmallVoice, SpeechRequest, Talker
from tests.listening import SENTENCES, word_error_rate


def speak(path, int8, device):
    """Each sentence by each speaker, alone, with the checkpoint's own sampling."""
    model = SmallVoice(quantize="int8" if int8 else None)
    model.codec = replace(model.codec, random=True)
    with Talker(model, codec=Mimi(dummy={"model_type": "mimi"}), device=device) as talker:
        requests = [
            SpeechRequest(text, speaker=speaker, seed=2 * number + speaker)
            for number, text in enumerate(SENTENCES)
            for speaker in (0, 1)
        ]
        speeches, info = [talker.generate(request) for request in requests], talker.info
    np.savez_compressed(path, *(speech.codes for speech in speeches))
    ended = sum(speech.finish_reason == "end" for speech in speeches)
    print(info.device_name, info.dtype, info.kernels, info.graph, info.quantize, f"{ended} of {len(speeches)} ended")


def score(path):
    from transformers import MimiModel

    mimi, saved = MimiModel.from_pretrained("kyutai/mimi"), np.load(path)
    with torch.inference_mode():
        clips = [mimi.decode(torch.from_numpy(codes.T)[None]).audio_values[0, 0].numpy() for codes in saved.values()]
    print(f"{path}: {word_error_rate([text for text in SENTENCES for _ in (0, 1)], clips):.1%} of the words are wrong")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=["speak", "score"])
    parser.add_argument("path")
    parser.add_argument("--int8", action="store_true")
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    speak(options.path, options.int8, options.device) if options.step == "speak" else score(options.path)
