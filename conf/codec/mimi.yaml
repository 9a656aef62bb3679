# Kyutai's Mimi is the codec of CSM, the small voice and Dia2.

_target_: stepgraph.Mimi
# The codec's weights come from this hub id or folder. `null` is the model's own Mimi, or else `kyutai/mimi`.
checkpoint: null
revision: null
dtype: auto
chunk_frames: 4

dummy:
  model_type: mimi
