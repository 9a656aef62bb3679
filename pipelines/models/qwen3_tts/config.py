"""The sizes, ids and tensors that a Qwen3-TTS config describes."""

from typing import Any

from ....components.layers.config import DecoderConfig
from ....components.loading.checkpoint import RawConfig
from ....components.loading.weights import Shapes, biased_shapes
from .speaker_encoder import SpeakerEncoderConfig

CONTROL_IDS = 1024  # the end of the talker's vocabulary: a constant of the model, in no config
KINDS = ("custom_voice", "voice_design", "base")
PREDICTOR = "talker.code_predictor"
# The original's defaults.
TEXT_IDS = {"im_start": 151644, "im_end": 151645, "tts_pad": 151671, "tts_bos": 151672, "tts_eos": 151673}
CODEC_IDS = {"pad": 4196, "bos": 4197, "eos_token": 4198, "think": 4202, "nothink": 4203}
CODEC_IDS |= {"think_bos": 4204, "think_eos": 4205}
STACK: dict[str, Any] = {"hidden_size": 1024, "num_attention_heads": 16, "hidden_act": "silu"}
STACK |= {"rms_norm_eps": 1e-6, "rope_theta": 10_000}
TALKER_DEFAULTS = STACK | {"vocab_size": 3072, "intermediate_size": 2048, "num_hidden_layers": 20}
TALKER_DEFAULTS |= {"num_key_value_heads": 2, "num_code_groups": 32, "text_hidden_size": 2048}
TALKER_DEFAULTS |= {f"codec_{name}_id": number for name, number in CODEC_IDS.items()}
PREDICTOR_DEFAULTS = STACK | {"vocab_size": 2048, "intermediate_size": 3072, "num_hidden_layers": 5}
PREDICTOR_DEFAULTS |= {"num_key_value_heads": 8, "head_dim": 128}


class Qwen3TTSConfig:
    def __init__(self, raw: RawConfig) -> None:
        raw.expect("model_type", "qwen3_tts")
        self.kind = raw.get("tts_model_type")
        if self.kind not in KINDS:
            raise raw.fault("tts_model_type", f"one of {', '.join(KINDS)}")
        talker = raw.section("talker_config").with_defaults(**TALKER_DEFAULTS)
        predictor = talker.section("code_predictor_config").with_defaults(**PREDICTOR_DEFAULTS)
        self.takes_instruction = self.kind != "base" and raw.get("tts_model_size") != "0b6"
        self.talker = DecoderConfig.from_config(talker, "talker.model", head_norms=True)
        self.predictor = DecoderConfig.from_config(predictor, f"{PREDICTOR}.model", head_norms=True)
        self.projects_to_predictor = self.talker.width != self.predictor.width
        self.codebooks = talker.size("num_code_groups", 2)
        self.vocabulary = talker.size("vocab_size", CONTROL_IDS + 1)
        self.first_codes = self.vocabulary - CONTROL_IDS  # the ids below this are sound
        self.depth_vocabulary = predictor.size("vocab_size")
        self.text_vocabulary = talker.size("text_vocab_size")
        self.text_width = talker.size("text_hidden_size")

        raw = raw.with_defaults(**{f"{name}_token_id": number for name, number in TEXT_IDS.items()})
        self.text_ids = {name: raw.token_id(f"{name}_token_id", self.text_vocabulary) for name in TEXT_IDS}
        self.control_ids = {name: talker.token_id(f"codec_{name}_id", self.vocabulary) for name in CODEC_IDS}
        self.language_ids = talker.token_ids("codec_language_id", self.vocabulary)
        self.speaker_ids = talker.token_ids("spk_id", self.vocabulary) if self.kind == "custom_voice" else {}
        if self.kind == "custom_voice" and not self.speaker_ids:
            raise talker.fault("spk_id", "a mapping with at least one speaker")
        self.speaker_encoder = None
        if self.kind == "base":  # a fine-tuned checkpoint keeps the encoder's config, and drops its tensors
            self.speaker_encoder = SpeakerEncoderConfig(raw.section("speaker_encoder_config"), self.talker.width)
        dialects = talker.get("spk_is_dialect", {})
        if not isinstance(dialects, dict) or any(
            str(d).lower() not in self.language_ids for d in dialects.values() if d
        ):
            raise talker.fault("spk_is_dialect", "a mapping of speakers to false or to a name in codec_language_id")
        self.dialects = {speaker.lower(): dialect.lower() for speaker, dialect in dialects.items() if dialect}

    def shapes(self) -> Shapes:
        width, depth_width = self.talker.width, self.predictor.width
        shapes: Shapes = {
            "talker.model.text_embedding.weight": (self.text_vocabulary, self.text_width),
            "talker.model.codec_embedding.weight": (self.vocabulary, width),
            "talker.codec_head.weight": (self.vocabulary, width),
            **biased_shapes("talker.text_projection.linear_fc1", self.text_width, self.text_width),
            **biased_shapes("talker.text_projection.linear_fc2", width, self.text_width),
            **self.talker.shapes(),
            **self.predictor.shapes(),
            **(self.speaker_encoder.shapes() if self.speaker_encoder else {}),
        }
        for j in range(self.codebooks - 1):
            shapes[f"{PREDICTOR}.model.codec_embedding.{j}.weight"] = (self.depth_vocabulary, width)
            shapes[f"{PREDICTOR}.lm_head.{j}.weight"] = (self.depth_vocabulary, depth_width)
        if self.projects_to_predictor:
            shapes |= biased_shapes(f"{PREDICTOR}.small_to_mtp_projection", depth_width, width)
        return shapes
