# Time requests over and over, batch.rows at once, at a fixed length: max_frames, or else 125 frames.
# A text of several pieces goes alone, for as long as it would take to say.
_target_: stepgraph.pipelines.tasks.benchmark.Benchmark
prompts_file: null # lines, CSV, JSONL or a meta.lst, or the set hard or small_voice, in place of input.text
warmup: 1 # untimed batches
repeats: 10 # of all the prompts
divergence: true # measure it against the exact strategy, after the timing
tolerance: 0.01 # the divergence, in nats, that a sweep's winner may add, beyond the intervals
objective: null # the metric, or a list of them, that a job returns to Optuna; null: time, weighed by divergence
