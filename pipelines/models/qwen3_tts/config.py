"""The sizes, ids and tensors that a Qwen3-TTS config describes."""

from ....components.layers.config import DecoderConfig
from ....components.loading.config import RawConfig
from ....components.loading.weights import Shapes, biased_shapes
from .speaker_encoder import SpeakerEncoderConfig

CONTROL_IDS = 1024  # the end of the talker's vocabulary: a constant of the model, in no config
KINDS = ("custom_voice", "voice_design", "base")
PREDICTOR = "talker.code_predictor"
UNUSED_TENSORS = r"speaker_encoder\."


class Qwen3TTSConfig:
    def __init__(self, raw: RawConfig) -> None:
        raw.expect("model_type", "qwen3_tts")
        self.kind = raw.get("tts_model_type")
        if self.kind not in KINDS:
            raise raw.fault("tts_model_type", f"one of {', '.join(KINDS)}")
        talker = raw.section("talker_config")
        predictor = talker.section("code_predictor_config")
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

        self.text_ids = {
            name: raw.token_id(f"{name}_token_id", self.text_vocabulary)
            for name in ("im_start", "im_end", "tts_pad", "tts_bos", "tts_eos")
        }
        self.control_ids = {
            name: talker.token_id(f"codec_{name}_id", self.vocabulary)
            for name in ("pad", "bos", "eos_token", "think", "nothink", "think_bos", "think_eos")
        }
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
