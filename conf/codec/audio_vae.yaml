# AudioVAE is the codec of VoxCPM2.

_target_: stepgraph.AudioVAE
# The codec comes from this VoxCPM2's hub id or folder. `null` is the model's own.
checkpoint: null
revision: null
dtype: float32
chunk_frames: 4
