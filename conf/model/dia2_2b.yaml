# Dia2 2B speaks an English script for two speakers, under `pipeline=dialogue`. It draws the codes at a temperature of
# 0.8 and a top-k of 50, and the later codes follow `sampler.*` unless `sampler.depth.*` is set. It draws the move to
# the next word, which `sampler.action.*` sets, at 0.6 and 50.

_target_: stepgraph.Dia2
checkpoint: nari-labs/Dia2-2B
revision: null
adapter: null
weights: checkpoint
quantize: null

dummy:
  checkpoint: nari-labs/Dia2-2B
  config:
    data:
      channels: 34
      text_vocab_size: 49280
      audio_vocab_size: 2050
      action_vocab_size: 2
      text_pad_token_id: 3
      text_new_word_token_id: 2
      second_stream_ahead: 2
      delay_pattern:
        [16, 18, 18, 18, 18, 18, 18, 18, 18, 18, 18, 18, 18, 18, 18, 18,
         18, 18, 18, 18, 18, 18, 18, 18, 18, 18, 18, 18, 18, 18, 18, 18]
    model:
      normalization_layer_epsilon: 1.0e-6
      decoder: {n_layer: 28, n_embd: 2048, n_hidden: 6144, gqa_query_heads: 16, kv_heads: 8, gqa_head_dim: 128}
      depformer:
        {n_layer: 4, n_embd: 1024, n_hidden: 3072, gqa_query_heads: 8, kv_heads: 8, gqa_head_dim: 128,
         text_embedding: false}
    runtime:
      weights_schedule: [0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 2, 2, 2, 2, 3, 3, 3, 3, 3, 3, 3, 3, 4, 4, 4, 4, 4, 4, 4, 4, 4]
