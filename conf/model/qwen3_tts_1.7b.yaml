# Qwen3-TTS 1.7B CustomVoice has the built-in voices, and speaks in the style of `input.instruct`.

defaults:
  - qwen3_tts_0.6b.yaml
  - _self_

checkpoint: Qwen/Qwen3-TTS-12Hz-1.7B-CustomVoice

dummy:
  checkpoint: Qwen/Qwen3-TTS-12Hz-1.7B-CustomVoice
  config:
    tts_model_size: "1b7"
    talker_config:
      hidden_size: 2048
      intermediate_size: 6144
