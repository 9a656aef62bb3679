# SmolLM2 135M Instruct is a small language model, for `pipeline=lm`.

_target_: stepgraph.CausalLM
# The weights come from this hub id or folder, which may hold any Llama, Qwen2 or Qwen3 model in safetensors.
checkpoint: HuggingFaceTB/SmolLM2-135M-Instruct
revision: null
adapter: null
weights: checkpoint
quantize: null

dummy:
  checkpoint: HuggingFaceTB/SmolLM2-135M-Instruct
  config:
    model_type: llama
    num_hidden_layers: 30
    hidden_size: 576
    intermediate_size: 1536
    num_attention_heads: 9
    num_key_value_heads: 3
    rms_norm_eps: 1.0e-5
    rope_theta: 100000
    vocab_size: 49152
    tie_word_embeddings: true
    eos_token_id: 2
