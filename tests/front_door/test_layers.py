"""The package's structure, read from its source."""

import ast
import re
import subprocess
import sys

import pytest

from tests.support import ROOT

SOURCES = sorted(path for name in ("components", "pipelines", "stepgraph") for path in (ROOT / name).rglob("*.py"))
LAYERS = ("components", "pipelines.", "pipelines.speech", "pipelines.models", "pipelines.serving", "pipelines.tasks")
NO_OTHER_OF_OURS = ("self", "cls", "super()", "os")
FAMILIES = re.compile(r"Qwen3TTS\b|Dia2|Magenta|YuE2\b|CSM|\b(Talker|Dialogue|Music|Song|LM)(Request)?\b")


def module_of(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removeprefix("stepgraph.")


def layer_of(module):
    """The front door is above them all."""
    return max((n for n, prefix in enumerate(LAYERS) if module.startswith(prefix)), default=len(LAYERS))


def nodes_of(path, *kinds):
    return [node for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))) if isinstance(node, kinds)]


def imports_of(path):
    """Of the package's own modules."""
    here = module_of(path).split(".")
    nodes = [node for node in nodes_of(path, ast.ImportFrom) if node.level and node.module]
    return [".".join([*here[: len(here) - node.level], node.module]) for node in nodes]


def test_imports_are_relative_and_point_one_way():
    for path in SOURCES:
        assert not re.search(r"^\s*(from|import) stepgraph", path.read_text(encoding="utf-8"), re.MULTILINE), path
        assert [name for name in imports_of(path) if layer_of(name) > layer_of(module_of(path))] == [], path


def test_nothing_outside_the_models_folder_knows_a_family():
    for path in SOURCES:
        if not module_of(path).startswith("pipelines.models"):
            names = [node.id for node in nodes_of(path, ast.Name)]
            assert [name for name in imports_of(path) if name.startswith("pipelines.models")] == [], path
            assert list(filter(FAMILIES.fullmatch, names)) == [], path


def test_a_family_imports_no_other():
    for path in (ROOT / "pipelines" / "models").glob("*/*.py"):
        own = (f"pipelines.models.{path.parent.name}", "pipelines.models.csm")  # the small voice is a CSM
        assert [n for n in imports_of(path) if n.startswith("pipelines.models") and not n.startswith(own)] == [], path


def test_nobody_touches_the_private_members_of_another_of_our_objects():
    ours = {
        node.attr for path in SOURCES for node in nodes_of(path, ast.Attribute) if ast.unparse(node.value) == "self"
    }
    for path in SOURCES:
        others = [node for node in nodes_of(path, ast.Attribute) if ast.unparse(node.value) not in NO_OTHER_OF_OURS]
        assert [ast.unparse(node) for node in others if node.attr in ours and re.match("_[a-z]", node.attr)] == [], path


@pytest.mark.parametrize("heavy", ["torch", "transformers"])
def test_the_command_reads_the_requests_declarations_without_the_heavy_libraries(heavy):
    script = f"import sys, stepgraph.cli.launch; sys.exit({heavy!r} in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT).returncode == 0
