# Qwen3-TTS 0.6B Base clones the voice of `input.ref_audio`, or speaks in a saved `input.voice`.

defaults:
  - qwen3_tts_0.6b.yaml
  - _self_

checkpoint: Qwen/Qwen3-TTS-12Hz-0.6B-Base

dummy:
  checkpoint: Qwen/Qwen3-TTS-12Hz-0.6B-Base
  config:
    tts_model_type: base
    speaker_encoder_config:
      enc_dim: 1024
