# Magenta RealTime 2 small makes endless music that can be steered, under `pipeline=music`.

_target_: stepgraph.MagentaRT2
# The weights come from this hub id or folder.
checkpoint: google/magenta-realtime-2
# The size names the model's file in the checkpoint's `checkpoints` folder.
size: mrt2_small
# A frame sees this many earlier frames. `null` is 41 for `mrt2_small` and 25 for `mrt2_base`. Any other file needs a
# number.
window: null
revision: null
weights: checkpoint
quantize: null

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
