# This task speaks a set of prompts, `batch.rows` at once, and scores the words that Whisper hears.

_target_: stepgraph.pipelines.tasks.evaluate.Evaluate
# The prompts are a file of lines, CSV, JSON Lines or a Seed-TTS-eval `meta.lst`, or a built-in set. `null` is the set
# `hard`, or `small_voice` for the small voice. `input.text` evaluates one text instead.
prompts_file: null
# This Whisper, a hub id or a folder, transcribes the speech. The default is the one that Seed-TTS-eval scores English
# with. `openai/whisper-base` is quicker, and mishears more.
asr: openai/whisper-large-v3
# This `AutoModelForAudioXVector` of `transformers` scores how like its recording a clone is. If it can't be loaded
# there is a notice, and `null` skips it.
speaker_model: microsoft/wavlm-base-plus-sv
# This many batches run before the timing starts.
warmup: 1
# All the prompts are timed this many times, and the first pass is scored.
repeats: 1
# `true` measures, after the timing, how far the run's predictions are from those of the exact strategy.
divergence: true
# A sweep's winner may have a word error rate this much above the best run's, beyond their intervals.
tolerance: 0.01
# A job returns this metric, or list of metrics, to Optuna. `null` is `word_error_rate`.
objective: null
