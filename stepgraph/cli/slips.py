"""Slips on the command line: arguments that the shell has split, and a file's name with no key."""

import os
import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import PurePath

from ..components.audio.formats import FILE_SUFFIXES
from ..components.errors import InputError, brief
from ..components.overrides import key_of
from . import presets
from .keys import known_keys
from .overrides import FILE_KEYS, OVERRIDE, TEXT_KEYS

TEXT_SUFFIXES = (".txt", ".text", ".md", ".markdown", ".rst", ".html", ".htm", ".xhtml", ".ssml", ".srt", ".vtt")
BOOK_SUFFIXES = (".epub", ".pdf", ".doc", ".docx", ".odt", ".rtf", ".mobi", ".azw3", ".fb2")
SOUND_SUFFIXES = (*FILE_SUFFIXES, ".aif", ".aiff", ".webm")
TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet")
KNOWN_SUFFIXES = (*TEXT_SUFFIXES, *BOOK_SUFFIXES, *SOUND_SUFFIXES, *TABLE_SUFFIXES, *presets.ENDINGS)
OPENING_OF_PATH = re.compile(r"(?:~|\.\.?)?[/\\][\w.]|[A-Za-z]:[/\\]")
ENTRY_OF_MAPPING = re.compile(r"[\w.-]+:(?!//|\\).+")  # and not an address or a Windows path


def refuse_split_arguments(typed: Sequence[str]) -> None:
    """Refuse what was meant as one `KEY=VALUE`, and has spaces or braces at which the shell splits it."""
    for index in range(len(typed)):
        _refuse_spaces_around_equals(typed[index : index + 3])
    for first, second in pairwise(typed):
        if OVERRIDE.match(first) and key_of(first) not in TEXT_KEYS:
            _refuse_split_value(first, second)
            _refuse_expanded_braces(first, second, typed)


def _refuse_spaces_around_equals(arguments: Sequence[str]) -> None:
    """Look at the key that opens the first of these arguments, if one does."""
    spaced = re.match(r"(?P<key>\+*[\w.]+)(?P<before> *)=(?P<after> *)(?P<value>\S*)", " ".join(arguments))
    if spaced is None or key_of(spaced["key"]) not in known_keys():
        return
    has_lost_value = arguments[0] == f"{spaced['key']}=" and spaced["value"] and "=" not in spaced["value"]
    if spaced["before"] or has_lost_value:
        raise InputError(
            f"{brief(spaced[0])} has a space beside its `=`. Write it with none: {spaced['key']}={spaced['value']}"
        )


def _refuse_split_value(first: str, second: str) -> None:
    if OVERRIDE.match(second):
        return
    whole = f"{first} {second}"
    if first.endswith(",") or second.startswith(","):
        raise InputError(
            f"{brief(whole)} has a space beside a comma, where the shell splits it. "
            f"Leave out the spaces, as in {first}{second}, or put the whole argument in quotes."
        )
    if key_of(first) in FILE_KEYS and os.path.isfile(whole.partition("=")[2]):  # noqa: PTH113
        raise InputError(f'The path of {key_of(first)} has a space, where the shell splits it. Quote it: "{whole}"')


def _refuse_expanded_braces(first: str, second: str, typed: Sequence[str]) -> None:
    """A shell turns `key={a:x,b:y}` into `key=a:x key=b:y`."""
    key = key_of(first)
    entries = [argument.partition("=")[2] for argument in typed if key_of(argument) == key]
    if key_of(second) == key and all(map(ENTRY_OF_MAPPING.fullmatch, entries)):
        raise InputError(
            f"{key} is given {len(entries)} times, as happens when the shell expands its braces. "
            f"Put the whole argument in quotes: '{key}={{{','.join(entries)}}}'"
        )


def refuse_file_name(text: str, text_key: str, file_key: str) -> None:
    """Refuse text with no key that is a file's name or looks like one. `text_key` is the key that takes it as text."""
    suffix = PurePath(text).suffix.lower()
    if winner := presets.winner_in(text):
        raise InputError(f"{brief(text)} is a sweep's folder. To use its winner, give experiment={winner}.")
    if text == "-" or ("." in text and os.path.isfile(text)):  # noqa: PTH113 (pathlib's raises on a long name)
        fault = "is a file"
    elif len(text.split()) == 1 and (suffix in KNOWN_SUFFIXES or _is_like_a_path(text)):
        fault = "is a path" if os.path.exists(text) else "looks like a file's name, but there is no such file"  # noqa: PTH110
    else:
        return
    if suffix in presets.ENDINGS:
        remedy = f"Give an experiment file with its key, as in experiment={text}."
    elif suffix in SOUND_SUFFIXES:
        remedy = f"Give output.path={text} to write it, or input.ref_audio={text} to clone its voice."
    elif suffix in TABLE_SUFFIXES:
        remedy = f"Give a table with its key, as in task=batch task.requests_file={text}."
    else:
        remedy = f"Give a file with its key, as in {file_key}={text}."
    raise InputError(f"{brief(text)} {fault}. {remedy} If it is the text itself, give {text_key}={text}.")


def _is_like_a_path(word: str) -> bool:
    """Words such as "and/or" and "24/7" have a slash too, but start from no folder."""
    folder, slash, _ = word.partition("/")
    return bool(OPENING_OF_PATH.match(word) or (slash and os.path.isdir(folder)))  # noqa: PTH112
