# Qwen3-TTS 1.7B Base clones the voice of `input.ref_audio`, or speaks in a saved `input.voice`.

defaults:
  - qwen3_tts_1.7b.yaml
  - _self_

checkpoint: Qwen/Qwen3-TTS-12Hz-1.7B-Base

dummy:
  checkpoint: Qwen/Qwen3-TTS-12Hz-1.7B-Base
  config:
    tts_model_type: base
    speaker_encoder_config:
      enc_dim: 2048
