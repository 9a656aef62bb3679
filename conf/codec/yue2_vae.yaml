_target_: stepgraph.YuE2VAE
checkpoint: null # a hub id or a folder; null: m-a-p/YuE2-Vae
revision: null
dtype: float32
tile_frames: 1024 # fewer take less memory, and give the same sound

# The shapes that random weights take.
dummy:
  model_type: yue2_vae
  sample_rate: 48000
  decoder_config:
    latent_dim: 64
    channels: 64
    c_mults: [1, 2, 4, 8, 16, 32]
    strides: [2, 2, 4, 4, 5, 6]
    final_tanh: false
