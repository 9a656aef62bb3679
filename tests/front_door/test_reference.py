"""The reference pages that `python -m docs.generate` writes."""

import ast
import inspect
import re
from importlib import import_module
from typing import Annotated

import pytest

import stepgraph
from docs.generate.configs import CONF, options_of, read_config
from docs.generate.docstrings import own_members
from docs.generate.http_page import whole_schema
from docs.generate.keys_page import GROUPS, keys_of, root_keys
from docs.generate.markdown import anchor, prose
from docs.generate.pages import REFERENCE, generated_pages
from docs.generate.public_names import CONTENTS, members_of, public_classes, public_names
from stepgraph.cli.keys import known_keys
from stepgraph.model_tools import validated
from stepgraph.pipelines.serving.admission import NOT_READY
from stepgraph.pipelines.serving.openapi_texts import ERROR_CODES, SPEECH_FIELDS
from tests.support import ROOT

PAGES = ("keys.md", "python.md", "modeling.md", "model-tools.md", "http.md")
MODULES = ("", ".modeling", ".model_tools", ".testing", ".ray_serve", ".integrations.livekit", ".integrations.pipecat")
CODES_OF_SOCKETS = {"item_not_found", "no_text", "response_cancel_not_active"}


@pytest.fixture(scope="module")
def pages():
    return generated_pages()


@pytest.mark.parametrize("name", PAGES)
def test_the_committed_page_is_what_the_generator_writes(pages, name):
    is_current = (REFERENCE / name).read_text(encoding="utf-8") == pages[name]
    assert is_current, f"docs/reference/{name} is out of date. Run `python -m docs.generate`, and commit the pages."


def test_every_key_and_every_option_is_described(pages):
    assert {path.name for path in CONF.iterdir() if any(path.glob("*.yaml"))} == {*GROUPS, "experiment"}
    options = [(group, option) for group in GROUPS for option in options_of(group)]
    keys = [*root_keys(), *(key for group, option in options for key in keys_of(group, option))]
    assert [key.name for key in keys if not key.meaning] == [], "Put a comment above each of these keys."
    assert [option for group, option in options if not read_config(option, group).summary] == []
    assert [key for key in known_keys() if f"| `{key}` |" not in pages["keys.md"]] == []


def test_an_option_has_the_keys_of_the_one_that_it_builds_on_with_its_own_values():
    keys = {key.name: key for key in keys_of("model", "mrt2_base")}
    assert (keys["model.size"].value, keys["model.window"].value) == ("mrt2_base", "null")
    assert keys["model.size"].meaning.startswith("The size names")


@pytest.mark.parametrize("module", [f"stepgraph{suffix}" for suffix in MODULES])
def test_every_public_name_has_one_entry(module):
    exports = import_module(module)
    names = [name for name in exports.__all__ if not inspect.ismodule(getattr(exports, name))]
    listed = [each.name for each in public_names() if each.module == module]
    assert sorted(listed) == sorted(names), "List each public name once in docs/generate/contents.yaml."


def test_every_public_name_and_member_has_a_docstring():
    bare = [each.name for each in public_names() if not each.definition.docstring]
    for kind in public_classes():
        bare += [f"{kind.__name__}.{member.name}" for member in members_of(kind) if not member.docstring]
    assert bare == [], "Give each a docstring, or list a member as internal in docs/generate/contents.yaml."


def test_the_members_that_are_listed_as_internal_exist():
    classes = {owner.__name__: owner for kind in public_classes() for owner in kind.__mro__}
    for name, internal in CONTENTS["internal"].items():
        assert set(internal) <= {member.name for member in own_members(classes[name])}, name


def test_a_request_lists_its_inherited_fields_and_a_model_none_of_its_overrides():
    fields = [member.name for member in members_of(stepgraph.SpeechRequest)]
    assert fields == list(inspect.signature(stepgraph.SpeechRequest).parameters)
    assert members_of(stepgraph.Qwen3TTS) == []


def test_the_example_of_a_checked_setting_gives_its_message(pages):
    @validated("model.")
    def configure(flow_steps: Annotated[int, stepgraph.between(1, 64)]):
        pass

    with pytest.raises(stepgraph.InputError) as refusal:
        configure(flow_steps=0)
    assert f'"{refusal.value}"' in pages["model-tools.md"]


def test_every_link_between_the_generated_pages_leads_to_one_heading(pages):
    anchors = {name: list(map(anchor, re.findall(r"^#+ (.*)", text, re.MULTILINE))) for name, text in pages.items()}
    for name, text in pages.items():
        for file, fragment in re.findall(r"\]\(([\w.-]*)(#[^)]+)\)", text):
            assert anchors[file or name].count(fragment) == 1, f"{name} links to {file}{fragment}."


def test_prose_is_escaped_outside_code_alone():
    assert prose("a <b> [c][d] | `<e> [f]`") == r"a &lt;b> \[c]\[d] \| `<e> [f]`"


def test_every_field_of_a_speech_request_is_described():
    body = whole_schema()["paths"]["/v1/audio/speech"]["post"]["requestBody"]
    assert list(body["content"]["application/json"]["schema"]["properties"]) == list(SPEECH_FIELDS)


def test_every_error_code_of_the_http_routes_is_described():
    raised = {(503, state) for state in NOT_READY}
    for path in (ROOT / "pipelines" / "serving").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            is_error = isinstance(node, ast.Call) and ast.unparse(node.func) == "APIError"
            if is_error and all(isinstance(argument, ast.Constant) for argument in node.args[:2]):
                raised.add((node.args[0].value, node.args[1].value))
    undescribed = raised - {(each.status, each.code) for each in ERROR_CODES}
    assert {code for _, code in undescribed} == CODES_OF_SOCKETS
