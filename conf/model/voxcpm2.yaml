defaults:
  - override /codec@_global_.codec: audio_vae

_target_: stepgraph.VoxCPM2
checkpoint: openbmb/VoxCPM2 # a hub id or a folder
revision: null
adapter: null # a LoRA adapter to merge: a hub id or a folder
weights: checkpoint # checkpoint, random
quantize: null # int8: round the projections while loading
flow_steps: 10 # of diffusion, for each frame; fewer are faster
guidance_scale: 2.0 # higher keeps closer to the text and the voice

# The shapes that random weights take in place of this one checkpoint. Any other gives its own.
dummy:
  checkpoint: openbmb/VoxCPM2
  config:
    architecture: voxcpm2
    lm_config:
      hidden_size: 2048
      intermediate_size: 6144
      num_hidden_layers: 28
      num_attention_heads: 16
      num_key_value_heads: 2
      kv_channels: 128
      rms_norm_eps: 1.0e-5
      rope_theta: 10000
      vocab_size: 73448
      use_mup: false
    residual_lm_no_rope: true
    encoder_config:
      num_layers: 12
      kv_channels: 128
    dit_config:
      num_layers: 12
      kv_channels: 128
