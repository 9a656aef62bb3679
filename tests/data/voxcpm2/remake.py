"""Writes this folder with the makers' package: `pip install voxcpm==2.0.3`, then `python -m tests.data.voxcpm2.remake`.

Their classes declare the tensors, their loader reads the checkpoint back, and their `generate` makes each case.
"""

import hashlib
import json
from itertools import count
from pathlib import Path
from unittest.mock import patch

import numpy as np
import soundfile
import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers
from transformers import LlamaTokenizerFast
from voxcpm import VoxCPM
from voxcpm.cli import build_final_text
from voxcpm.model.voxcpm2 import VoxCPM2Model, VoxCPMConfig
from voxcpm.modules.audiovae import AudioVAEV2

from benchmarks.voxcpm_peer import makers_config
from stepgraph.components.sampling.noise import noise_key, normal_noise
from stepgraph.pipelines.engine.latents import NOISE_CODEBOOK

HERE = Path(__file__).parent
CHECKPOINT = HERE / "checkpoint"
RATE, FRAME = 8000, 160  # of the small encoder: samples a second, and samples a frame
FACTORS = [1.0, 1.1, 1.3, 1.7, 2.5, 4.0, 7.0, 9.0]
LOCAL_STACK = {"ffn_dim": 40, "num_heads": 4, "num_layers": 2, "kv_channels": 16}
CONFIG = {
    "architecture": "voxcpm2",
    "lm_config": {
        **{"bos_token_id": 1, "eos_token_id": 2, "vocab_size": 400, "rms_norm_eps": 1e-5, "rope_theta": 10000},
        **{"hidden_size": 48, "intermediate_size": 56, "num_hidden_layers": 2, "max_position_embeddings": 512},
        **{"num_attention_heads": 4, "num_key_value_heads": 2, "kv_channels": 16},
        **{"use_mup": False, "scale_emb": 12, "dim_model_base": 256, "scale_depth": 1.4},
        "rope_scaling": {
            "type": "longrope",
            "long_factor": FACTORS[::-1],
            "short_factor": FACTORS,
            "original_max_position_embeddings": 512,
        },
    },
    **{"patch_size": 4, "feat_dim": 6, "scalar_quantization_latent_dim": 5, "scalar_quantization_scale": 9},
    **{"residual_lm_num_layers": 1, "residual_lm_no_rope": True},
    "encoder_config": {"hidden_dim": 24, **LOCAL_STACK},
    "dit_config": {"hidden_dim": 32, **LOCAL_STACK, "mean_mode": False, "cfm_config": {"solver": "euler"}},
    "audio_vae_config": {
        **{"encoder_dim": 4, "encoder_rates": [2, 5, 4], "latent_dim": 6, "sample_rate": RATE},
        **{"decoder_dim": 40, "decoder_rates": [4, 6, 5], "out_sample_rate": 24000},
        "sr_bin_boundaries": [20000, 30000, 40000],
    },
    **{"max_length": 512, "device": "cpu", "dtype": "float32"},
}
RECORDED = "His brother."
CASES = {
    "plain": {"text": "The ferry left\nat  noon."},
    "chinese": {"text": "你好，世界 你好世界 é."},
    "designed": {"text": "The boat came back.", "instruct": "A calm voice"},
    "cloned": {"text": "The boat came back.", "ref_audio": "recording.wav"},
    "styled": {"text": "The ferry left.", "ref_audio": "recording.wav", "instruct": "slowly"},
    "continued": {"text": "The ferry left.", "ref_audio": "recording.wav", "ref_text": RECORDED},
}
FRAMES = range(6, 15)  # of a case that is kept
MARGIN = 2e-4  # by which no value of a kept case comes near the quantizer's or the stop's threshold


def write_tokenizer():
    """A Llama's kind of BPE, with tokens for whole Chinese words."""
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = pre_tokenizers.Metaspace()
    texts = [*(" ".join(case["text"].split()) for case in CASES.values()), "a你好 a世界"]
    learner.train_from_iterator([text.replace("é", "") for text in texts], trainers.BpeTrainer(vocab_size=75))
    learnt = json.loads(learner.to_str())["model"]
    special = ["<unk>", "<s>", "</s>"]
    tokens = [*special, *(f"<0x{byte:02X}>" for byte in range(256)), *learnt["vocab"]]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    merges = list(map(tuple, learnt["merges"]))
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.add_special_tokens(special)
    tokenizer.save(str(CHECKPOINT / "tokenizer.json"), pretty=False)
    settings = {"tokenizer_class": "LlamaTokenizer", "unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
    (CHECKPOINT / "tokenizer_config.json").write_text(json.dumps(settings) + "\n")


def declared(config):
    """Return the tensors of the makers' two files for a config."""
    config = VoxCPMConfig.model_validate(config)
    vae = AudioVAEV2(config.audio_vae_config)
    model = VoxCPM2Model(config, LlamaTokenizerFast.from_pretrained(CHECKPOINT), vae, device="cpu")
    own = {name: tensor for name, tensor in model.state_dict().items() if not name.startswith("audio_vae.")}
    return own, vae.state_dict()


def write_weights():
    """No tensor keeps its first values, which are often all ones or all zeros."""
    torch.manual_seed(0)
    own, vae = declared(CONFIG)
    for name, tensor in (own | vae).items():
        if name.endswith(("norm.weight", "alpha", "scale_embed.weight")):
            tensor.uniform_(0.6, 1.4)
        elif name.endswith("weight_g"):
            tensor.uniform_(0.4, 0.9)
        elif name.endswith(("bias", "bias_embed.weight")):
            tensor.normal_(0, 0.1)
        elif tensor.is_floating_point():
            tensor.normal_(0, tensor.shape[-1] ** -0.5)
    vae["decoder.sr_cond_model.3.scale_embed.weight"][1, :2] = torch.tensor([0.0, -0.5])
    vae["decoder.model.6.weight_g"].fill_(0.15)  # so that the sound is not clipped
    vae["encoder.block.0.weight_g"].mul_(10)  # so that the recording outweighs the biases
    save_file({name: tensor.bfloat16() for name, tensor in own.items()}, CHECKPOINT / "model.safetensors")
    torch.save({"state_dict": vae}, CHECKPOINT / "audiovae.pth")
    (CHECKPOINT / "config.json").write_text(json.dumps(CONFIG, indent=2) + "\n")


def write_real_tensors():
    """For each of the two files at the published sizes: its number of tensors, and a hash of their names and shapes."""
    with torch.device("meta"), patch("voxcpm.modules.minicpm4.MiniCPMModel.setup_cache"):
        files = dict(zip(["model", "audiovae"], declared(makers_config()), strict=True))
    unused = [name for name in files["audiovae"] if "fc_logvar" in name or "sr_bin_boundaries" in name]
    summary = {"unused": unused}
    for file, tensors in files.items():
        listed = sorted((name, tuple(tensor.shape)) for name, tensor in tensors.items() if name not in unused)
        summary[file] = {"tensors": len(tensors), "sha256": hashlib.sha256(repr(listed).encode()).hexdigest()}
    (HERE / "real_tensors.json").write_text(json.dumps(summary, indent=2) + "\n")


def generate(reference, case, seed):
    """Return the latents and the sound of a case under stepgraph's noise, and whether it keeps its `MARGIN`."""
    model = reference.tts_model
    frames = count()
    latents, margins = [], []

    def noise(shape, **_):
        _, width, patch_size = shape
        place = torch.tensor([[noise_key(seed)]]), torch.tensor([[next(frames)]])
        return normal_noise(*place, NOISE_CODEBOOK, torch.arange(width * patch_size)).view(1, patch_size, width).mT

    hooks = [
        model.feat_decoder.register_forward_hook(lambda _, __, out: latents.append(out[0].T.flatten())),
        model.stop_head.register_forward_hook(lambda _, __, out: margins.append(out.diff().abs().min())),
        model.fsq_layer.in_proj.register_forward_hook(
            lambda _, __, out: margins.append((out.tanh() * 9 % 1 - 0.5).abs().min())
        ),
    ]
    voice = {"reference_wav_path": str(HERE / case["ref_audio"])} if "ref_audio" in case else {}
    if "ref_text" in case:
        voice["prompt_text"] = case["ref_text"]
        voice["prompt_wav_path"] = voice["reference_wav_path"] = str(HERE / "left_padded.wav")
    with patch("torch.randn", noise):
        text = build_final_text(case["text"], case.get("instruct"))
        audio = reference.generate(text, **voice, max_len=FRAMES.stop, retry_badcase=False)
    for hook in hooks:
        hook.remove()
    return torch.stack(latents).numpy(), audio, min(margins) > MARGIN


def write_cases():
    speech, rate = soundfile.read(HERE.parent / "small-voice" / "recording.wav", dtype="float32")
    clip = speech[rate // 5 :: rate // RATE][: 35 * FRAME - 57]
    soundfile.write(HERE / "recording.wav", clip, RATE)
    soundfile.write(HERE / "left_padded.wav", np.pad(clip, (-len(clip) % FRAME, 0)), RATE)
    reference = VoxCPM(str(CHECKPOINT), enable_denoiser=False, optimize=False, device="cpu")
    requests, arrays = {}, {}
    for name, case in CASES.items():
        for seed in range(200):
            latents, audio, has_margin = generate(reference, case, seed)
            if len(latents) in FRAMES and has_margin:
                break
        else:
            raise SystemExit(f"No seed suits the case {name}. Change its text.")
        requests[name] = case | {"seed": seed}
        arrays |= {f"{name}.latents": latents, f"{name}.audio": audio}
    (HERE / "left_padded.wav").unlink()
    (HERE / "cases.json").write_text(json.dumps(requests, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
    np.savez_compressed(HERE / "outputs.npz", **arrays)


if __name__ == "__main__":
    CHECKPOINT.mkdir(exist_ok=True)
    write_tokenizer()
    write_weights()
    write_real_tensors()
    write_cases()
