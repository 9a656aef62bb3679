"""The `serve.*` keys."""

import ipaddress
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ...components.errors import InputError, brief, check_integer, check_number, check_text

API_KEY_VARIABLE = "STEPGRAPH_API_KEY"
ORIGIN = re.compile(r"\*|[a-z][a-z0-9+.-]*://[^/\s]+", re.IGNORECASE)
LONGEST_WAIT = 86_400  # seconds


@dataclass(frozen=True, kw_only=True)
class Settings:
    """conf/task/serve.yaml says what each means."""

    host: str = "127.0.0.1"
    port: int = 8000
    allowed_origins: Sequence[str] = ()
    allowed_hosts: Sequence[str] = ()
    voices_dir: str = "voices"
    aliases: Mapping[str, str] | None = None
    memory_gb: float | None = None
    max_streams: int | None = None
    max_queue: int = 32
    max_wait_s: float = 5
    max_characters: int = 4096
    max_body_kb: int = 256
    max_upload_mb: int = 25
    max_voices: int = 1000
    idle_s: float = 60
    drain_s: float = 25
    stall_s: float = 30

    def __post_init__(self) -> None:
        check_text("serve.host", self.host)
        check_text("serve.voices_dir", self.voices_dir)
        check_integer("serve.port", self.port, 0, 65535)
        for key in ("max_queue", "max_voices"):
            check_integer(f"serve.{key}", getattr(self, key), 0)
        for key in ("max_characters", "max_body_kb", "max_upload_mb"):
            check_integer(f"serve.{key}", getattr(self, key), 1, 1_000_000)
        for key in ("max_wait_s", "idle_s", "drain_s", "stall_s"):
            check_number(f"serve.{key}", getattr(self, key), 0 if key == "drain_s" else 0.1, LONGEST_WAIT)
        if self.memory_gb is not None:
            check_number("serve.memory_gb", self.memory_gb, 1e-6, 1e6)
        if self.max_streams is not None:
            check_integer("serve.max_streams", self.max_streams, 1)
        self._check_names()

    def _check_names(self) -> None:
        for key, example in (("allowed_origins", '["https://example.org"]'), ("allowed_hosts", "[tts.example.org]")):
            names = getattr(self, key)
            is_list = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
            if not is_list or (key == "allowed_origins" and not all(map(ORIGIN.fullmatch, names))):
                raise InputError(f"serve.{key} is {brief(names)}. Give a list such as {example}, with no paths.")
        pairs = self.aliases or {}
        if not isinstance(pairs, Mapping) or not all(isinstance(name, str) for name in (*pairs, *pairs.values())):
            raise InputError(f"serve.aliases is {brief(pairs)}. Give names and their voices, as in {{alloy:vivian}}.")

    @property
    def api_key(self) -> str | None:
        """From the environment alone, since Hydra saves the config and the command line."""
        key = os.environ.get(API_KEY_VARIABLE)
        if key is not None and not re.fullmatch(r"[!-~]+", key.strip()):
            raise InputError(f"{API_KEY_VARIABLE} is empty, or not all ASCII without spaces. Set a key, or unset it.")
        return key and key.strip()


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
