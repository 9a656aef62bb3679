"""The sizes, ids and tensors that a Dia2 config describes."""

from dataclasses import replace

import torch

from ....components.layers.config import DecoderConfig, LayerNames, attention_sizes
from ....components.loading.checkpoint import RawConfig
from ....components.loading.weights import Shapes

BACKBONE, DEPTH = "transformer", "depformer"
TEXT_STREAMS = 2
GATED_SILU = ["silu", "linear"]
NAMES = LayerNames(attention_norm="pre_norm", attention="attn", mlp_norm="post_norm", up=("wi",), down="wo")


class Dia2Config:
    """The defaults are the original's, for keys that a config leaves out."""

    def __init__(self, raw: RawConfig) -> None:
        data = raw.section("data").with_defaults(text_zero_token_id=7, second_stream_ahead=0)
        runtime = raw.section("runtime")
        model = raw.section("model").with_defaults(
            linear={}, rope_min_timescale=1, rope_max_timescale=10_000, normalization_layer_epsilon=1e-5
        )
        self.codebooks = data.size("channels", TEXT_STREAMS + 2) - TEXT_STREAMS
        self.text_vocabulary, self.vocabulary = data.size("text_vocab_size"), data.size("audio_vocab_size", 3)
        data.expect("action_vocab_size", 2)
        self.pad, self.new_word, self.zero = (
            data.token_id(f"text_{name}_token_id", self.text_vocabulary) for name in ("pad", "new_word", "zero")
        )
        data = data.with_defaults(audio_bos_token_id=self.vocabulary - 2, audio_pad_token_id=self.vocabulary - 1)
        self.audio_bos = data.token_id("audio_bos_token_id", self.vocabulary)
        self.codes = min(self.audio_bos, data.token_id("audio_pad_token_id", self.vocabulary))  # ids that are sound
        self.words_ahead = data.size("second_stream_ahead", 0)
        self.delays = data.sizes("delay_pattern")  # with its default of none, the original makes no sound
        if len(self.delays) != self.codebooks:
            raise data.fault("delay_pattern", f"one delay for each of the {self.codebooks} codebooks")

        runtime = runtime.with_defaults(weights_schedule=list(range(self.codebooks - 1)), max_context_steps=1500)
        self.context = runtime.size("max_context_steps")  # steps, a prefix included
        self.schedule = runtime.sizes("weights_schedule", at_least=0)  # each depth stage's set of weights
        if len(self.schedule) != self.codebooks - 1:
            raise runtime.fault("weights_schedule", f"one entry for each of the {self.codebooks - 1} depth stages")

        decoder, depth = model.section("decoder"), model.section("depformer")
        depth = depth.with_defaults(apply_rope=True, text_embedding=True)
        for section in (model.section("linear"), depth):
            section.with_defaults(mlp_activations=GATED_SILU).expect("mlp_activations", GATED_SILU)
        depth.expect("kv_heads", depth.size("gqa_query_heads"))
        self.backbone = _stack(model, decoder, BACKBONE, rope=True)
        stack = _stack(model, depth, DEPTH, rope=bool(depth.get("apply_rope")))
        self.depth_sets = {}
        for n in sorted(set(self.schedule)):
            names = replace(NAMES, attention="self_attention", qkv=(f"in_proj.{n}",), attention_out=f"out_proj.{n}")
            self.depth_sets[n] = replace(stack, names=names)
        self.depth_width, self.depth_reads_text = stack.width, bool(depth.get("text_embedding"))
        self._text_width = decoder.with_defaults(low_rank_dim=self.backbone.width).size("low_rank_dim")

    def shapes(self) -> Shapes:
        width, depth_width = self.backbone.width, self.depth_width
        shapes = self.backbone.shapes() | self._text_shapes(BACKBONE, self._text_width, width)
        shapes[f"{BACKBONE}.action_head.weight"] = (2, width)
        shapes[f"{BACKBONE}.cb0_head.weight"] = (self.vocabulary, width)
        shapes |= {f"{BACKBONE}.audio_embeds.{n}.weight": (self.vocabulary, width) for n in range(self.codebooks)}
        for n, stack in self.depth_sets.items():
            shapes |= stack.shapes() | {f"{DEPTH}.depformer_in.{n}.weight": (depth_width, width)}
        for stage in range(self.codebooks - 1):
            for kind in ("audio_embeds", "logits"):
                shapes[f"{DEPTH}.{kind}.{stage}.weight"] = (self.vocabulary, depth_width)
        return shapes | (self._text_shapes(DEPTH, depth_width, depth_width) if self.depth_reads_text else {})

    def _text_shapes(self, stack: str, inner: int, width: int) -> Shapes:
        projections = {f"{stack}.text_embed.{stream}_proj.weight": (width, inner) for stream in ("main", "second")}
        return {f"{stack}.text_embed.embedding.weight": (self.text_vocabulary, inner), **projections}


def _stack(model: RawConfig, sizes: RawConfig, prefix: str, rope: bool) -> DecoderConfig:
    heads, kv_heads, head_dim = attention_sizes(sizes, "gqa_query_heads", "kv_heads", "gqa_head_dim")
    shortest, longest = model.number("rope_min_timescale"), model.number("rope_max_timescale")
    timescales = shortest * (longest / shortest) ** (torch.arange(0, head_dim, 2, device="cpu").float() / head_dim)
    layers = sizes.size("n_layer")
    return DecoderConfig(
        prefix=prefix,
        layers=layers,
        width=sizes.size("n_embd"),
        heads=heads,
        kv_heads=kv_heads,
        head_dim=head_dim,
        mlp=sizes.size("n_hidden"),
        eps=model.number("normalization_layer_epsilon"),
        frequencies=tuple((rope / timescales).tolist()),
        head_norms=True,
        windows=(None,) * layers,
        scale=1.0,
        names=NAMES,
    )
