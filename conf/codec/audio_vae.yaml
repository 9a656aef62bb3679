_target_: stepgraph.AudioVAE
checkpoint: null # a VoxCPM2's hub id or folder; null: the model's own
revision: null
dtype: float32
chunk_frames: 4 # a stream's first chunk is one frame, and later ones double up to this
