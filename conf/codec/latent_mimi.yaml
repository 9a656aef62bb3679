# This is the codec of Pocket TTS, a Mimi that decodes continuous latents.

_target_: stepgraph.LatentMimi
# This key must stay `null`, since the codec is always part of the model's weights.
checkpoint: null
revision: null
dtype: auto
chunk_frames: 4
