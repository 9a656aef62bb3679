_target_: stepgraph.Mimi
checkpoint: null # a hub id or a folder; null: the model's own, or else kyutai/mimi
revision: null
dtype: auto # the model's
chunk_frames: 4 # a stream's first chunk is one frame, and later ones double up to this

# The shapes that random weights take.
dummy:
  model_type: mimi
