default_temperature: 0.3
flow_lm:
  dtype: float32
  flow:
    depth: 2
    dim: 16
    type: lsd
  insert_bos_before_voice: true
  lookup_table:
    dim: 32
    n_bins: 96
    tokenizer: tokenizers
    tokenizer_path: tokenizer.json
  transformer:
    d_model: 32
    hidden_scale: 2
    max_period: 10000
    num_heads: 2
    num_layers: 2
mimi:
  channels: 1
  dtype: float32
  frame_rate: 12.5
  inner_dim: 8
  outer_dim: 32
  quantizer:
    dimension: 8
    output_dimension: 32
  sample_rate: 8000
  seanet:
    channels: 1
    compress: 2
    dilation_base: 2
    dimension: 32
    kernel_size: 7
    last_kernel_size: 3
    n_filters: 2
    n_residual_layers: 1
    pad_mode: constant
    ratios:
    - 5
    - 4
    - 2
    residual_kernel_size: 3
  transformer:
    context: 40
    d_model: 32
    dim_feedforward: 24
    input_dimension: 32
    layer_scale: 0.01
    num_heads: 2
    num_layers: 1
    output_dimensions:
    - 32
replace_characters:
  ‘: ''''
  ’: ''''
weights_path: model.safetensors
weights_path_without_voice_cloning: null
