_target_: stepgraph.MagentaRT2
checkpoint: google/magenta-realtime-2 # a hub id or a folder
size: mrt2_small # names the file in checkpoints/
window: null # earlier frames that a frame sees; null: 41 for mrt2_small, 25 for mrt2_base
revision: null
weights: checkpoint # checkpoint, random
quantize: null # int8: round the projections while loading

# The shapes that random weights take in place of this one checkpoint. Any other gives its own.
dummy:
  checkpoint: google/magenta-realtime-2
  shared:
    codebooks: 12
    codes: 1024
    style_width: 768
    quantizer_levels: 64
    code_width: 256
    codec_channels: [512, 1024, 256, 256, 256, 128, 128, 64]
  mrt2_small:
    control_width: 256
    temporal: {layers: 12, width: 1024, heads: 8, head_dim: 128, mlp: 4096}
    depth: {layers: 2, width: 768, heads: 6, head_dim: 128, mlp: 3072}
  mrt2_base:
    control_width: 1024
    temporal: {layers: 20, width: 3072, heads: 24, head_dim: 128, mlp: 8192}
    depth: {layers: 6, width: 1024, heads: 8, head_dim: 128, mlp: 4096}
