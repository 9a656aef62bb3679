# Time one request over and over, at a fixed length: max_frames, or else 125 frames.
_target_: stepgraph.pipelines.tasks.benchmark.Benchmark
warmup: 1 # untimed requests
repeats: 10
