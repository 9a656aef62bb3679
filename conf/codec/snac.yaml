_target_: stepgraph.SNAC
checkpoint: null # a hub id or a folder; null: hubertsiuzdak/snac_24khz
revision: null
dtype: float32 # auto: the model's
chunk_frames: 8 # a stream's first chunk is one frame, and later ones double up to this

# The shapes that random weights take.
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
