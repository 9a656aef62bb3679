# It is inside the model's own file.
_target_: stepgraph.SpectroStream
dtype: float32
chunk_frames: 1 # more need as many input.frames_ahead
