"""The `serve.*` keys."""

import ipaddress
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

from ...components.errors import InputError
from ...components.validation import Count, Give, Positive, Text, Validated, between

API_KEY_VARIABLE = "STEPGRAPH_API_KEY"
ORIGIN = r"(?i)\*|[a-z][a-z0-9+.-]*://[^/\s]+"
LONGEST_WAIT = 86_400  # seconds


def _are_names(names: Any, pattern: str = ".*") -> bool:
    return isinstance(names, list | tuple) and all(isinstance(x, str) and re.fullmatch(pattern, x) for x in names)


Size = Annotated[int, between(1, 1_000_000)]
Seconds = Annotated[float, between(0.1, LONGEST_WAIT)]
ORIGINS = Give('a list such as ["https://example.org"], with no paths', partial(_are_names, pattern=ORIGIN))
HOSTS = Give("a list such as [tts.example.org], with no paths", _are_names)


@dataclass(frozen=True, kw_only=True)
class Settings(Validated):
    """conf/task/serve.yaml says what each means."""

    key_prefix = "serve."

    host: Text = "127.0.0.1"
    port: Annotated[int, between(0, 65535)] = 8000
    allowed_origins: Annotated[Sequence[str], ORIGINS] = ()
    allowed_hosts: Annotated[Sequence[str], HOSTS] = ()
    voices_dir: Text = "voices"
    aliases: Annotated[Mapping[str, str] | None, Give("names and their voices, as in {alloy:vivian}")] = None
    memory_gb: Annotated[float, between(1e-6, 1e6)] | None = None
    max_streams: Positive | None = None
    max_queue: Count = 32
    max_wait_s: Seconds = 5
    max_characters: Size = 4096
    max_silence_s: Annotated[float, between(0, LONGEST_WAIT)] = 120
    max_body_kb: Size = 256
    max_upload_mb: Size = 25
    max_voices: Count = 1000
    idle_s: Seconds = 60
    drain_s: Annotated[float, between(0, LONGEST_WAIT)] = 25
    stall_s: Seconds = 30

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
