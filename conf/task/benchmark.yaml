# Time requests over and over, batch.rows at once, at a fixed length: max_frames, or else 125 frames.
# A text of several pieces goes alone, for as long as it would take to say.
_target_: stepgraph.pipelines.tasks.benchmark.Benchmark
prompts_file: null # one prompt a line, in place of input.text
warmup: 1 # untimed batches
repeats: 10 # of all the prompts
