import pytest
from hypothesis import example, given, settings, strategies as st

from stepgraph.cli import main  # noqa: F401 (it registers the resolvers)
from stepgraph.cli.overrides import quote_overrides
from tests.support import composed

PIECES = [*"\\'\"${}[](),:=?!#@* \n\t~+-é你", "${", "???", "${oc.env:HOME}", "1", "true", "range(3)"]


@settings(max_examples=60)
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


def test_hydras_own_quotes_and_null_are_left_alone():
    config = composed(*quote_overrides(["input.text='a, b'", "input.instruct=null", 'input.speaker="null"']))
    assert [config["input"][key] for key in ("text", "instruct", "speaker")] == ["a, b", None, "null"]


@pytest.mark.parametrize(
    ("typed", "quoted"),
    [
        ("input.text=a, b", "input.text='a, b'"),
        ("input.text='a','b'", "input.text='a','b'"),
        ("model.checkpoint=my dir,other", "model.checkpoint='my dir','other'"),
        ("seed=1,2", "seed=1,2"),
    ],
)
def test_in_a_sweep_commas_split_paths_but_not_text(typed, quoted):
    assert quote_overrides(["-m", typed]) == ["-m", quoted]
