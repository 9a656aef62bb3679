# Kyutai's Pocket TTS is a small speech model that suits a CPU. It has built-in voices, and clones without a transcript.
# Its `sampler.temperature` is 0.3, and is the variance of the noise, of which `sampler=greedy` uses none. The
# repetition penalty has no effect.

defaults:
  - override /codec@_global_.codec: latent_mimi

_target_: stepgraph.PocketTTS
# The weights come from this hub id or folder. Without access to the default, which is gated, its open twin that can't
# clone is used.
checkpoint: kyutai/pocket-tts
# The variant is `english`, `dutch`, `french`, `german`, `italian`, `portuguese` or `spanish`, or another published size
# such as `german_24l`. `null` is `english`. Those with `_24l` have 24 layers in place of 6, and are slower. English has
# `english_2026-09_24l`, and the small `english_18m_2026-10`, `english_7m_2026-10` and `english_2m_2026-10`, which need
# `sentencepiece`. With `_refl` before the date, those are fine-tuned by reward.
variant: null
# This YAML config of the `pocket-tts` package takes the place of a variant. Give a path, or
# `hf://owner/name/file.yaml`.
config: null
# The revision pins `model.checkpoint` on the hub. `null` is the commit that the makers' config names.
revision: null
weights: checkpoint
# `int8` rounds the backbone's projections while they load. `null` keeps the checkpoint's own weights.
quantize: null
# The flow head makes this many passes for each frame, up to 64. `null` is 1, which is all that the small variants take.
flow_steps: null
# The speech ends once the model's logit for stopping is above this number, so a higher one ends it later. `null` is -4,
# or -1 for a small variant.
stop_threshold: null
