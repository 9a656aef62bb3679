# Speak a set of prompts, batch.rows at once (by default 8), and score what Whisper hears.
_target_: stepgraph.pipelines.tasks.evaluate.Evaluate
prompts_file: null # lines, CSV, JSONL or a meta.lst, or the set hard or small_voice; null: the set that suits the model
asr: openai/whisper-large-v3 # a hub id or a folder
speaker_model: microsoft/wavlm-base-plus-sv # scores clones; null: none
warmup: 1 # untimed batches
repeats: 1 # timed passes, of which the first is scored
divergence: true # measure it against the exact strategy, after the timing
tolerance: 0.01 # the word error rate that a sweep's winner may lose, beyond the intervals
objective: null # the metric, or a list of them, that a job returns to Optuna; null: word_error_rate
