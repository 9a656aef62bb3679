"""The variants that Kyutai publishes. Their repositories hold no configs, so these are those of `pocket-tts` 4.0.1."""

from typing import Any, NamedTuple

GATED_REPOSITORY = "kyutai/pocket-tts"
OPEN_REPOSITORY = "kyutai/pocket-tts-without-voice-cloning"  # it also has the tokenizers and the voices
VOICES_REVISION = "a7056f505a4a8ca72d8b5fb1440071d6f1a35739"
VOICES = (
    *("alba", "anna", "azelma", "bill_boerst", "caro_davy", "charles", "cosette", "daan", "eponine", "estelle"),
    *("eve", "fantine", "george", "giovanni", "jane", "javert", "jean", "juergen", "lola", "marius", "mary"),
    *("michael", "paul", "peter_yearsley", "rafael", "stuart_bell", "vera"),
)


class Language(NamedTuple):
    """What the variants of one language share."""

    iso_codes: tuple[str, ...]
    default_voice: str
    replacements: dict[str, str]  # of the characters that its training texts lack
    removes_semicolons: bool = False


_APOSTROPHES = {"\u2018": "'", "\u2019": "'"}
_DASHES = {"\u2013": ",", "\u2014": ","}
_EUROPEAN = _APOSTROPHES | dict.fromkeys('"“”„«»()[]', "") | {"\u2013": ","}
LANGUAGES = {
    "english": Language(("en", "eng"), "alba", _APOSTROPHES),
    "dutch": Language(("nl", "nld", "dut"), "daan", _EUROPEAN),
    "french": Language(("fr", "fra", "fre"), "estelle", _EUROPEAN | {":": ","}, removes_semicolons=True),
    "german": Language(("de", "deu", "ger"), "juergen", _EUROPEAN | _DASHES, removes_semicolons=True),
    "italian": Language(("it", "ita"), "giovanni", _EUROPEAN),
    "portuguese": Language(("pt", "por"), "rafael", _EUROPEAN),
    "spanish": Language(("es", "spa"), "lola", _EUROPEAN | dict.fromkeys("¡¿", "")),
}


class SmallSizes(NamedTuple):
    """The sizes by which a small English variant differs from the others. The first two are sections of its config."""

    transformer: dict[str, int]
    flow: dict[str, Any]
    table_rank: int | None
    codec_filters: int
    codec_layers: int


class Variant(NamedTuple):
    """The commits at which a variant's files are, and its sizes."""

    weights: tuple[str, str]  # in the gated repository, and in the open one
    tokenizer: str
    layers: int = 6
    small: SmallSizes | None = None


_ENGLISH = ("db04f0e653473e5c7333c69686ac92b7460b0c1d", VOICES_REVISION)
_ENGLISH_24 = ("983151f13aaeab1b13c1e5e3c2c383d49a9edf3f", "e7205b6ee50e654a5ea19f0e9df2b0813b05e921")
_OTHERS = ("3e82814a68665eec246ff649b14c71331f955c06", "1e08e6a23401048648a9fdcfde2f89348215c2a7")
_EARLIER = ("2dd944b099d06bb9edbd221fef138685711d9bf0", "4e1e0a3e611c51c0b4ed8174fc10f32a54644303")
_ENGLISH_TOKENIZER = "00eac05ed3d16bdc3f6b5d598874019c34a89214"
_FRENCH_TOKENIZER = "8843db76457a91db32077edf8dfcd1c0e3e755fd"
_OTHER_TOKENIZER = _EARLIER[1]
_SMALL_TOKENIZER = "08ffc58775e62aad9409511b9591c9af626270f3"
_DRIFTING = {"depth": 4, "dim": 192, "type": "drifting"}
_SMALL = {
    "18m": SmallSizes({"d_model": 512, "num_heads": 8}, _DRIFTING, None, 32, 12),
    "7m": SmallSizes({"d_model": 224, "num_heads": 8, "attn_dim": 512, "num_kv_heads": 2}, _DRIFTING, 64, 32, 12),
    "2m": SmallSizes(
        {"d_model": 112, "num_heads": 3, "attn_dim": 192, "num_kv_heads": 1, "dim_feedforward": 96},
        {"depth": 4, "dim": 64, "type": "pointwise"},
        table_rank=32,
        codec_filters=24,
        codec_layers=4,
    ),
}
VARIANTS = {
    "english": Variant(_ENGLISH, _ENGLISH_TOKENIZER),
    "english_2026-09_24l": Variant(_ENGLISH_24, _ENGLISH_TOKENIZER, layers=24),
    **{
        f"english_{size}{tuning}_2026-10": Variant(_ENGLISH, _SMALL_TOKENIZER, layers=8, small=sizes)
        for size, sizes in _SMALL.items()
        for tuning in ("", "_refl")
    },
    "dutch": Variant(_OTHERS, _OTHER_TOKENIZER),
    "dutch_24l": Variant(_EARLIER, _OTHER_TOKENIZER, layers=24),
    "french": Variant(_OTHERS, _FRENCH_TOKENIZER),
    "french_24l": Variant(_OTHERS, _FRENCH_TOKENIZER, layers=24),
    "german": Variant(_OTHERS, _OTHER_TOKENIZER),
    "german_24l": Variant(_EARLIER, _OTHER_TOKENIZER, layers=24),
    "italian": Variant(_OTHERS, _OTHER_TOKENIZER),
    "italian_24l": Variant(_OTHERS, _OTHER_TOKENIZER, layers=24),
    "portuguese": Variant(_OTHERS, _OTHER_TOKENIZER),
    "portuguese_24l": Variant(_EARLIER, _OTHER_TOKENIZER, layers=24),
    "spanish": Variant(_OTHERS, _OTHER_TOKENIZER),
    "spanish_24l": Variant(_EARLIER, _OTHER_TOKENIZER, layers=24),
}


def language_of(variant: str) -> str | None:
    """Return the language that a variant's name begins with, if it is a published one."""
    name = variant.partition("_")[0]
    return name if name in LANGUAGES else None


def published_config(name: str) -> dict[str, Any]:
    """Return the config of one of the `VARIANTS`, with the keys of the makers' YAML files."""
    variant = VARIANTS[name]
    language = LANGUAGES[name.partition("_")[0]]
    folder = f"languages/{name}"
    tokenizer = "tokenizer.json" if variant.small is None else "tokenizer.model"
    config: dict[str, Any] = {
        "weights_path": f"hf://{GATED_REPOSITORY}/{folder}/model.safetensors@{variant.weights[0]}",
        "weights_path_without_voice_cloning": f"hf://{OPEN_REPOSITORY}/{folder}/model.safetensors@{variant.weights[1]}",
        "replace_characters": language.replacements,
        "remove_semicolons": language.removes_semicolons,
        "flow_lm": {
            "insert_bos_before_voice": True,
            "flow": {"depth": 6, "dim": 512},
            "transformer": {
                "d_model": 1024,
                "hidden_scale": 4,
                "max_period": 10_000,
                "num_heads": 16,
                "num_layers": variant.layers,
            },
            "lookup_table": {
                "n_bins": 4000,
                "tokenizer_path": f"hf://{OPEN_REPOSITORY}/{folder}/{tokenizer}@{variant.tokenizer}",
            },
        },
        "mimi": {
            "sample_rate": 24_000,
            "frame_rate": 12.5,
            "channels": 1,
            "inner_dim": 32,
            "seanet": _seanet(dimension=512, n_filters=64, kernel_size=7),
            "transformer": {"d_model": 512, "num_heads": 8, "num_layers": 2, "context": 250, "dim_feedforward": 2048},
            "quantizer": {"dimension": 32, "output_dimension": 512},
        },
    }
    if variant.small is not None:
        _shrink(config, variant.small)
    return config


def _shrink(config: dict[str, Any], sizes: SmallSizes) -> None:
    config["default_eos_threshold"] = -1.0
    config["replace_characters"] = _APOSTROPHES | _DASHES
    model = config["flow_lm"]
    model["z_dim"] = 64
    model["flow"] = sizes.flow
    model["transformer"] |= {"hidden_scale": 1, **sizes.transformer}
    model["lookup_table"]["rank"] = sizes.table_rank
    mimi = config["mimi"]
    mimi["quantizer"]["output_dimension"] = 128
    mimi["decoder_seanet"] = _seanet(dimension=128, n_filters=sizes.codec_filters, kernel_size=3)
    mimi["decoder_transformer"] = {
        "d_model": 128,
        "num_heads": 4,
        "num_layers": sizes.codec_layers,
        "context": 50,
        "dim_feedforward": 384,
    }


def _seanet(**sizes: int) -> dict[str, Any]:
    units = {"n_residual_layers": 1, "residual_kernel_size": 3, "dilation_base": 2, "compress": 2}
    return {**sizes, **units, "ratios": [6, 5, 4], "last_kernel_size": 3, "pad_mode": "constant"}
