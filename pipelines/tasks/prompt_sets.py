"""`task.prompts_file`: a table of texts, or one of the package's own sets."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...components.errors import InputError
from ...components.files import user_path
from ...components.loading.tables import Table, column_key
from ...components.text.wrapping import plain

KEY = "task.prompts_file"
MOST_PROMPTS = 10_000
OWN_SETS = {path.stem: path for path in sorted(Path(__file__).with_name("prompts").glob("*.txt"))}
COLUMNS = ("text", "ref_audio", "ref_text", "speaker", "language", "instruct")  # keys of `input`

Prompts = Mapping[str, Mapping[str, Any]]  # each one's keys of `input`, by where it comes from


def read_prompts(name: str) -> Prompts:
    """`name` is a path, or one of `OWN_SETS`. A recording's path is from the file's folder."""
    table, prompts = Table(KEY, OWN_SETS.get(name, name)), {}
    for number, row in table.rows():
        fields = {column_key(key): value.strip() if isinstance(value, str) else value for key, value in row.items()}
        fields = {key: value for key, value in fields.items() if key in COLUMNS and value not in (None, "")}
        if not isinstance(fields.get("text"), str):
            raise table.fault(number, "has no text. Give it one, or remove the line")
        fields |= {key: plain(str(fields[key])) for key in ("text", "ref_text") if key in fields}
        if "ref_audio" in fields:
            fields["ref_audio"] = str(table.path.parent / user_path(f"ref_audio in line {number}", fields["ref_audio"]))
        prompts[f"{table.unit} {number} of '{name}'"] = fields
        if len(prompts) > MOST_PROMPTS:
            raise InputError(f"{KEY} is '{name}', which has over {MOST_PROMPTS} prompts. Split it.")
    if not prompts:
        raise InputError(f"{KEY} is '{name}', which has 0 prompts. Give 1 to {MOST_PROMPTS}, one a line.")
    return prompts
