_target_: stepgraph.LatentMimi
checkpoint: null # it is always part of the model's weights
revision: null
dtype: auto # the model's
chunk_frames: 4 # a stream's first chunk is one frame, and later ones double up to this
