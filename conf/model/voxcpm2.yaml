# OpenBMB's VoxCPM2 speaks 30 languages, in a voice that it clones from `input.ref_audio` or designs from
# `input.instruct`. Its `sampler.temperature` is 1, and scales the noise, of which `sampler=greedy` uses none.

defaults:
  - override /codec@_global_.codec: audio_vae

_target_: stepgraph.VoxCPM2
# The weights come from this hub id or folder. It needs `config.json`, `model.safetensors`, `tokenizer.json`,
# `tokenizer_config.json`, and `audiovae.pth` or `audiovae.safetensors`.
checkpoint: openbmb/VoxCPM2
revision: null
adapter: null
weights: checkpoint
quantize: null
# Each frame takes this many steps of diffusion, from 2 to 100. They are most of its work, so fewer are faster.
flow_steps: 10
# The scale of guidance is from 0 to 10. A higher one keeps closer to the text and the voice.
guidance_scale: 2.0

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
