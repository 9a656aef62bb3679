# This is the codec of YuE2, which makes 48 kHz stereo sound.

_target_: stepgraph.YuE2VAE
# The codec's weights come from this hub id or folder. `null` is `m-a-p/YuE2-Vae`.
checkpoint: null
revision: null
dtype: float32
# The codec decodes this many frames at a time, up to 8,192. Fewer take less memory, and give the same sound.
tile_frames: 1024

dummy:
  model_type: yue2_vae
