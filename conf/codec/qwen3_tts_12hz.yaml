_target_: stepgraph.Qwen3TTSCodec
checkpoint: null # a hub id or a folder; null: the speech_tokenizer folder of the model's checkpoint
revision: null
dtype: auto # the model's
chunk_frames: 4 # a stream's first chunk is one frame, and later ones double up to this

# The shapes that random weights take when the model comes with no files.
dummy:
  model_type: qwen3_tts_tokenizer_12hz
  decoder_config: {codebook_dim: 512, hidden_size: 512, intermediate_size: 1024, head_dim: 64}
