_target_: stepgraph.Mimi
checkpoint: null # a hub id or a folder; null: the one that the model's checkpoint names, kyutai/mimi
revision: null
dtype: auto # the model's
chunk_frames: 4 # a stream's first chunk is one frame, and later ones double up to this

# The shapes that random weights take.
dummy:
  model_type: mimi
  sliding_window: 250
  upsample_groups: 512
  sampling_rate: 24000
  num_filters: 64
  kernel_size: 7
  residual_kernel_size: 3
  last_kernel_size: 3
  num_residual_layers: 1
  dilation_growth_rate: 2
  compress: 2
  upsampling_ratios: [8, 6, 5, 4]
  num_hidden_layers: 8
  hidden_size: 512
  intermediate_size: 2048
  num_attention_heads: 8
  num_key_value_heads: 8
  head_dim: 64
  hidden_act: gelu
  norm_eps: 1.0e-5
  rope_theta: 10000
  num_quantizers: 32
  num_semantic_quantizers: 1
  codebook_size: 2048
  vector_quantization_hidden_dimension: 256
