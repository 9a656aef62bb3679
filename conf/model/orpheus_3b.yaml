defaults:
  - override /codec@_global_.codec: snac
  - override /sampler@_global_.sampler: top_p

_target_: stepgraph.Orpheus
checkpoint: canopylabs/orpheus-3b-0.1-ft # a hub id or a folder; this one is gated, so ask for access on its page
revision: null
adapter: null # a LoRA adapter to merge: a hub id or a folder
weights: checkpoint # checkpoint, random
quantize: null # int8: round the projections while loading
speakers: [tara, leah, jess, leo, dan, mia, zac, zoe] # those of the checkpoint; the first is the default

# The shapes that random weights take in place of this one checkpoint. Any other gives its own.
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
