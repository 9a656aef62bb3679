# This is the codec of Qwen3-TTS, which makes 24 kHz mono sound. Its snake activation is float32 under any
# `codec.dtype`.

_target_: stepgraph.Qwen3TTSCodec
# The codec's weights come from this hub id or folder. `null` is the `speech_tokenizer` folder of the model's
# checkpoint.
checkpoint: null
# The revision pins `codec.checkpoint` to a commit, a branch or a tag on the hub.
revision: null
# The codec computes in `float32` or `bfloat16`. `auto` is the model's dtype.
dtype: auto
# A chunk of a stream has at most this many frames, up to 256. The first chunk is one frame, and later ones double.
chunk_frames: 4

# Random weights take these sizes when the model comes with no files.
dummy:
  model_type: qwen3_tts_tokenizer_12hz
  decoder_config: {codebook_dim: 512, hidden_size: 512, intermediate_size: 1024, head_dim: 64}
