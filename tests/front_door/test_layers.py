"""The package's structure, read from its source."""

import ast
import graphlib
import re
import subprocess
import sys
from collections import Counter

import pytest

import stepgraph
from tests.support import ROOT

SOURCES = sorted(path for name in ("components", "pipelines", "stepgraph") for path in (ROOT / name).rglob("*.py"))
PIPELINES = ("contract", "text", "speech", "engine", "streams", "pipeline", "models", "serving", "tasks")
LAYERS = ("components", *(f"pipelines.{name}" for name in PIPELINES))
BOUNDARY = ("pipelines.engine.client", "pipelines.engine.messages", "pipelines.engine.demand")
NO_OTHER_OF_OURS = ("self", "cls", "super()", "os")
FAMILIES = re.compile(r"Qwen3TTS\b|Dia2|Magenta|YuE2\b|CSM|\b(Talker|Dialogue|Music|Song|LM)(Request)?\b")


def module_of(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removeprefix("stepgraph.")


def layer_of(module):
    """The front door is above them all."""
    return next((n for n, prefix in enumerate(LAYERS) if f"{module}.".startswith(f"{prefix}.")), len(LAYERS))


def nodes_of(path, *kinds):
    return [node for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))) if isinstance(node, kinds)]


def imports_of(path):
    """The package's own modules that it imports, also inside a function or under TYPE_CHECKING."""
    here, modules, found = module_of(path).split("."), set(map(module_of, SOURCES)), []
    for node in nodes_of(path, ast.ImportFrom):
        if node.level:
            base = ".".join([*here[: max(len(here) - node.level, 0)], *filter(None, [node.module])])
            found += [name for name in (base, *(f"{base}.{alias.name}" for alias in node.names)) if name in modules]
    return found


def test_no_files_import_one_another_in_a_circle():
    graph = {module_of(path): imports_of(path) for path in SOURCES}
    assert "pipelines.contract.sequence" in graph["pipelines.engine.scheduler"]
    graphlib.TopologicalSorter(graph).prepare()  # it raises with the circle's files


def test_callers_see_only_the_engine_s_boundary_and_models_none_of_it():
    for path in SOURCES:
        module = module_of(path)
        allowed = () if module.startswith("pipelines.models") else BOUNDARY
        if not module.startswith("pipelines.engine"):
            assert [n for n in imports_of(path) if n.startswith("pipelines.engine") and n not in allowed] == [], path
            assert "core" not in [node.attr for node in nodes_of(path, ast.Attribute)], path


def test_no_class_name_means_two_things():
    names = Counter(node.name for path in SOURCES for node in nodes_of(path, ast.ClassDef))
    assert [name for name, uses in names.items() if uses > 1] == []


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


OWN_CODECS = {
    "csm": "mimi",
    "dia2": "mimi",
    "magenta": "spectrostream",
    "pocket_tts": "latent_mimi",
    "voxcpm2": "audio_vae",
    "yue2": "oobleck",
}


def test_the_built_in_models_use_only_public_names_and_their_own_codecs():
    public = {*stepgraph.__all__, *stepgraph.modeling.__all__, *stepgraph.model_tools.__all__}
    taken = set()
    for path in (ROOT / "pipelines" / "models").rglob("*.py"):
        here = module_of(path).split(".")
        family = here[2]
        if family == "auto":  # it holds the talker's pipeline, and no model
            continue
        for node in nodes_of(path, ast.ImportFrom):
            source = ".".join([*here[: -node.level], node.module or ""])
            is_own = source.startswith("pipelines.models") or source == f"components.codecs.{OWN_CODECS.get(family)}"
            if node.level and not is_own:
                taken |= {alias.name for alias in node.names}
    assert {"Network", "Kernels", "brief"} <= taken
    assert taken - public == set()
