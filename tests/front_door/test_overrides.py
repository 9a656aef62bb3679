import pytest
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hypothesis import example, given, settings, strategies as st

from stepgraph.cli.arguments import hydra_arguments
from stepgraph.cli.overrides import quote_overrides
from tests.support import composed

PIECES = [*"\\'\"${}[](),:=?!#@* \n\t~+-é你", "${", "???", "${oc.env:HOME}", "1", "true", "range(3)"]


@settings(max_examples=30)
@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join).filter(lambda text: not text.startswith(("'", '"'))))
@example("Hello, world")
@example("It's ok")
@example("[S1] Hi!")
@example("123")
@example("${5}")
@example("???")
@example("C:\\dir\\${x}\\")
@example('"Hi," she said, "bye"')
@example('"Yes","No"')
@example("'Tis the season")
def test_any_text_arrives_as_typed(text):
    config = composed(*quote_overrides([f"input.text={text}", f"model.checkpoint={text}"]))
    assert config["input"]["text"] == config["model"]["checkpoint"] == text


@settings(max_examples=20)
@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=6).map("".join), min_size=1, max_size=2), st.booleans())
@example(["a", "${oc.env:HOME}"], False)
@example(["???", "null"], True)
def test_quoted_swept_and_nested_text_stays_text(texts, as_choice):
    quoted = [QuotedString(text, quote).with_quotes() for text, quote in zip(texts, Quote, strict=False)]
    listed = f"choice({', '.join(quoted)})" if as_choice else ",".join(quoted)
    typed = [f"input.prompt={listed}", f"model.checkpoint={quoted[0]}", f"input.blend=[{{text:{quoted[0]}}}]"]
    parsed = OverridesParser.create().parse_overrides(quote_overrides(typed, multirun=True))
    configs = [composed("pipeline=music", *job) for job in BasicSweeper.split_arguments(parsed, None)[0]]
    assert [config["input"]["prompt"] for config in configs] == texts
    assert configs[0]["model"]["checkpoint"] == configs[0]["input"]["blend"][0]["text"] == texts[0]


@pytest.mark.parametrize("text", ["Hello world", "null", '"Yes"', "2+2=4", "So x=1, ${oc.env:HOME}", "- Go on."])
def test_text_needs_no_key(text):
    assert composed(*hydra_arguments(["seed=1", text]))["input"]["text"] == text


def test_a_mapping_of_inputs_holds_text_too():
    assert composed(*quote_overrides(["input={text:'${oc.env:HOME}'}"]))["input"]["text"] == "${oc.env:HOME}"


def test_hydras_own_quotes_and_null_are_left_alone():
    config = composed(*quote_overrides(["input.text='a, b'", "input.instruct=null", 'input.speaker="null"']))
    assert [config["input"][key] for key in ("text", "instruct", "speaker")] == ["a, b", None, "null"]


@pytest.mark.parametrize(
    ("typed", "quoted"),
    [
        ("input.text=a, b", "input.text='a, b'"),
        ("input.text='a','b'", "input.text='a','b'"),
        ("model.checkpoint=my dir,other", "model.checkpoint='my dir','other'"),
        ("input.speaker=choice(ryan, 01)", "input.speaker='ryan','01'"),
        ("input.text=choice(Hi,'a, b')", "input.text='Hi','a, b'"),
        ("task.runs=[~/a,b]", "task.runs=['~/a','b']"),
        ("seed=1,2", "seed=1,2"),
    ],
)
def test_in_a_sweep_commas_split_paths_but_not_text(typed, quoted):
    assert hydra_arguments(["seed=0", "-m", typed]) == ["seed=0", quoted, "--multirun"]
