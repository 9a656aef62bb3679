"""The `serve.*` keys."""

import ipaddress
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

from ...components.validation import Count, Give, Positive, Text, Validated, between
from .processes.board import MOST_MODELS

WATCH_SECONDS = 0.05  # between two looks of each of the server's parts at the others
MODEL_NAME = r"[A-Za-z0-9][\w.-]{0,63}"
ORIGIN = r"(?i)\*|[a-z][a-z0-9+.-]*://[^/\s]+"
LONGEST_WAIT = 86_400  # seconds


def _are_names(names: Any, pattern: str = ".*") -> bool:
    return isinstance(names, list | tuple) and all(isinstance(x, str) and re.fullmatch(pattern, x) for x in names)


def _are_models(models: Any) -> bool:
    if not isinstance(models, Mapping) or not 0 < len(models) <= MOST_MODELS:
        return False
    is_unique = len({str(name).casefold() for name in models}) == len(models)
    return is_unique and _are_names(list(models), f"(?a){MODEL_NAME}") and _are_names(list(models.values()), ".+")


MODELS = Give(f"up to {MOST_MODELS} names and their models, as in {{fast:winner.yaml,clone:csm_1b}}", _are_models)
Size = Annotated[int, between(1, 1_000_000)]
Seconds = Annotated[float, between(0.1, LONGEST_WAIT)]
ORIGINS = Give('a list such as ["https://example.org"], with no paths', partial(_are_names, pattern=ORIGIN))
HOSTS = Give("a list such as [tts.example.org], with no paths", _are_names)


@dataclass(frozen=True, kw_only=True)
class Settings(Validated):
    """conf/task/serve.yaml says what each means."""

    key_prefix = "serve."

    models: Annotated[Mapping[str, str], MODELS] | None = None
    unload_after_s: Annotated[float, between(0.1, 1e9)] | None = None
    front_ends: Annotated[int, between(1, 256)] | None = None
    log_requests: bool = True
    host: Text = "127.0.0.1"
    port: Annotated[int, between(0, 65535)] = 8000
    allowed_origins: Annotated[Sequence[str], ORIGINS] = ()
    allowed_hosts: Annotated[Sequence[str], HOSTS] = ()
    voices_dir: Text = "voices"
    aliases: Annotated[Mapping[str, str | int] | None, Give("names and their voices, as in {alloy:vivian}")] = None
    asr: Text | None = None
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
    unready_s: Annotated[float, between(0, LONGEST_WAIT)] = 0
    drain_s: Annotated[float, between(0, LONGEST_WAIT)] = 25
    stall_s: Seconds = 30

    @property
    def alias_names(self) -> dict[str, str]:
        """The aliases with their voices as text, since a speaker may be a number."""
        return {name: str(voice) for name, voice in (self.aliases or {}).items()}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
