_target_: stepgraph.YuE2VAE
checkpoint: null # a hub id or a folder; null: m-a-p/YuE2-Vae
revision: null
dtype: float32
tile_frames: 1024 # fewer take less memory, and give the same sound

# The shapes that random weights take.
dummy:
  model_type: yue2_vae
