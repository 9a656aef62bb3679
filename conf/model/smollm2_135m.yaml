_target_: stepgraph.CausalLM
checkpoint: HuggingFaceTB/SmolLM2-135M-Instruct # a hub id or a folder of any Llama, Qwen2 or Qwen3 model
revision: null
adapter: null # a LoRA adapter to merge: a hub id or a folder
weights: checkpoint # checkpoint, random
quantize: null # int8: round the projections while loading

# The shapes that random weights take in place of this one checkpoint. Any other gives its own.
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
