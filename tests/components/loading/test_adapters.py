"""LoRA adapters, against what `peft` computes with the same ones."""

import shutil
import warnings

import pytest
import torch
from safetensors.torch import save_file

from stepgraph import (
    CSM,
    LM,
    CausalLM,
    CheckpointError,
    Dia2,
    Greedy,
    InputError,
    MagentaRT2,
    Qwen3TTS,
    StaticCache,
    Talker,
    TextRequest,
    YuE2,
)
from stepgraph.components.loading.weights import WeightReader
from tests import dialogues, music
from tests.language_models import save_tiny_lm
from tests.pipelines.models.csm.test_csm import save_tiny_csm
from tests.support import QUICK, TINY, edit_json, edit_tensors, results

peft = pytest.importorskip("peft")

TEXT = "The tide"
TOKENS = 12
PROJECTIONS = ["q_proj", "v_proj", "down_proj"]


def save_adapter(model, folder, **options):
    """Returns the model as `peft` runs it, with every trained tensor moved far enough to change its tokens."""
    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"):
        adapted = peft.get_peft_model(model, peft.LoraConfig(**{"r": 4, "target_modules": PROJECTIONS} | options))
        for weight in adapted.parameters():
            if weight.requires_grad:
                weight.data += 0.1 * torch.randn_like(weight)
        adapted.save_pretrained(folder)
    return adapted.eval()


def save_adapter_of_tensors(folder, shapes, base=None):
    """For a model that `peft` can't open here. Returns the product that each weight gains."""
    torch.manual_seed(0)
    tensors = {}
    products = {}
    for module, (outputs, inputs) in shapes.items():
        down = tensors[f"base_model.model.{module}.lora_A.weight"] = torch.randn(2, inputs)
        up = tensors[f"base_model.model.{module}.lora_B.weight"] = torch.randn(outputs, 2)
        products[module] = 3 * up @ down
    peft.LoraConfig(r=2, lora_alpha=6, base_model_name_or_path=base and str(base)).save_pretrained(folder)
    save_file(tensors, folder / "adapter_model.safetensors")
    return products


def tensor_of(model, name):
    return WeightReader(model.source, torch.device("cpu"), torch.float32).read(name)


def tokens_of(model):
    with LM(model, device="cpu", dtype="float32", sampler=Greedy(), cache=StaticCache(capacity=32)) as lm:
        request = TextRequest(TEXT, chat=False, min_frames=TOKENS, max_frames=TOKENS)
        return lm.generate(request).codes[:, 0].tolist()


@pytest.fixture
def adapted(tmp_path):
    """A tiny Llama in `base`, with its adapter in `adapter`."""
    save_adapter(save_tiny_lm(tmp_path / "base", "llama"), tmp_path / "adapter")
    return tmp_path


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("qwen3", {"target_modules": "all-linear", "lora_alpha": 16}),
        ("llama", {"use_rslora": True, "rank_pattern": {"v_proj": 2}, "alpha_pattern": {r"layers\.1\..*": 20}}),
        ("llama3", {"use_dora": True, "target_modules": ["q_proj", "embed_tokens"]}),
        ("llama-biased", {"bias": "all"}),
        # This family's head is tied to its table.
        ("llama", {"target_modules": ["lm_head"]}),
        ("llama", {"target_modules": ["embed_tokens"]}),
        ("llama", {"modules_to_save": ["embed_tokens", "norm"]}),
        ("llama", {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}),
        ("llama", {"target_modules": ["embed_tokens"], "ensure_weight_tying": True}),
    ],
)
def test_a_merged_adapter_gives_the_tokens_of_peft(tmp_path, family, options):
    original = save_adapter(save_tiny_lm(tmp_path / "base", family), tmp_path / "adapter", **options)
    base = CausalLM(tmp_path / "base")
    ids = torch.tensor([base.encode(TEXT, False)])
    lengths = {"min_new_tokens": TOKENS, "max_new_tokens": TOKENS}
    expected = original.generate(input_ids=ids, do_sample=False, **lengths)[0, -TOKENS:].tolist()
    assert tokens_of(CausalLM(tmp_path / "base", adapter=tmp_path / "adapter")) == expected != tokens_of(base)


def test_an_adapter_may_lie_beside_the_weights_or_name_its_base(adapted):
    expected = tokens_of(CausalLM(adapted / "base", adapter=adapted / "adapter"))
    with pytest.raises(CheckpointError, match="does not name its base"):
        CausalLM(adapted / "adapter")
    edit_json(adapted / "adapter" / "adapter_config.json", lambda c: c.update(base_model_name_or_path="../base"))
    shutil.copy(adapted / "base" / "config.json", adapted / "adapter")
    assert tokens_of(adapted / "adapter") == expected
    shutil.copytree(adapted / "adapter", adapted / "base", dirs_exist_ok=True)
    assert tokens_of(adapted / "base") == expected
    with pytest.raises(InputError, match="has an adapter of its own"):
        CausalLM(adapted / "base", adapter=adapted / "adapter")


def test_a_tokenizer_that_was_saved_with_the_adapter_is_used(adapted):
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(adapted / "base" / name, adapted / "adapter")
    (adapted / "adapter" / "chat_template.jinja").write_text("Q: {{ messages[0].content }}")
    model = CausalLM(adapted / "base", adapter=adapted / "adapter")
    assert model.decode(model.encode("Hi", True)) == "Q: Hi"


def test_csm_has_the_weights_that_peft_merges(tmp_path):
    original = save_adapter(save_tiny_csm(tmp_path / "base"), tmp_path / "adapter")
    edit_json(tmp_path / "adapter" / "adapter_config.json", lambda c: c.update(base_model_name_or_path="../base"))
    with pytest.raises(CheckpointError, match=r"codec_model\..* has no place"):
        CSM(tmp_path / "adapter")

    def as_trained(tensors):
        """Training never reaches the codec, so its B matrices stay zero."""
        for name, tensor in tensors.items():
            if "codec_model" in name and "lora_B" in name:
                tensor.zero_()

    edit_tensors(tmp_path / "adapter" / "adapter_model.safetensors", as_trained)
    merged = original.merge_and_unload().state_dict()
    model = Talker(tmp_path / "adapter", device="cpu").model
    for name in model.source.shapes:
        torch.testing.assert_close(tensor_of(model, name), merged[name])


def test_every_family_merges_an_adapter(tmp_path, yue2):
    for family, folder in [(Qwen3TTS, TINY), (Dia2, dialogues.MODEL), (YuE2, yue2)]:
        base = family(folder)
        modules = {n.removesuffix(".weight"): shape for n, shape in base.source.shapes.items() if "q_proj.weight" in n}
        products = save_adapter_of_tensors(tmp_path / family.__name__, modules, base=folder)
        model = family(tmp_path / family.__name__)
        assert products
        for module, product in products.items():
            name = f"{module}.weight"
            torch.testing.assert_close(tensor_of(model, name), tensor_of(base, name) + product)


def test_the_command_merges_an_adapter_that_was_trained_on_a_part_of_the_model(command, tmp_path):
    shapes = Qwen3TTS(TINY).source.shapes
    modules = {name: shapes[f"talker.{name}.weight"] for name in ("model.layers.0.mlp.down_proj", "codec_head")}
    save_adapter_of_tensors(tmp_path / "adapter", modules)
    assert command(*QUICK, "sampler=greedy", "hydra.run.dir=a")[0] == 0
    assert command(*QUICK, "sampler=greedy", "hydra.run.dir=b", "model.adapter=adapter")[0] == 0
    assert len({(folder / "codes.npy").read_bytes() for folder in results(tmp_path)}) == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"peft_type": "IA3"}, "its peft_type is 'IA3'"),
        ({"init_lora_weights": "pissa"}, "changes the base's weights"),
        ({"alora_invocation_tokens": [1]}, "it sets alora_invocation_tokens"),
        ({"trainable_token_indices": [1]}, "it sets trainable_token_indices"),
    ],
)
def test_a_kind_that_cannot_be_merged_is_refused(adapted, change, message):
    edit_json(adapted / "adapter" / "adapter_config.json", lambda config: config.update(change))
    with pytest.raises(CheckpointError, match=f"{message}.*merge_and_unload"):
        CausalLM(adapted / "base", adapter=adapted / "adapter")


def test_an_adapter_of_another_model_is_refused(adapted):
    save_tiny_lm(adapted / "other", "qwen3")
    with pytest.raises(CheckpointError, match=r"has shape \[56, 56\], not \[96, 56\]"):
        CausalLM(adapted / "other", adapter=adapted / "adapter")
    shutil.copytree(music.MODEL, adapted / "adapter", dirs_exist_ok=True)
    with pytest.raises(CheckpointError, match="PEFT can't adapt"):
        MagentaRT2(adapted / "adapter")
