# SNAC is the codec of Orpheus. It needs the `snac` extra.

_target_: stepgraph.SNAC
# The codec's weights come from this hub id or folder. `null` is `hubertsiuzdak/snac_24khz`.
checkpoint: null
revision: null
dtype: float32
chunk_frames: 8

dummy:
  sampling_rate: 24000
  encoder_dim: 48
  encoder_rates: [2, 4, 8, 8]
  decoder_dim: 1024
  decoder_rates: [8, 8, 4, 2]
  attn_window_size: null
  codebook_size: 4096
  codebook_dim: 8
  vq_strides: [4, 2, 1]
