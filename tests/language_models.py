"""Tiny language models that `transformers` makes and saves, and runs as the reference."""

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

SIZES = {"hidden_size": 56, "intermediate_size": 72, "num_attention_heads": 4, "num_key_value_heads": 2}
SIZES |= {"num_hidden_layers": 5}
LLAMA3_ROPE = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "original_max_position_embeddings": 32}
LLAMA3_ROPE |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
FAMILIES = {
    "llama": ("llama", SIZES | {"tie_word_embeddings": True}),
    "llama3": ("llama", SIZES | {"rope_parameters": LLAMA3_ROPE, "max_position_embeddings": 256}),
    "llama-biased": (
        "llama",
        SIZES | {"attention_bias": True, "mlp_bias": True, "rope_parameters": {"rope_type": "linear", "factor": 2.0}},
    ),
    "qwen2": ("qwen2", SIZES),
    "qwen2-sliding": ("qwen2", SIZES | {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 2}),
    "qwen3": ("qwen3", SIZES | {"head_dim": 24}),
    "gpt2": ("gpt2", {"n_embd": 48, "n_head": 3, "n_layer": 3, "n_positions": 96}),
}
START, END, END_OF_TURN, VOCABULARY = 256, 257, 258, 264
TEMPLATE = (
    "<s>{% for m in messages %}[{{ m.role }}] {{ m.content }}</turn>{% endfor %}{{ '>' * add_generation_prompt }}"
)


def save_tiny_lm(folder, family, *, template=TEMPLATE, shard_size="1GB"):
    """Returns the model. Its weights are large enough that each token depends on all of its context."""
    import transformers

    kind, sizes = FAMILIES[family]
    config = transformers.AutoConfig.for_model(
        kind, **sizes, vocab_size=VOCABULARY, bos_token_id=START, eos_token_id=END
    )
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    generator = torch.Generator().manual_seed(0)
    for name, weight in model.named_parameters():
        gain = weight.dim() == 1 and not name.endswith("bias")
        weight.data.normal_(float(gain), 0.2, generator=generator)
    model.generation_config.pad_token_id = END
    model.save_pretrained(folder, max_shard_size=shard_size)

    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({letter: number for number, letter in enumerate(letters)}, []))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    backend.add_special_tokens(["<s>", "<|endoftext|>", "</turn>"])
    backend.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", START)])
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token="<|endoftext|>", chat_template=template
    )
    tokenizer.save_pretrained(folder)
    return model


def reference_tokens(checkpoint, text, chat, count, **options):
    """`transformers`' greedy float32 tokens, without an end id, and their text."""
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint)
    turn = [{"role": "user", "content": text}]
    prompt = tokenizer.apply_chat_template(turn, add_generation_prompt=True) if chat else tokenizer(text)
    ids = torch.tensor([prompt["input_ids"]])
    output = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=count, do_sample=False, **options)
    tokens, ends = output[0, ids.shape[1] :].tolist(), model.generation_config.eos_token_id
    if tokens[-1] in (ends if isinstance(ends, list) else [ends]):
        tokens.pop()
    return tokens, tokenizer.decode(tokens, skip_special_tokens=True)
