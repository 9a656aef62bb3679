# This task times requests, `batch.rows` at once, at a fixed length of `max_frames` or else 125 frames. A text of
# several pieces is sent alone, and runs for as long as it would take to say.

_target_: stepgraph.pipelines.tasks.benchmark.Benchmark
# These prompts take the place of `input.text`. Give a file of lines, CSV, JSON Lines or a Seed-TTS-eval `meta.lst`, or
# the built-in set `hard` or `small_voice`. The first prompt's output is saved. All are checked before anything loads,
# and the last batch is filled up from the first prompts.
prompts_file: null
# This many batches run before the timing starts.
warmup: 1
# All the prompts are timed this many times.
repeats: 10
# `true` measures, after the timing, how far the run's predictions are from those of the exact strategy.
divergence: true
# A sweep's winner may diverge by this many nats more than the best run's interval.
tolerance: 0.01
# A job returns this metric, or list of metrics, to Optuna. `null` is the time for a frame, weighted by the divergence.
objective: null
