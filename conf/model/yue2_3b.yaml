_target_: stepgraph.YuE2
checkpoint: m-a-p/YuE2-3B # a hub id or a folder; the weights are for non-commercial use
revision: null
weights: checkpoint # checkpoint, random
quantize: null # int8: round the projections while loading

# The shapes that random weights take in place of this one checkpoint. Any other gives its own.
dummy:
  checkpoint: m-a-p/YuE2-3B
  config:
    model_type: yue2
    num_hidden_layers: 28
    hidden_size: 2048
    intermediate_size: 6144
    num_attention_heads: 16
    num_key_value_heads: 8
    head_dim: 128
    rms_norm_eps: 1.0e-6
    rope_theta: 1000000
    vocab_size: 184704
    max_position_embeddings: 24576
    latent_dim: 64
    max_latent_frames: 24576
    timestep_shift: 1.0
