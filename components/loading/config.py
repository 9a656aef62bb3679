"""A checkpoint's JSON config, read so that a wrong entry is named."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..errors import CheckpointError, brief


def read_json(path: Path) -> dict[str, Any]:
    try:
        values = json.loads(path.read_bytes())  # from bytes it accepts a BOM and UTF-16
    except OSError as error:
        raise CheckpointError(f"{path} can't be read: {error.strerror}. Download the checkpoint again.") from None
    except ValueError as error:
        raise CheckpointError(f"{path} is not valid JSON ({error}). Download it again.") from None
    if not isinstance(values, dict):
        raise CheckpointError(f"{path} holds {brief(values)}, not a JSON object. Download it again.")
    return values


class RawConfig:
    def __init__(self, values: Mapping[str, Any], origin: str, path: str = "") -> None:
        self._values, self.origin, self._path = values, origin, path

    @classmethod
    def read(cls, path: Path) -> "RawConfig":
        return cls(read_json(path), str(path))

    def __contains__(self, key: str) -> bool:
        return self._values.get(key) is not None

    def get(self, key: str, default: Any = None) -> Any:
        return self._values[key] if key in self else default

    def is_null(self, key: str) -> bool:
        """For the few keys where upstream takes null otherwise than a key that is left out."""
        return key in self._values and key not in self

    def with_defaults(self, **defaults: Any) -> "RawConfig":
        """For keys that are left out or null. But `num_key_value_heads: null` means one for each head."""
        if self.is_null("num_key_value_heads"):
            defaults["num_key_value_heads"] = self.get("num_attention_heads", defaults.get("num_attention_heads"))
        missing = {key: value for key, value in defaults.items() if key not in self}
        return RawConfig({**self._values, **missing}, self.origin, self._path)

    def fault(self, key: str, wanted: str) -> CheckpointError:
        found = brief(self._values[key]) if key in self._values else "missing"
        return CheckpointError(
            f"{self._path}{key} in {self.origin} is {found}, and must be {wanted}. "
            "Check that this is the right checkpoint, with its own config."
        )

    def expect(self, key: str, value: object) -> None:
        if self.get(key) != value:
            raise self.fault(key, repr(value))

    def section(self, key: str) -> "RawConfig":
        """One that is left out is empty."""
        if not isinstance(self.get(key, {}), Mapping):
            raise self.fault(key, "a mapping")
        return RawConfig(self.get(key, {}), self.origin, f"{self._path}{key}.")

    def size(self, key: str, at_least: int = 1) -> int:
        if type(self.get(key)) is not int or self._values[key] < at_least:
            raise self.fault(key, f"a whole number from {at_least} up")
        return self._values[key]

    def sizes(self, key: str, at_least: int = 1) -> list[int]:
        values = self.get(key)
        if not isinstance(values, list) or not all(type(value) is int and value >= at_least for value in values):
            raise self.fault(key, f"a list of whole numbers from {at_least} up")
        return values

    def number(self, key: str) -> float:
        if type(self.get(key)) not in (int, float) or not 0 < self._values[key] < math.inf:
            raise self.fault(key, "a positive number")
        return float(self._values[key])

    def token_id(self, key: str, vocabulary: int) -> int:
        if type(self.get(key)) is not int or not 0 <= self._values[key] < vocabulary:
            raise self.fault(key, f"an id from 0 to {vocabulary - 1}")
        return self._values[key]

    def id_list(self, key: str, vocabulary: int) -> tuple[int, ...]:
        """One id, several or none."""
        ids = self.get(key, [])
        ids = ids if isinstance(ids, list) else [ids]
        if not all(type(token) is int and 0 <= token < vocabulary for token in ids):
            raise self.fault(key, f"an id or a list of ids, from 0 to {vocabulary - 1}")
        return tuple(ids)

    def token_ids(self, key: str, vocabulary: int) -> dict[str, int]:
        """A mapping of names to ids, with the names in lower case."""
        section = self.section(key)
        return {name.lower(): section.token_id(name, vocabulary) for name in section._values}
