"""Two long runs through the persistent kernel, beside the codec, which must give the same bits. It needs a Hopper card.

python -m benchmarks.persistent_soak FRAMES [OVERRIDE ...]

The overrides are the command's, such as `model=csm_1b` or `batch.rows=4`. Each row makes that many frames in each run.
"""

import hashlib
import sys
import time
from dataclasses import replace

from stepgraph.cli.assemble import build_pipeline, build_requests
from tests.support import composed

REQUEST_FRAMES = 1000


def digest_of_run(pipeline, request, frames):
    """The hash of a run's codes, and that of its samples."""
    codes = hashlib.sha256()
    samples = hashlib.sha256()
    rows = pipeline.info.rows
    for first in range(0, frames, REQUEST_FRAMES):
        length = min(frames - first, REQUEST_FRAMES)
        requests = [replace(request, seed=first + row, min_frames=length, max_frames=length) for row in range(rows)]
        for generation in pipeline.generate(requests):
            assert len(generation.codes) == length
            codes.update(generation.codes.tobytes())
            samples.update(generation.audio.tobytes())
    return codes.hexdigest(), samples.hexdigest()


def soak(frames, overrides):
    config = composed("model.weights=random", "kernels.persistent=true", "input.text=The ferry left.", *overrides)
    with build_pipeline(config) as pipeline:
        (prepared,) = build_requests(config, pipeline, {})
        assert pipeline.info.persistent, pipeline.info.notices
        print(pipeline.info.device_name, pipeline.info.persistent)
        digests = []
        for _ in range(2):
            began = time.perf_counter()
            digests.append(digest_of_run(pipeline, prepared.request, frames))
            print(f"{frames} frames in {time.perf_counter() - began:.1f} s: {digests[-1]}")
    assert digests[0] == digests[1]


if __name__ == "__main__":
    soak(int(sys.argv[1]), sys.argv[2:])
