from dataclasses import replace

import numpy as np
import pytest

from stepgraph import Chunk
from stepgraph.components.audio.resampling import resample
from stepgraph.pipelines.streams.postprocessing import PostProcessor
from tests.support import case_output, case_request, tiny_talker


def test_a_stream_at_a_phones_rate_is_the_whole_sound_resampled():
    codes, audio = case_output("english")
    with tiny_talker() as talker:
        speech = talker.generate(replace(case_request("english"), sample_rate=8000, trim_silence=True))
    assert speech.sample_rate == 8000
    np.testing.assert_array_equal(speech.codes, codes)
    np.testing.assert_allclose(speech.audio, resample(audio, 24000, 8000), atol=2e-5)


@pytest.mark.parametrize(
    ("levels", "withheld"), [([0, 1e-3, 0, 0.1, 0, 0, 0.2], 3), ([0.1, *[0] * 6], 0), ([0] * 7, 7)]
)
def test_only_silent_opening_frames_are_withheld_and_every_code_is_kept(levels, withheld):
    frames, codes = np.outer(levels, np.sin(np.arange(1920))).astype(np.float32), np.arange(14).reshape(7, 2)
    processor = PostProcessor(24000, 24000, trim_silence=True)
    parts = [slice(0, 1), slice(1, 2), slice(2, 4), slice(4, 7)]
    chunks = [*(processor(Chunk(frames[part].ravel(), codes[part], 24000)) for part in parts), processor.end_piece()]
    chunks = list(filter(None, chunks))
    np.testing.assert_array_equal(np.concatenate([chunk.codes for chunk in chunks]), codes)
    np.testing.assert_array_equal(np.concatenate([chunk.audio for chunk in chunks]), frames[withheld:].ravel())
    assert len(chunks[0].audio) or withheld == 7
