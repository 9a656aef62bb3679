"""Where a variant's config, weights, tokenizer and voices are. The makers' configs name each file by its address."""

import logging
import os
import re
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import yaml

from ....components.errors import CheckpointError, CheckpointUnavailableError, InputError, first_line, unknown_choice
from ....components.loading.checkpoint import Checkpoint, RawConfig
from ....components.loading.text_file import read_text_file
from .variants import GATED_REPOSITORY, OPEN_REPOSITORY, VARIANTS, VOICES, VOICES_REVISION, published_config

log = logging.getLogger(__name__)

KEY = "model.checkpoint"
OWN_CONFIG = "config.yaml"
VARIANTS_FOLDER, VOICES_FOLDER = "languages", "embeddings"
MAKERS_REPOSITORIES = (GATED_REPOSITORY, OPEN_REPOSITORY)
HUB_ADDRESS = re.compile(r"hf://([^/]+/[^/]+)/([^@]+)(?:@(.+))?")


class FileAddress(NamedTuple):
    """A file on the hub or, with no `repository`, on the disk."""

    repository: str | None
    path: str
    revision: str | None = None

    @classmethod
    def parse(cls, text: str) -> "FileAddress":
        found = HUB_ADDRESS.fullmatch(text)
        return cls(*found.groups()) if found else cls(None, text)

    def fetch(self, key: str) -> Path:
        """Return the file, which is downloaded first if it is on the hub."""
        if self.repository is None:
            return Path(os.path.expanduser(self.path))  # noqa: PTH111 (pathlib's raises on an unknown user)
        return Checkpoint(key, self.repository, self.revision).find(self.path) / self.path


def is_pocket_tts(checkpoint: Checkpoint) -> bool:
    """Return whether a hub id or a folder is one of the makers' repositories, or has a config in their layout."""
    folder = checkpoint.local_folder
    if folder is None:
        return checkpoint.name in MAKERS_REPOSITORIES
    has_files = (folder / VARIANTS_FOLDER).is_dir() or (folder / OWN_CONFIG).is_file()
    return has_files and not (folder / "config.json").is_file()


class PocketFiles:
    """The files of one model. A `checkpoint` that is a folder stands in for the hub, for each file that it has."""

    def __init__(self, checkpoint: Checkpoint, variant: str | None, config: str | os.PathLike | None) -> None:
        self._checkpoint = checkpoint
        self._folder = checkpoint.local_folder
        self._config_folder = Path()
        if config is not None and variant is not None:
            raise InputError("Both model.variant and model.config are set. Give one of them.")
        if variant is not None and variant not in VARIANTS:
            raise unknown_choice("model.variant", variant, VARIANTS)
        is_published = self._folder is None and checkpoint.name in MAKERS_REPOSITORIES
        lacks_config = self._folder is not None and not (self._folder / OWN_CONFIG).is_file()
        if self._folder is None and not is_published and (config is not None or variant is not None):
            raise InputError(
                f"{KEY} is '{checkpoint.name}', which is neither a folder nor one of the makers' repositories. "
                f"Give one of those, or leave out model.variant and model.config to read its own {OWN_CONFIG}."
            )
        if config is not None:
            self.config = self._read_config("model.config", FileAddress.parse(str(config)).fetch("model.config"))
        elif variant is not None or is_published or lacks_config:
            variant = variant or "english"
            self.config = RawConfig(published_config(variant), f"the config of model.variant={variant}")
        else:
            self.config = self._read_config(KEY, checkpoint.find(OWN_CONFIG) / OWN_CONFIG)
        self._weights = self._address(self.config, "weights_path")
        self._home = PurePosixPath(self._weights.path).parent  # of the weights, in their repository
        self.is_published = self._weights.repository in MAKERS_REPOSITORIES

    @property
    def variant(self) -> str | None:
        """The name of the published variant that the config describes, if it describes one."""
        return self._home.name if self.is_published else None

    def find_weights(self) -> tuple[Path, bool]:
        """Return the weights, and whether they can clone. The open repository stands in for the gated one."""
        if self._folder is not None or "weights_path_without_voice_cloning" not in self.config:
            return self._find(self._weights, may_download=self._folder is None), True
        if self._checkpoint.name != OPEN_REPOSITORY:
            try:
                return self._find(self._weights), True
            except CheckpointUnavailableError as error:
                refusal = error
        path = self._find(self._address(self.config, "weights_path_without_voice_cloning"))
        if self._checkpoint.name != OPEN_REPOSITORY:
            log.warning("Pocket TTS runs on its open weights, which can't clone a voice.\n  %s", refusal)
        return path, False

    def find_tokenizer(self) -> Path:
        return self._find(self._address(self.config.section("flow_lm").section("lookup_table"), "tokenizer_path"))

    def own_voices(self) -> dict[str, Path]:
        """Return the voices that lie beside the weights in a folder, by their names."""
        if self._folder is None:
            return {}
        folder = self._local(str(self._home / VOICES_FOLDER))
        return {path.stem: path for path in sorted(folder.glob("*.safetensors"))}

    def voice_names(self) -> list[str]:
        """A published voice is the state of the published weights, so other weights have only their own."""
        return sorted({*self.own_voices(), *(VOICES if self.is_published else ())})

    def find_voice(self, name: str) -> Path:
        path = f"{self._home}/{VOICES_FOLDER}/{name}.safetensors"
        return self.own_voices().get(name) or self._find(FileAddress(OPEN_REPOSITORY, path, VOICES_REVISION))

    def _find(self, address: FileAddress, may_download: bool = True) -> Path:
        if address.repository is None:
            path = self._config_folder / address.fetch(KEY)
        elif self._folder is not None and (self._local(address.path).is_file() or not may_download):
            path = self._local(address.path)
        else:
            revision = self._checkpoint.revision if address.repository == self._checkpoint.name else None
            return address._replace(revision=revision or address.revision).fetch(KEY)
        if not path.is_file():
            raise CheckpointError(
                f"{path} is missing, and {self.config.origin} names it. Download it, or point {KEY} at its folder."
            )
        return path

    def _local(self, path: str) -> Path:
        """Return a file's place in the folder, which is a copy of a whole repository or of one variant's folder."""
        assert self._folder is not None
        is_whole = (self._folder / VARIANTS_FOLDER).is_dir()
        return self._folder / (path if is_whole else PurePosixPath(path).name)

    def _address(self, raw: RawConfig, key: str) -> FileAddress:
        text = raw.get(key)
        if not isinstance(text, str) or text.startswith(("http://", "https://")):
            raise raw.fault(key, "a path, or an address of the form hf://owner/name/file")
        return FileAddress.parse(text)

    def _read_config(self, key: str, path: Path) -> RawConfig:
        self._config_folder = path.parent
        try:
            values = yaml.safe_load(read_text_file(key, path))
        except yaml.YAMLError as error:
            raise CheckpointError(f"{path} is not valid YAML ({first_line(error)}). Download it again.") from None
        if not isinstance(values, dict):
            raise CheckpointError(f"{path} holds no mapping of keys. Give a config of the pocket-tts package.")
        return RawConfig(values, str(path))
