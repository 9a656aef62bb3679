# SpectroStream is the codec of Magenta RealTime 2, and is inside the model's own file. It makes 48 kHz stereo sound.

_target_: stepgraph.SpectroStream
dtype: float32
# A chunk of a stream has at most this many frames. More than 1 needs as many `input.frames_ahead`.
chunk_frames: 1
