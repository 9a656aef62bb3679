# Qwen3-TTS 0.6B CustomVoice speaks ten languages in nine built-in voices. The speakers are `aiden`, `dylan`, `eric`,
# `ono_anna`, `ryan`, `serena`, `sohee`, `uncle_fu` and `vivian`. The languages are `chinese`, `english`, `french`,
# `german`, `italian`, `japanese`, `korean`, `portuguese`, `russian` and `spanish`. With the language `auto` or
# `chinese`, `dylan` and `eric` speak their dialects.

_target_: stepgraph.Qwen3TTS
# The weights come from this hub id or folder. The model's sizes, speakers and languages come from its files.
checkpoint: Qwen/Qwen3-TTS-12Hz-0.6B-CustomVoice
# The revision pins `model.checkpoint` to a commit, a branch or a tag on the hub.
revision: null
# The LoRA adapter at this hub id or folder is merged into the weights while they load.
adapter: null
# `checkpoint` loads the trained weights. `random` takes seeded random ones at the real sizes, which is enough for a
# benchmark and makes only noise.
weights: checkpoint
# `int8` rounds the layers' projections and the heads while they load. `null` keeps the checkpoint's own weights.
quantize: null

# Random weights take these sizes in place of the default checkpoint, so they need no download. Any other checkpoint
# gives its own.
dummy:
  checkpoint: Qwen/Qwen3-TTS-12Hz-0.6B-CustomVoice
  config:
    model_type: qwen3_tts
    tts_model_type: custom_voice
    tts_model_size: "0b6"
    im_start_token_id: 151644
    im_end_token_id: 151645
    tts_pad_token_id: 151671
    tts_bos_token_id: 151672
    tts_eos_token_id: 151673
    talker_config:
      num_hidden_layers: 28
      hidden_size: 1024
      intermediate_size: 3072
      <<: &block
        num_attention_heads: 16
        num_key_value_heads: 8
        head_dim: 128
        hidden_act: silu
        rms_norm_eps: 1.0e-6
        rope_theta: 1000000
      vocab_size: 3072
      text_vocab_size: 151936
      text_hidden_size: 2048
      num_code_groups: 16
      code_predictor_config:
        num_hidden_layers: 5
        hidden_size: 1024
        intermediate_size: 3072
        <<: *block
        vocab_size: 2048
      codec_pad_id: 2148
      codec_bos_id: 2149
      codec_eos_token_id: 2150
      codec_think_id: 2154
      codec_nothink_id: 2155
      codec_think_bos_id: 2156
      codec_think_eos_id: 2157
      codec_language_id:
        {english: 2050, german: 2053, spanish: 2054, chinese: 2055, japanese: 2058, french: 2061,
         sichuan_dialect: 2062, korean: 2064, russian: 2069, italian: 2070, portuguese: 2071, beijing_dialect: 2074}
      spk_id:
        {aiden: 2861, sohee: 2864, ono_anna: 2873, eric: 2875, dylan: 2878, uncle_fu: 3010, ryan: 3061,
         vivian: 3065, serena: 3066}
      spk_is_dialect: {eric: sichuan_dialect, dylan: beijing_dialect}
