# Canopy Labs' Orpheus 3B speaks English in eight voices. Its repository is gated, so ask for access on its page. Its
# text may hold `<laugh>`, `<chuckle>`, `<sigh>`, `<cough>`, `<sniffle>`, `<groan>`, `<yawn>` and `<gasp>`. As in its
# own engine, it samples at a temperature of 0.6, a top-p of 0.8 and a repetition penalty of 1.3.

defaults:
  - override /codec@_global_.codec: snac
  - override /sampler@_global_.sampler: top_p

_target_: stepgraph.Orpheus
checkpoint: canopylabs/orpheus-3b-0.1-ft
revision: null
adapter: null
weights: checkpoint
quantize: null
# The checkpoint was tuned on these names, of which the first is the default. With `[]` the prompt names no voice, as
# `canopylabs/orpheus-3b-0.1-pretrained` needs.
speakers: [tara, leah, jess, leo, dan, mia, zac, zoe]

dummy:
  checkpoint: canopylabs/orpheus-3b-0.1-ft
  config:
    model_type: llama
    vocab_size: 156940
    hidden_size: 3072
    intermediate_size: 8192
    num_hidden_layers: 28
    num_attention_heads: 24
    num_key_value_heads: 8
    rms_norm_eps: 1.0e-5
    tie_word_embeddings: true
    max_position_embeddings: 131072
    rope_theta: 500000
    rope_scaling:
      rope_type: llama3
      factor: 32
      low_freq_factor: 1
      high_freq_factor: 4
      original_max_position_embeddings: 8192
