"""The sizes and tensors of Magenta RealTime 2. It has no config file, so its sizes are read off its tensors' shapes."""

import re
from typing import Any

from ....components.codecs.spectrostream import QUANTIZER
from ....components.loading.checkpoint import RawConfig
from ....components.loading.weights import FoundShapes, Shapes

DECODER, ENCODER = "params/depthformer/decoder", "params/depthformer/encoder/body"
EMBEDDING, DEPTH_BODY = f"{DECODER}/decoder_embedding/embedding/embedding", f"{DECODER}/depth_body"
STYLE = f"{ENCODER}/layers_1/branched_mulan_embedder/mulan_embedder"
OTHER_CONTROLS = f"{ENCODER}/layers_1/branched_regular_embedder/regular_embedder/embedding"
# Constants of the model, the same in every size.
RESERVED_IDS, EPS, SOFT_CAP = 6, 1e-6, 30.0
STYLE_LEVELS, STYLE_CODES, PITCHES = 12, 1024, 128
CONTROL_OFFSET = RESERVED_IDS + 1  # added to a control's value, of which -1 is the lowest
STYLE_ROWS = STYLE_CODES + CONTROL_OFFSET
CHANNEL_ROWS = (*[11] * PITCHES, 9, 47, 47, 15)  # notes, drums, and the three guidance tokens
OTHER_CONTROL_ROWS = 1536  # their sum, padded


class StackConfig:
    def __init__(self, raw: RawConfig, name: str, source_width: int | None) -> None:
        """With a `source_width` its layers have cross-attention, and sinks."""
        sizes, self.source_width = raw.section(name), source_width
        self.layers, self.width, self.mlp = (sizes.size(key) for key in ("layers", "width", "mlp"))
        self.heads, self.head_dim = sizes.size("heads"), sizes.size("head_dim", 2)
        self.prefixes = [_layer_prefix(name, n) for n in range(self.layers)]

    def layer_shapes(self) -> Shapes:
        width, heads = self.width, (self.heads, self.head_dim)
        shapes: Shapes = {"ffn/ffn_layer1/kernel": (width, self.mlp), "ffn/ffn_layer1/bias": (self.mlp,)}
        shapes |= {"ffn/ffn_layer2/kernel": (self.mlp, width), "ffn/ffn_layer2/bias": (width,)}
        attentions = {"self_attention": width} | ({"cross_attention": self.source_width} if self.source_width else {})
        for branch, source_width in attentions.items():
            shapes[f"{branch}/attention/per_dim_scale"] = (self.head_dim,)
            shapes[f"{branch}/attention/query_projection/kernel"] = (width, *heads)
            shapes[f"{branch}/output_projection/kernel"] = (width, *heads)
            for kind in ("key", "value"):
                shapes[f"{branch}/attention/{kind}_projection/kernel"] = (source_width, *heads)
                if self.source_width:
                    shapes[f"{branch}/attention/sink_{kind}_embeddings"] = (1, *heads)
        return shapes | {f"{b}/{side}_norm/scale": (width,) for b in (*attentions, "ffn") for side in ("pre", "post")}

    def shapes(self) -> Shapes:
        return {f"{prefix}/{name}": shape for prefix in self.prefixes for name, shape in self.layer_shapes().items()}


class MagentaConfig:
    def __init__(self, raw: RawConfig) -> None:
        self.control_width, self.style_width = raw.size("control_width"), raw.size("style_width")
        self.codebooks, self.codes = raw.size("codebooks", 2), raw.size("codes")
        self.temporal = StackConfig(raw, "temporal", self.control_width)
        self.depth = StackConfig(raw, "depth", None)

    def shapes(self) -> Shapes:
        vocabulary, width = RESERVED_IDS + self.codebooks * self.codes, self.depth.width
        return {
            EMBEDDING: (vocabulary, self.temporal.width),
            f"{DEPTH_BODY}/depth_input_adapter/kernel": (self.temporal.width, width),
            **{f"{DEPTH_BODY}/final_ln/{name}": (width,) for name in ("scale", "bias")},
            f"{DEPTH_BODY}/to_logits/kernel": (width, vocabulary),
            f"{DEPTH_BODY}/to_logits/bias": (vocabulary,),
            **{f"{ENCODER}/encoder_ln/{name}": (self.control_width,) for name in ("scale", "bias")},
            f"{STYLE}/mulan_dequantizer/embedding": (STYLE_LEVELS * STYLE_ROWS, self.style_width),
            f"{STYLE}/depth_input_adapter/kernel": (self.style_width, self.control_width),
            OTHER_CONTROLS: (OTHER_CONTROL_ROWS, self.control_width),
            **self.temporal.shapes(),
            **self.depth.shapes(),
        }


def sizes_of(found: FoundShapes) -> dict[str, Any]:
    """The config that `MagentaConfig` takes."""
    codes = found(QUANTIZER, 3)[1]
    style_width, control_width = found(f"{STYLE}/depth_input_adapter/kernel", 2)
    sizes: dict[str, Any] = {"codes": codes, "codebooks": (found(EMBEDDING, 2)[0] - RESERVED_IDS) // max(codes, 1)}
    for stack in ("temporal", "depth"):
        first = _layer_prefix(stack, 0)
        width, heads, head_dim = found(f"{first}/self_attention/attention/query_projection/kernel", 3)
        layers = {match[1] for name in found.shapes if (match := re.match(_layer_prefix(stack, r"(\d+)/"), name))}
        sizes[stack] = {"layers": len(layers), "width": width, "heads": heads, "head_dim": head_dim}
        sizes[stack]["mlp"] = found(f"{first}/ffn/ffn_layer1/kernel", 2)[1]
    return sizes | {"style_width": style_width, "control_width": control_width}


def _layer_prefix(stack: str, number: int | str) -> str:
    return f"{DECODER}/{stack}_body/transformer/x_layers_{number}"
