"""Finding a model's PEFT adapter, and checking that its config is of a kind that can be merged."""

import logging
import math
import os
import re
from collections.abc import Sequence
from pathlib import Path

from ..errors import CheckpointError, InputError, brief
from .chat_tokenizer import TOKENIZER_FILES
from .checkpoint import CONFIG, GENERATION_CONFIG, SHARD_INDEX, WEIGHTS, Checkpoint, RawConfig
from .content_ids import id_of_folder
from .hub import is_listed
from .tokenizer import JSON_TOKENIZER_FILES

log = logging.getLogger(__name__)

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
MERGE_REMEDY = "Merge it with PEFT's `merge_and_unload()`, and give the folder that `save_pretrained()` then writes."
# With any of these keys set, an adapter does something other than add a product of two matrices to a weight.
UNMERGED_KEYS = (
    *("alora_invocation_tokens", "arrow_config", "kasa_config", "layer_replication", "lora_bias", "monteclora_config"),
    *("target_parameters", "trainable_token_indices", "use_bdlora", "use_qalora"),
)
PLAIN_INITIALIZATIONS = (True, False, "gaussian", "eva", "orthogonal")  # PiSSA and the like change the base's weights


class Adapter:
    """A LoRA adapter in the layout that PEFT saves. Making one checks its config, and downloads it if need be."""

    def __init__(self, origin: Checkpoint) -> None:
        self.name = origin.name
        self._config = RawConfig.read(origin.find(ADAPTER_CONFIG) / ADAPTER_CONFIG).with_defaults(lora_alpha=8)
        self._check_kind()
        remedy = "save it with `safe_serialization=True` if its weights are in another format"
        self.folder = origin.find(ADAPTER_CONFIG, ADAPTER_WEIGHTS, optional=TOKENIZER_FILES, remedy=remedy)
        self.weights_path = self.folder / ADAPTER_WEIGHTS

    def has_tokenizer(self, files: Sequence[str]) -> bool:
        """Says whether the tokenizer that it was trained with is saved beside it, in the `files` that a model reads."""
        names = set(files) - {GENERATION_CONFIG} or JSON_TOKENIZER_FILES
        return all((self.folder / name).is_file() for name in names)

    @property
    def base_name(self) -> object:
        return self._config.get("base_model_name_or_path")

    def base(self) -> Checkpoint:
        """Returns the checkpoint that it names. A relative path is from the working folder, or else from its own."""
        name = self.base_name
        if not isinstance(name, str) or not name:
            raise CheckpointError(
                f"The adapter '{self.name}' does not name its base. "
                "Give the base as model.checkpoint, and the adapter as model.adapter."
            )
        if not Path(name).is_dir() and (self.folder / name).is_dir():
            name = str(self.folder / name)
        key = f"base_model_name_or_path in {self.folder / ADAPTER_CONFIG}"
        return Checkpoint(key, name, self._config.get("revision"))

    def scale_of(self, module: str, rank: int) -> float:
        """Returns what a module's product is multiplied by. The first pattern that ends its name gives its alpha."""
        patterns = self._config.section("alpha_pattern")
        try:
            matches = [key for key in self._config.get("alpha_pattern", {}) if re.match(rf"(.*\.)?({key})$", module)]
        except re.error:
            raise self._config.fault("alpha_pattern", "a mapping from regular expressions to numbers") from None
        alpha = patterns.number(matches[0]) if matches else self._config.number("lora_alpha")
        return alpha / (math.sqrt(rank) if self._config.get("use_rslora") else rank)

    def content_id(self) -> str:
        return id_of_folder(self.folder, (ADAPTER_CONFIG, ADAPTER_WEIGHTS))

    def refusal(self, fault: str) -> CheckpointError:
        """`fault` goes on from "since"."""
        return CheckpointError(f"The adapter '{self.name}' can't be merged, since {fault}. {MERGE_REMEDY}")

    def _check_kind(self) -> None:
        kind = self._config.get("peft_type")
        if kind != "LORA":
            raise self.refusal(f"its peft_type is {brief(kind)}, and not 'LORA'")
        for key in UNMERGED_KEYS:
            if self._config.get(key):
                raise self.refusal(f"it sets {key}")
        initialization = self._config.get("init_lora_weights", True)
        if initialization not in PLAIN_INITIALIZATIONS:
            raise self.refusal(f"its init_lora_weights is {brief(initialization)}, which changes the base's weights")


def find_base_and_adapter(
    checkpoint: Checkpoint, named_adapter: str | os.PathLike | None = None
) -> tuple[Checkpoint, Adapter | None]:
    """Returns the checkpoint that has the full weights, and the adapter to merge into them, if there is one.

    `checkpoint` may hold weights, weights with an adapter beside them, or only an adapter that names its base.
    """
    named = None if named_adapter is None else Adapter(Checkpoint("model.adapter", named_adapter))
    if not _has_adapter(checkpoint):
        if named:
            _warn_of_another_base(named, checkpoint)
        return checkpoint, named
    own = Adapter(checkpoint)
    if named and named.folder.resolve() != own.folder.resolve():
        raise InputError(f"model.adapter is set, and '{checkpoint.name}' has an adapter of its own. Give only one.")
    if _has_full_weights(checkpoint):
        return checkpoint, own
    base = own.base()
    if _has_adapter(base):
        raise own.refusal(f"its base '{base.name}' has an adapter too")
    return base, own


def refuse_adapter(checkpoint: Checkpoint) -> None:
    """Raise a `CheckpointError` if the checkpoint's folder holds a LoRA adapter, for a model that can't merge one."""
    folder = checkpoint.local_folder
    if folder and (folder / ADAPTER_CONFIG).is_file():
        raise CheckpointError(
            f"'{checkpoint.name}' has an {ADAPTER_CONFIG}, and this model's weights are JAX's, which PEFT can't adapt. "
            "Merge the adapter into the weights, and remove its files."
        )


def _has_adapter(checkpoint: Checkpoint) -> bool:
    folder = checkpoint.find(one_of=[CONFIG, ADAPTER_CONFIG])
    if (folder / ADAPTER_CONFIG).is_file():
        return True
    return not checkpoint.local_folder and is_listed(str(checkpoint.name), folder, ADAPTER_CONFIG)


def _has_full_weights(checkpoint: Checkpoint) -> bool:
    """Some trainers save the base's config beside an adapter, without its weights."""
    folder = checkpoint.find(ADAPTER_CONFIG, optional=[CONFIG], one_of=[WEIGHTS, SHARD_INDEX])
    others = [path for path in folder.glob("*.safetensors*") if path.name != ADAPTER_WEIGHTS]
    return (folder / CONFIG).is_file() and bool(others)


def _warn_of_another_base(adapter: Adapter, checkpoint: Checkpoint) -> None:
    """A mirror of the base has another name, so this can't be an error."""
    if adapter.base_name and not checkpoint.local_folder and adapter.base_name != checkpoint.name:
        message = "The adapter was trained on '%s', and is merged into '%s'. If those differ, set model.checkpoint."
        log.warning(message, adapter.base_name, checkpoint.name)
