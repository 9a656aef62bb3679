"""The sizes and tensors that a config of the `pocket-tts` package describes."""

import math

from ....components.codecs.latent_mimi import LatentMimiConfig, kyutai_transformer
from ....components.errors import InputError
from ....components.loading.checkpoint import RawConfig
from ....components.loading.weights import Shapes, biased_shapes

FLOW = "flow_lm.flow_net"
TEXT_TABLE, TEXT_PROJECTION = "flow_lm.conditioner.embed.weight", "flow_lm.conditioner.proj.weight"
FIRST_LATENT, BEFORE_VOICE = "flow_lm.bos_emb", "flow_lm.bos_before_voice"
FRAME_INPUT, VOICE_INPUT = "flow_lm.input_linear.weight", "flow_lm.speaker_proj_weight"
FINAL_NORM, BOTTLENECK, STOP = "flow_lm.out_norm", "flow_lm.z_proj.weight", "flow_lm.out_eos"
TIME_FEATURES = 256
FLOW_TIMES = {"lsd": 2, "flow_matching": 1, "drifting": 0, "pointwise": 0}  # that each kind of head is told
FLOW_MATCHING_STEPS = 16  # the fewest that the makers advise for that kind


class PocketTTSConfig:
    """`flow_steps` and `stop_threshold` are the user's, and None is the config's own."""

    def __init__(self, raw: RawConfig, flow_steps: int | None = None, stop_threshold: float | None = None) -> None:
        raw = raw.with_defaults(default_temperature=0.3, default_eos_threshold=-4.0)
        model = raw.section("flow_lm")
        table, flow = model.section("lookup_table"), model.section("flow").with_defaults(type="lsd")
        for part in (model, raw.section("mimi")):
            if "weights_path" in part:
                raise part.fault("weights_path", "left out, with all the weights in the file of weights_path")
        self.mimi = LatentMimiConfig(raw.section("mimi"))
        self.backbone = kyutai_transformer(model.section("transformer"), "flow_lm.transformer")
        self.latent_width = self.mimi.latent_width
        self.vocabulary = table.size("n_bins")
        self.table_rank = table.size("rank") if "rank" in table else None
        self.bottleneck = model.size("z_dim") if "z_dim" in model else None  # between the backbone and both heads
        self.marks_voice = bool(model.get("insert_bos_before_voice"))
        self.temperature = raw.sampling("default_", {"temperature": 0.3}).temperature

        self.flow_type = flow.get("type")
        if not isinstance(self.flow_type, str) or self.flow_type not in FLOW_TIMES:
            raise flow.fault("type", f"one of {', '.join(FLOW_TIMES)}")
        self.flow_width = flow.size("dim")
        self.flow_blocks = flow.size("depth")
        self.flow_times = FLOW_TIMES[self.flow_type]
        self.flow_steps = flow_steps or (FLOW_MATCHING_STEPS if self.flow_type == "flow_matching" else 1)
        if self.flow_steps > 1 and not self.flow_times:
            raise InputError(f"model.flow_steps is {flow_steps}, and this variant's head takes one step. Leave it out.")

        self.stop_threshold = raw.get("default_eos_threshold") if stop_threshold is None else stop_threshold
        if type(self.stop_threshold) not in (int, float) or not math.isfinite(self.stop_threshold):
            raise raw.fault("default_eos_threshold", "a number")

    def shapes(self) -> Shapes:
        """Return the tensors of the model, without those of its codec."""
        width = self.backbone.width
        condition = self.bottleneck or width
        shapes = {
            TEXT_TABLE: (self.vocabulary + 1, self.table_rank or width),  # the last row is for padding
            FIRST_LATENT: (self.latent_width,),
            FRAME_INPUT: (width, self.latent_width),
            VOICE_INPUT: (width, self.latent_width),
            **self.backbone.shapes(),
            **biased_shapes(FINAL_NORM, width),
            **biased_shapes(STOP, 1, condition),
            **self._flow_shapes(condition),
        }
        if self.table_rank is not None:
            shapes[TEXT_PROJECTION] = (width, self.table_rank)
        if self.bottleneck is not None:
            shapes[BOTTLENECK] = (self.bottleneck, width)
        if self.marks_voice:
            shapes[BEFORE_VOICE] = (1, 1, width)
        return shapes

    def _flow_shapes(self, condition: int) -> Shapes:
        width = self.flow_width
        shapes = biased_shapes(f"{FLOW}.cond_embed", width, condition)
        shapes |= biased_shapes(f"{FLOW}.input_proj", width, self.latent_width)
        for number in range(self.flow_times):
            embedder = f"{FLOW}.time_embed.{number}"
            shapes |= {f"{embedder}.freqs": (TIME_FEATURES // 2,), f"{embedder}.mlp.3.alpha": (width,)}
            shapes |= biased_shapes(f"{embedder}.mlp.0", width, TIME_FEATURES)
            shapes |= biased_shapes(f"{embedder}.mlp.2", width, width)
        for number in range(self.flow_blocks):
            block = f"{FLOW}.res_blocks.{number}"
            shapes |= biased_shapes(f"{block}.in_ln", width)
            shapes |= biased_shapes(f"{block}.mlp.0", width, width)
            shapes |= biased_shapes(f"{block}.mlp.2", width, width)
            shapes |= biased_shapes(f"{block}.adaLN_modulation.1", 3 * width, width)
        shapes |= biased_shapes(f"{FLOW}.final_layer.adaLN_modulation.1", 2 * width, width)
        return shapes | biased_shapes(f"{FLOW}.final_layer.linear", self.latent_width, width)
