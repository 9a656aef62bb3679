"""Has the makers' `pocket-tts` package write random checkpoints in its own layout, and speak with stepgraph's noise.

python -m benchmarks.pocket_reference    writes tests/data/pocket-tts again
"""

import hashlib
import io
import itertools
import json
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import sentencepiece
import tokenizers
import torch
import yaml
from pocket_tts import TTSModel, export_model_state
from pocket_tts.models.text_chunking import prepare_text_prompt
from pocket_tts.utils.config import CONFIGS_DIR
from safetensors.torch import save_file

from stepgraph.components.sampling.noise import noise_key, normal_noise
from stepgraph.pipelines.engine.latents import NOISE_CODEBOOK
from stepgraph.pipelines.models.pocket_tts.variants import VARIANTS
from tests.pocket import DATA, recording

STOPPING_SHARE = 0.2  # of a random checkpoint's frames
NEVER = -100.0  # as the bias of stopping
SENTENCES = [
    "The harbour was quiet that morning, and the first ferry left a long silver line on the water.",
    "Did Jack's six zebras vex you? No! We have 1234567890 of them; (it's \"true\"): yes-ish…",
]
TEXTS = [  # to prepare
    "hello there",
    "  two\nlines,   and spaces ;",
    "one two three four \u2014",
    '"Who?", she said: «it\u2019s me»',
    "¿qué tal (hoy); bien,”",
    'he said "stop."',
    "Wait… what \u2013 now?!",
    "[a list], 3.5",
]
CASES = {  # each has a checkpoint, a text, a seed, whether it clones, and options of the makers' `load_model`
    "speaker": ("lsd", "the ferry left", 1, False, {}),
    "long_text": ("lsd", "The harbour was quiet that morning,", 2, False, {}),
    "clone": ("lsd", "Did the first ferry leave the harbour?", 3, True, {}),
    "warm": ("lsd", "It\u2019s true!", 4, True, {"temp": 0.9}),
    "three_steps": ("lsd", "A silver line.", 5, False, {"sampler_decode_steps": 3, "eos_threshold": -3.5}),
    "drifting": ("drifting", "The water was quiet.", 6, False, {}),
    "pointwise": ("pointwise", "No zebras left that morning", 7, True, {}),
    "flow_matching": ("flow_matching", "Yes; no", 8, True, {"sampler_decode_steps": 16}),
}


def makers_config(variant: str) -> dict:
    return yaml.safe_load((CONFIGS_DIR / f"{variant}.yaml").read_text(encoding="utf-8"))


def write_tokenizer(folder: Path, table: dict) -> Path:
    """It knows the `SENTENCES`. Ids that it has no use for make up the table's size."""
    if table["tokenizer"] == "sentencepiece":
        model = io.BytesIO()
        spare = [f"<{number}>" for number in range(table["n_bins"] - 64)]
        options = {"vocab_size": table["n_bins"], "user_defined_symbols": spare, "model_type": "bpe", "minloglevel": 2}
        sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(SENTENCES), model_writer=model, **options)
        (folder / "tokenizer.model").write_bytes(model.getvalue())
        return folder / "tokenizer.model"
    words = [f"▁{word}" for word in SENTENCES[0].replace(",", "").replace(".", "").split()]
    pieces = list(dict.fromkeys(["<unk>", "▁", *"".join(SENTENCES).replace(" ", ""), *"AIYS", *words]))
    pieces += [f"<{number}>" for number in range(table["n_bins"] - len(pieces))]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.Unigram([(piece, -1.0) for piece in pieces], 0))
    tokenizer.pre_tokenizer, tokenizer.decoder = tokenizers.pre_tokenizers.Metaspace(), tokenizers.decoders.Metaspace()
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    return folder / "tokenizer.json"


def load(folder: Path, config: dict, **options) -> TTSModel:
    """The package takes a config's paths from the current folder, so it gets a copy with whole ones."""
    table = config["flow_lm"]["lookup_table"]
    whole = config | {"weights_path": config["weights_path"] and str(folder / config["weights_path"])}
    whole["flow_lm"] = config["flow_lm"] | {
        "lookup_table": table | {"tokenizer_path": str(folder / table["tokenizer_path"])}
    }
    path = folder / "whole.yaml"
    path.write_text(yaml.safe_dump(whole), encoding="utf-8")
    try:
        return TTSModel.load_model(config=path, **options)
    finally:
        path.unlink()


def without_weights(folder: Path, config: dict) -> TTSModel:
    folder.mkdir(parents=True, exist_ok=True)
    table = config["flow_lm"]["lookup_table"]
    table["tokenizer_path"] = write_tokenizer(folder, table).name
    config.update(weights_path=None, weights_path_without_voice_cloning=None)
    return load(folder, config)


def stop_logit(model: TTSModel, share: float) -> float:
    """Return the logit of stopping, less its bias, that this share of a text's frames is above."""
    logits = []
    head = model.flow_lm.out_eos
    head.bias.data.fill_(NEVER)
    with head.register_forward_hook(lambda _, __, logit: logits.append(logit.item() - NEVER)):
        state = model.get_state_for_audio_prompt(torch.from_numpy(recording(3, model.sample_rate))[None])
        model.generate_audio(state, "The ferry left the harbour.")
    return float(np.quantile(logits, 1 - share))


def write_checkpoint(folder: Path, config: dict, dtype: torch.dtype, voice_seconds: float) -> None:
    """Write `config.yaml`, its weights and its tokenizer, and the voice `alba`."""
    torch.manual_seed(0)
    model = without_weights(folder, config)
    tensors = model.state_dict()
    for name, tensor in tensors.items():  # many begin as constants, which would hide a mistake
        if name.endswith(("speaker_proj_weight", "input_linear.weight", "out_eos.weight")):
            tensor.normal_(0, 2 * tensor.shape[1] ** -0.5)
        elif name.endswith("scale"):
            tensor.uniform_(0.3, 1)
        elif name.startswith("mimi.") and tensor.dim() == 3:
            tensor.mul_(1.3)
        elif tensor.dim() == 1 and not name.endswith("freqs"):
            tensor.add_(0.1 * torch.randn_like(tensor))
    tensors["flow_lm.out_eos.bias"].fill_(model.eos_threshold - stop_logit(model, STOPPING_SHARE))
    save_file({name: tensor.to(dtype) for name, tensor in tensors.items()}, folder / "model.safetensors")
    config["weights_path"] = "model.safetensors"
    (folder / "config.yaml").write_text(yaml.safe_dump(config, allow_unicode=True), encoding="utf-8")
    model = load(folder, config)
    (folder / "embeddings").mkdir(exist_ok=True)
    audio = torch.from_numpy(recording(voice_seconds, model.sample_rate))[None]
    export_model_state(model.get_state_for_audio_prompt(audio), folder / "embeddings" / "alba.safetensors")


def tiny_config(kind: str) -> dict:
    """The kinds with no time have the shape of the small variants, and `flow_matching` has a config's rare keys."""
    is_small = kind in ("drifting", "pointwise")
    config = makers_config("english_7m_2026-10" if is_small else "english")
    model, mimi = config["flow_lm"], config["mimi"]
    model["flow"] = {"depth": 2, "dim": 16, "type": kind}
    model["transformer"].update(d_model=32, num_heads=2, num_layers=2, hidden_scale=2)
    model["lookup_table"].update(dim=32, n_bins=96)
    mimi.update(sample_rate=8000, inner_dim=8, outer_dim=32, quantizer={"dimension": 8, "output_dimension": 32})
    mimi["seanet"].update(dimension=32, n_filters=2, ratios=[5, 4, 2])
    stack = {"num_heads": 2, "num_layers": 1, "context": 40, "dim_feedforward": 24}
    mimi["transformer"].update(stack, d_model=32, input_dimension=32, output_dimensions=[32])
    if is_small:
        model["z_dim"] = 12
        model["transformer"].update(attn_dim=48, num_heads=3, num_kv_heads=1, dim_feedforward=24)
        model["lookup_table"]["rank"] = 6
        mimi.update(outer_dim=16, quantizer={"dimension": 8, "output_dimension": 16})
        mimi["decoder_seanet"].update(dimension=16, n_filters=4, ratios=[5, 4, 2])
        mimi["decoder_transformer"].update(stack, d_model=16, input_dimension=16, output_dimensions=[16], context=9)
    if kind == "flow_matching":
        model["insert_bos_before_voice"] = False
        config.update(
            pad_with_spaces_for_short_inputs=True, remove_semicolons=True, model_recommended_frames_after_eos=2
        )
    return config


def speak(folder: Path, text: str, seed: int, clones: bool, options: dict) -> dict[str, np.ndarray]:
    """Return the latents and the sound that the package makes from the noise of this seed."""
    model = load(folder, yaml.safe_load((folder / "config.yaml").read_text(encoding="utf-8")), **options)
    voice = torch.from_numpy(recording())[None] if clones else folder / "embeddings" / "alba.safetensors"
    state = model.get_state_for_audio_prompt(voice)
    frames = itertools.count(-1)  # it also draws once for the text's prefill

    def fill(noise: torch.Tensor, mean: float, std: float) -> None:
        counter = torch.tensor([[noise_key(seed)]]), torch.tensor([[next(frames)]]), NOISE_CODEBOOK
        noise.copy_(std * normal_noise(*counter, torch.arange(noise.shape[1])))

    latents = []
    forward = model.flow_lm.forward
    model.flow_lm.forward = lambda **inputs: latents.append(forward(**inputs)) or latents[-1]
    with mock.patch("torch.nn.init.normal_", fill):
        audio = model.generate_audio(state, text).numpy()
    kept = latents[1 : 1 + len(audio) // model.mimi.frame_size]
    assert len(kept) < len(latents) - 1, "the speech was cut, and did not end by itself"
    return {"latents": torch.cat([latent for latent, _ in kept]).numpy(), "audio": audio}


def describe_variant(variant: str, scratch: Path) -> dict:
    """Return what stepgraph must know of a published variant."""
    config = makers_config(variant)
    addresses = [config["weights_path"], config["weights_path_without_voice_cloning"]]
    addresses.append(config["flow_lm"]["lookup_table"]["tokenizer_path"])
    with torch.device("meta"), mock.patch("torch.nn.Module.to", lambda module, device: module):
        model = without_weights(scratch, config)
    rules = False, model.remove_semicolons, True, True, model.replace_characters
    shapes = sorted((name, list(tensor.shape)) for name, tensor in model.state_dict().items())
    attention = model.flow_lm.transformer.layers[0].self_attn
    codec_attention = model.mimi.decoder_transformer.transformer.layers[0].self_attn
    return {
        "addresses": addresses,
        "tensors": [len(shapes), hashlib.sha256(json.dumps(shapes).encode()).hexdigest()],
        "values": [model.temp, model.eos_threshold, model.flow_lm.flow_type, attention.num_heads],
        "codec": [codec_attention.num_heads, codec_attention.context],
        "prepared": [prepare_text_prompt(text, *rules)[0] for text in TEXTS],
    }


def main() -> None:
    for kind in sorted({case[0] for case in CASES.values()}):
        write_checkpoint(DATA / kind, tiny_config(kind), torch.bfloat16, voice_seconds=2.9)
    cases = {}
    for name, (kind, text, seed, clones, options) in CASES.items():
        np.savez(DATA / f"{name}.npz", **speak(DATA / kind, text, seed, clones, options))
        cases[name] = {"checkpoint": kind, "text": text, "seed": seed, "clones": clones, **options}
    with tempfile.TemporaryDirectory() as scratch:
        variants = {name: describe_variant(name, Path(scratch)) for name in VARIANTS}
    for name, values in {"cases": cases, "variants": {"texts": TEXTS} | variants}.items():
        lines = (f" {json.dumps(key)}: {json.dumps(value, ensure_ascii=False)}" for key, value in values.items())
        (DATA / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


if __name__ == "__main__":
    main()
