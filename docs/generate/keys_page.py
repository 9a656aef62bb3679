"""The page of the command's groups, options and keys."""

from dataclasses import replace

import stepgraph
from stepgraph.cli.keys import DEFAULT_PIPELINE, pipeline_for
from stepgraph.components.wording import listed

from .configs import ConfigFile, Key, options_of, read_config
from .markdown import anchor, code, prose, table

GROUPS = ("task", "pipeline", "model", "codec", "output", "graph", "cache", "kernels", "sampler", "logger")
PRESETS = "experiment"
LAUNCHERS = "hydra/launcher"
SWEPT = "hydra.sweeper.params."
INTRODUCTION = (
    "A *key* is one setting, which you give to the command as `KEY=VALUE`. A *group* is a part that can be swapped, "
    "and you choose one of its *options* as `GROUP=OPTION`. Each option brings keys of its own. "
    "`stepgraph --cfg job` prints the keys that a command has, with their values."
)


def keys_page() -> list[str]:
    """Return the page's headings, paragraphs and tables."""
    blocks = ["# Keys", INTRODUCTION]
    blocks += ["## Groups", table(("Group", "Options, the default first", "Meaning"), map(_group_row, _groups()))]
    blocks += ["## Keys of every run", _key_table(root_keys())]
    for group in _groups():
        for option in _options_in_order(group):
            blocks += _option_section(group, option)
    for option in options_of(LAUNCHERS):
        launcher = read_config(option, LAUNCHERS)
        blocks += [f"## {LAUNCHERS}={option}", prose(launcher.summary), _key_table(list(launcher.keys.values()))]
    return blocks


def root_keys() -> list[Key]:
    """Return the keys that belong to no group. Of Hydra's own, only those with a comment are for users."""
    keys = read_config("config").keys.values()
    return [key for key in keys if key.meaning or not key.name.startswith("hydra.")]


def keys_of(group: str, option: str) -> list[Key]:
    """Return an option's keys. One that has no comment means what it does in the default config, or in a sibling."""
    sources = [(each, _default_choices()[each].value) for each in GROUPS]
    sources += [(group, sibling) for sibling in options_of(group)]
    meanings: dict[str, str] = {}
    for source_group, source in reversed(sources):
        meanings |= {key.name: key.meaning for key in read_config(source, source_group).keys.values() if key.meaning}
    keys = read_config(option, group).keys.values()
    return [replace(key, meaning=key.meaning or meanings.get(key.name, "")) for key in keys]


def _groups() -> list[str]:
    return [*GROUPS, PRESETS]


def _default_choices() -> dict[str, Key]:
    return read_config("config").choices | read_config(DEFAULT_PIPELINE, "pipeline").choices


def _options_in_order(group: str) -> list[str]:
    default = _default_choices()[group].value
    return sorted(options_of(group), key=lambda option: option != default)


def _group_row(group: str) -> list[str]:
    links = [f"[{code(option)}]({anchor(f'{group}={option}')})" for option in _options_in_order(group)]
    if group == PRESETS:
        links.insert(0, "none")
    return [code(group), ", ".join(links), prose(_default_choices()[group].meaning)]


def _option_section(group: str, option: str) -> list[str]:
    config = read_config(option, group)
    sentences = [prose(config.summary), _selections(group, option, config), _python_class(config)]
    keys = _preset_table(config) if group == PRESETS else _key_table(keys_of(group, option))
    return [f"## {group}={option}", " ".join(filter(None, sentences)), keys]


def _selections(group: str, option: str, config: ConfigFile) -> str:
    """Say which options of other groups come with this one."""
    choices = [f"{choice.name}={choice.value}" for choice in config.choices.values()]
    if group == "model":
        choices.insert(0, f"pipeline={pipeline_for(option)}")
    if not choices:
        return ""
    links = [f"[{code(choice)}]({anchor(choice)})" for choice in choices]
    return f"This option selects {listed(links)}."


def _python_class(config: ConfigFile) -> str:
    name = (config.target or "").removeprefix("stepgraph.")
    if name not in stepgraph.__all__:
        return ""
    return f"Its class in Python is [{code(name)}](python.md{anchor(name)})."


def _key_table(keys: list[Key]) -> str:
    return table(("Key", "Default", "Meaning"), ([code(key.name), code(key.value), prose(key.meaning)] for key in keys))


def _preset_table(config: ConfigFile) -> str:
    """List the overrides that a preset stands for, as they would be typed."""
    rows = []
    for key in config.keys.values():
        if key.name != "hydra.mode":
            rows.append([code(f"{key.name.removeprefix(SWEPT)}={key.value}"), prose(key.meaning)])
    if any(note for _, note in rows):
        return table(("Override", "Reason"), rows)
    return f"The preset stands for `-m` with {listed([override for override, _ in rows])}."
