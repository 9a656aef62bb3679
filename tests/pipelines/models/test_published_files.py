"""Files as their makers publish them: keys left out, tied tables, and other engines' spellings."""

import json
import shutil

import numpy as np
import pytest
import torch

from stepgraph import (
    CSM,
    LM,
    CausalLM,
    Dia2,
    Greedy,
    Mimi,
    Qwen3TTS,
    Qwen3TTSCodec,
    TextRequest,
    YuE2,
    YuE2VAE,
)
from stepgraph.components.codecs.mimi_config import MimiConfig
from stepgraph.components.codecs.oobleck import OobleckConfig
from stepgraph.components.codecs.qwen3_tts import Qwen3TTSCodecConfig
from stepgraph.components.loading.checkpoint import RawConfig
from tests import dialogues, songs
from tests.language_models import reference_tokens, save_tiny_lm
from tests.support import (
    TINY_BASE,
    TINY_CODEC,
    assert_same_speech,
    case_output,
    case_request,
    edit_json,
    edit_tensors,
    tiny_talker,
)

# What each original takes for a key that is left out, as its source has it.
QWEN_STACK = {"hidden_size": 1024, "num_attention_heads": 16, "hidden_act": "silu", "rms_norm_eps": 1e-6}
QWEN_STACK |= {"rope_theta": 10000, "attention_bias": False}
QWEN_PREDICTOR = QWEN_STACK | {"vocab_size": 2048, "intermediate_size": 3072, "num_hidden_layers": 5}
QWEN_PREDICTOR |= {"num_key_value_heads": 8, "head_dim": 128}
QWEN_TALKER = QWEN_STACK | {
    "intermediate_size": 2048,
    "num_hidden_layers": 20,
    "num_key_value_heads": 2,
    "head_dim": 64,
}
QWEN_TALKER |= {"num_code_groups": 32, "text_hidden_size": 2048, "code_predictor_config": QWEN_PREDICTOR}
QWEN_TALKER |= {"codec_pad_id": 4196, "codec_bos_id": 4197, "codec_eos_token_id": 4198, "codec_think_id": 4202}
QWEN_TALKER |= {"codec_nothink_id": 4203, "codec_think_bos_id": 4204, "codec_think_eos_id": 4205}
QWEN = {"im_start_token_id": 151644, "im_end_token_id": 151645, "tts_pad_token_id": 151671}
QWEN |= {"tts_bos_token_id": 151672, "tts_eos_token_id": 151673, "talker_config": QWEN_TALKER}
QWEN |= {"speaker_encoder_config": {"enc_dim": 1024, "sample_rate": 24000, "mel_dim": 128, "enc_se_channels": 128}}
QWEN_DECODER = {"codebook_size": 2048, "hidden_size": 1024, "latent_dim": 1024, "rope_theta": 10000, "head_dim": 64}
QWEN_DECODER |= {"num_attention_heads": 16, "num_key_value_heads": 16, "sliding_window": 72, "hidden_act": "silu"}
QWEN_DECODER |= {"intermediate_size": 3072, "rms_norm_eps": 1e-5, "num_hidden_layers": 8, "num_quantizers": 16}
QWEN_DECODER |= {"upsample_rates": [8, 5, 4, 3], "upsampling_ratios": [2, 2], "decoder_dim": 1536}
DIA2_DATA = {"text_zero_token_id": 7, "audio_pad_token_id": 2049, "audio_bos_token_id": 2048, "second_stream_ahead": 0}
DIA2_MODEL = {"rope_min_timescale": 1, "rope_max_timescale": 10000, "normalization_layer_epsilon": 1e-5}
DIA2_MODEL |= {"linear": {"mlp_activations": ["silu", "linear"]}, "decoder": {"low_rank_dim": None}}
DIA2_MODEL |= {"depformer": {"apply_rope": True, "text_embedding": True, "mlp_activations": ["silu", "linear"]}}
DIA2 = {"data": DIA2_DATA, "model": DIA2_MODEL, "runtime": {"max_context_steps": 1500, "weights_schedule": [0, 1]}}
YUE2 = {"hidden_size": 2048, "num_hidden_layers": 28, "num_attention_heads": 16, "num_key_value_heads": 8}
YUE2 |= {"head_dim": 128, "intermediate_size": 6144, "vocab_size": 184704, "rms_norm_eps": 1e-6, "rope_theta": 1000000}
YUE2 |= {"max_position_embeddings": 24576, "latent_dim": 64, "max_latent_frames": 24576, "timestep_shift": 1.0}
VAE = {"out_channels": 2, "channels": 64, "c_mults": [1, 2, 4, 8, 16, 32], "strides": [2, 2, 4, 4, 5, 6]}
VAE |= {"latent_dim": 64, "use_snake": True, "snake_type": "vanilla", "use_filter": False, "final_tanh": False}


def merged(config, defaults):
    nested = {key: merged(value, defaults[key]) for key, value in config.items() if isinstance(defaults.get(key), dict)}
    return defaults | config | nested


def described(value):
    """All that was read from a config, but for the config itself."""
    if hasattr(value, "__dict__") and type(value).__name__ != "RawConfig":
        return {key: described(item) for key, item in vars(value).items()}
    return None if type(value).__name__ == "RawConfig" else value


def assert_defaults(read, required, defaults):
    assert described(read(required)) == described(read(merged(required, defaults)))


def random_model(kind, config):
    return kind("none/such", weights="random", dummy={"checkpoint": "none/such", "config": config})


def defaults_of_transformers(model_type):
    from transformers import AutoConfig

    return json.loads(AutoConfig.for_model(model_type).to_json_string(use_diff=False))


@pytest.mark.parametrize("model_type", ["llama", "qwen2", "qwen3"])
def test_a_language_model_takes_the_defaults_of_transformers(model_type):
    def read(config):
        model = random_model(CausalLM, config)
        return described(model.config), model.end_ids

    assert_defaults(read, {"model_type": model_type}, defaults_of_transformers(model_type))


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "llama", "num_attention_heads": 8, "hidden_size": 64},
        {"model_type": "qwen2", "num_attention_heads": 64, "use_sliding_window": True},
        {"model_type": "qwen2", "use_sliding_window": True, "sliding_window": None},
        {"model_type": "qwen3", "num_attention_heads": 8, "num_key_value_heads": None},
    ],
)
def test_defaults_that_follow_other_keys_do_as_in_transformers(config):
    from transformers import AutoConfig

    full = json.loads(AutoConfig.for_model(**config).to_json_string(use_diff=False))
    assert random_model(CausalLM, config).config.decoder == random_model(CausalLM, full).config.decoder


def test_csm_and_mimi_take_the_defaults_of_transformers():
    def read(config):
        model = random_model(CSM, config)
        return model.backbone, model.depth, model.source.shapes, Mimi().open(model.codec).source.shapes

    assert_defaults(read, {"model_type": "csm"}, defaults_of_transformers("csm"))
    assert_defaults(
        lambda c: MimiConfig(RawConfig(c, ""), 32), {"model_type": "mimi"}, defaults_of_transformers("mimi")
    )


def test_qwen3_tts_and_its_codec_take_the_original_s_defaults():
    def read_codec(config):
        codec = Qwen3TTSCodecConfig(RawConfig(config, ""))
        return described(codec), described(codec.encoder())

    talker = {"text_vocab_size": 151936, "vocab_size": 5120}  # the default ids lie beyond the default vocabulary
    required = {"model_type": "qwen3_tts", "tts_model_type": "base", "talker_config": talker}
    assert_defaults(lambda config: random_model(Qwen3TTS, config).config, required, QWEN)
    required = {"model_type": "qwen3_tts_tokenizer_12hz", "decoder_config": {"codebook_dim": 512}}
    encoder = defaults_of_transformers("mimi")
    assert_defaults(
        read_codec, required, {"output_sample_rate": 24000, "decoder_config": QWEN_DECODER, "encoder_config": encoder}
    )


def test_dia2_takes_the_original_s_defaults():
    stack = {"n_layer": 1, "n_embd": 16, "n_hidden": 16, "gqa_query_heads": 2, "kv_heads": 2, "gqa_head_dim": 8}
    data = {"channels": 5, "text_vocab_size": 99, "audio_vocab_size": 2050, "action_vocab_size": 2}
    data |= {"text_pad_token_id": 3, "text_new_word_token_id": 2, "delay_pattern": [1, 2, 2]}
    required = {"data": data, "model": {"decoder": stack, "depformer": stack}, "runtime": {}}
    assert_defaults(lambda config: random_model(Dia2, config).config, required, DIA2)


def test_yue2_and_its_vae_take_the_published_values():
    assert_defaults(lambda config: random_model(YuE2, config).config, {"model_type": "yue2"}, YUE2)
    defaults = {"sample_rate": 48000, "decoder_config": VAE}
    assert_defaults(lambda config: OobleckConfig(RawConfig(config, "")), {"model_type": "yue2_vae"}, defaults)


def without(config, defaults):
    for key, default in defaults.items():
        if isinstance(default, dict) and isinstance(config.get(key), dict):
            without(config[key], default)
        elif key != "model_type" and config.get(key) == default:
            config.pop(key, None)


def stripped(folder, defaults, tmp_path):
    copy = shutil.copytree(folder, tmp_path / folder.name)
    edit_json(copy / "config.json", lambda config: without(config, defaults))
    assert json.loads((copy / "config.json").read_text()) != json.loads((folder / "config.json").read_text())
    return copy


def test_checkpoints_without_their_default_keys_give_the_originals_output(tmp_path, yue2):
    mimi = defaults_of_transformers("mimi") | {"rope_theta": 10000}
    codec = stripped(
        TINY_CODEC, {"output_sample_rate": 24000, "decoder_config": QWEN_DECODER, "encoder_config": mimi}, tmp_path
    )
    talker = tiny_talker(stripped(TINY_BASE, QWEN, tmp_path), codec=Qwen3TTSCodec(codec))
    assert_same_speech([talker.generate(case_request("clone_long_reference"))], *case_output("clone_long_reference"))

    model, codec = stripped(dialogues.MODEL, DIA2, tmp_path), Mimi(stripped(dialogues.MIMI, mimi, tmp_path))
    dialogues.assert_as_original(
        dialogues.tiny_dialogue(model, codec=codec).generate(dialogues.case_request("plain")), "plain"
    )

    vae = stripped(songs.VAE, {"sample_rate": 48000, "decoder_config": VAE | {"final_tanh": True}}, tmp_path)
    song = songs.tiny_song(stripped(yue2, YUE2, tmp_path), codec=YuE2VAE(vae))
    songs.assert_as_original(song.generate(songs.case_request("min_length")), "min_length")


def tokens_of(folder):
    with LM(folder, sampler=Greedy(), device="cpu") as lm:
        output = lm.generate(TextRequest("Far out at sea", chat=False, max_frames=8))
        return output.codes[:, 0].tolist(), lm.info.weight_bytes


def test_a_tied_file_may_hold_either_tensor_or_both_and_a_head_that_differs_is_used(tmp_path):
    table_name, head_name, file = "model.embed_tokens.weight", "lm_head.weight", tmp_path / "model.safetensors"
    table = save_tiny_lm(tmp_path, "llama").model.embed_tokens.weight.data
    edit_json(tmp_path / "config.json", lambda config: config.update(tie_word_embeddings=True))
    other = torch.from_numpy(np.random.default_rng(0).normal(0, 0.2, table.shape)).float()
    outputs = []
    for stored in (
        {table_name: table},
        {head_name: table},
        {table_name: table, head_name: table},
        {table_name: table, head_name: other},
    ):

        def store(tensors, stored=stored):
            tensors.pop(table_name, None), tensors.pop(head_name, None)
            tensors.update({name: tensor.clone() for name, tensor in stored.items()})

        edit_tensors(file, store)
        outputs.append(tokens_of(tmp_path))
        assert outputs[-1][0] == reference_tokens(tmp_path, "Far out at sea", False, 8)[0]
    assert outputs[0] == outputs[1] == outputs[2]
    assert (outputs[3][0] != outputs[0][0], outputs[3][1] - outputs[0][1]) == (True, table.nbytes)


@pytest.mark.parametrize(("written", "meant"), [(-1, 0), (50.0, 50), (0, 0), (-1.0, 0)])
def test_top_k_loads_as_other_engines_write_it(checkpoint, written, meant):
    edit_json(checkpoint / "generation_config.json", lambda c: c.update(top_k=written, subtalker_top_k=written))
    assert [(type(own.top_k), own.top_k) for own in Qwen3TTS(checkpoint).sampling.values()] == [(int, meant)] * 2
