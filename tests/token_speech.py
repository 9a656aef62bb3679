"""Small checkpoints in the official layouts of Orpheus and SNAC, and what their originals make."""

import json
import warnings
from contextlib import nullcontext

import torch
from tokenizers import AddedToken, Tokenizer, models, pre_tokenizers, processors

from stepgraph import SNAC, Orpheus, StaticCache, Talker
from tests.support import composed

with warnings.catch_warnings(action="ignore"):  # torch's, that it uses TorchScript
    import snac

PUBLISHED = composed("model=orpheus_3b")
SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2}
FIRST_ADDED, FIRST_CODE, END_OF_SPEECH = 128_000, 128_266, 128_258


def save_orpheus(folder, **config):
    """All but its width and depth is the published one's."""
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    config = PUBLISHED["model"]["dummy"]["config"] | SIZES | config
    LlamaForCausalLM(LlamaConfig(**config, initializer_range=0.25)).save_pretrained(folder)
    vocabulary = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *(f"unused{n}" for n in range(256, FIRST_ADDED))]
    tokenizer = Tokenizer(models.BPE({token: n for n, token in enumerate(vocabulary)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.add_special_tokens(["<|begin_of_text|>", *(f"<|reserved_{n}|>" for n in range(255))])
    tokenizer.add_tokens([AddedToken(f"<custom_token_{n}>", special=False) for n in range(20)])
    start = [("<|begin_of_text|>", FIRST_ADDED)]
    tokenizer.post_processor = processors.TemplateProcessing("<|begin_of_text|> $A", special_tokens=start)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text("{}")
    return folder


def save_snac(folder, **config):
    """With the published rates and levels. Its weights have the old names of `weight_norm`, as those do."""
    torch.manual_seed(0)
    config = PUBLISHED["codec"]["dummy"] | {"encoder_dim": 1, "decoder_dim": 32} | config
    old_names = {"parametrizations.weight.original0": "weight_g", "parametrizations.weight.original1": "weight_v"}
    tensors = snac.SNAC(**config).state_dict()
    for new, old in old_names.items():
        tensors = {name.replace(new, old): tensor for name, tensor in tensors.items()}
    folder.mkdir(exist_ok=True)
    torch.save(tensors, folder / "pytorch_model.bin")
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def tiny_orpheus(folder, device="cpu", **options):
    defaults = {"codec": SNAC(folder / "snac"), "cache": StaticCache(capacity=160), "dtype": "float32"}
    return Talker(Orpheus(folder), device=device, **defaults | options)


@torch.inference_mode()
def original_sound(folder, frames, noise=None):
    """As the original parts a frame's codes among the levels."""
    frames = torch.from_numpy(frames)
    levels = [frames[:, columns].reshape(1, -1) for columns in ([0], [1, 4], [2, 3, 5, 6])]
    original = snac.SNAC.from_pretrained(str(folder))
    with noise or nullcontext():
        return original.decode(levels)[0, 0].numpy()
