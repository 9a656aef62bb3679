"""The server's API keys. They come from the environment alone, since Hydra saves the config and the command line."""

import os
import re
from typing import NamedTuple

from ...components.errors import InputError

API_KEY_VARIABLE = "STEPGRAPH_API_KEY"
NAMED_KEYS_VARIABLE = "STEPGRAPH_API_KEYS"
OPERATOR = "default"  # the name of the key in the first variable
KEY = r"[!-~]+"
NAMED_KEY = re.compile(rf"([A-Za-z0-9][A-Za-z0-9_-]{{0,31}})[=:]({KEY})")


class APIKey(NamedTuple):
    name: str
    secret: bytes


def read_keys() -> list[APIKey]:
    """Return the keys, of which there are none if the server is open to all. No message quotes one."""
    keys = []
    single = os.environ.get(API_KEY_VARIABLE)
    if single is not None:
        if not re.fullmatch(KEY, single.strip()):
            raise InputError(f"{API_KEY_VARIABLE} is empty, or not all ASCII without spaces. Set a key, or unset it.")
        keys.append(APIKey(OPERATOR, single.strip().encode()))

    listed = os.environ.get(NAMED_KEYS_VARIABLE)
    for number, entry in enumerate([] if listed is None else re.split(r"[,\s]+", listed.strip(", \t\r\n")), 1):
        found = NAMED_KEY.fullmatch(entry)
        if found is None:
            raise InputError(
                f"Entry {number} of {NAMED_KEYS_VARIABLE} is not NAME=KEY. Give a list such as web=KEY1,agent=KEY2, "
                "with up to 32 letters, digits, - or _ in each name, or unset the variable."
            )
        key = APIKey(found[1].lower(), found[2].encode())
        if key.name == OPERATOR or any(key.name == other.name or key.secret == other.secret for other in keys):
            raise InputError(
                f"Entry {number} of {NAMED_KEYS_VARIABLE} repeats a name or a key, or is named {OPERATOR}. "
                "Give each its own."
            )
        keys.append(key)
    return keys
