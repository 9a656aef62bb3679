# Qwen3-TTS 1.7B VoiceDesign makes up the voice that `input.instruct` describes.

defaults:
  - qwen3_tts_1.7b.yaml
  - _self_

checkpoint: Qwen/Qwen3-TTS-12Hz-1.7B-VoiceDesign

dummy:
  checkpoint: Qwen/Qwen3-TTS-12Hz-1.7B-VoiceDesign
  config:
    tts_model_type: voice_design
