"""`input.normalize`: which numbers are spelled out, and that nothing else changes."""

from itertools import pairwise

import pytest
from hypothesis import given, strategies as st

from stepgraph import Qwen3TTS, SpeechRequest, Talker
from stepgraph.pipelines.contract.markers import Flush
from stepgraph.pipelines.tasks.offline.keys import request_contents
from stepgraph.pipelines.text.cutters import SentenceCutter
from stepgraph.pipelines.text.planner import Piece, TextPlanner
from stepgraph.pipelines.text.reader import TextReader, respelled
from tests.support import TINY

WORDS = ["March", "3,", "2024", "$1,250.", "5", "p.m.", "kg", "the", "3rd", "and it was", "Mr.", "-7", "R2", "[S1]"]
WORDS += ["第", "2个", "好。", "und dann", "\n", '<break time="1s"/>', "1" * 70, "x" * 20, "“", "1/2", "."]
TEXTS = st.lists(st.tuples(st.sampled_from(WORDS), st.sampled_from(["", " ", " "])).map("".join), max_size=30)


def planned(fragments, grammar="auto"):
    planner = TextPlanner(SentenceCutter(60, 20), {"R2": "Artoo"}, grammar)
    for fragment in fragments:
        planner.flush(fragment) if isinstance(fragment, Flush) else planner.add(fragment)
    planner.end()
    return [item for item in iter(planner.pop, None) if isinstance(item, Piece)]


@pytest.mark.parametrize(
    ("written", "spoken"),
    [
        ("It was on March 3, 2024.", "It was on the third of march, twenty twenty four."),
        ("We met on the 3rd March.", "We met on the third of march."),
        ("It costs $5 million, or $12.50.", "It costs five million dollars, or twelve point five dollars."),
        ("Please bring 3 kg at 5:30 p.m. today.", "Please bring three kilograms at five thirty PM today."),
        ("They paid $1,200 for 1000.", "They paid one thousand two hundred dollars for one thousand."),
        ("It was in the 1990s and 2000s.", "It was in the nineteen nineties and two thousands."),
        ('[S1] "I have 2," said Dr. Who & Co.\n\n[S2] <a1>', '[S1] "I have two," said Dr. Who & Co.\n\n[S2] <a1>'),
        ("2024年涨了50%，第2个有2个。", "二零二四年涨了百分之五十，第二个有两个。"),
        ("これは1500円です。", "これは千五百円です。"),
    ],
)
def test_numbers_are_spelled_out_in_the_language_around_them(written, spoken):
    assert respelled(written, None, "auto") == spoken


@pytest.mark.parametrize(
    "text",
    ["Es kostet 5 Euro.", "Ich sah The Matrix 3 Mal.", "Il a 3 ans.", "Mam 2 koty.", "Мне 5 лет.", "사과 3개", "42"],
)
def test_a_text_in_another_language_or_in_none_is_left_alone(text):
    assert respelled(text, None, "auto") == text


def test_a_named_language_needs_no_words_and_the_lexicon_comes_first():
    assert respelled("42", None, "en") == "forty two"
    assert respelled("Room 101, 7", {"101": "one oh one"}, "en") == "Room one oh one, seven"


@given(TEXTS.map("".join), st.sets(st.integers(0, 300)))
def test_the_pieces_are_the_same_however_the_text_arrives(text, cuts):
    fragments = [text[start:end] for start, end in pairwise([0, *sorted(cuts), len(text) + 300])]
    assert planned(fragments) == planned([text]) == planned(text)


def test_a_writers_silence_splits_no_amount_and_holds_back_no_finished_sentence():
    silence = Flush(is_automatic=True)
    pieces = planned(["It is $5 ", silence, "million in all.", silence, " Yes."], "en")
    assert [piece.text.strip() for piece in pieces] == ["It is", "five million dollars in all.", "Yes."]


def test_each_spoken_word_has_the_span_of_what_was_written():
    text = "Pay $25 to 3 people."
    reader = TextReader(None, grammar="en")
    spoken = "".join([*reader.add(text), *reader.end()])
    spans = [reader.source_span(spoken.index(word), spoken.index(word) + len(word)) for word in spoken.split()]
    assert [text[start:end] for start, end in spans] == ["Pay", "$25", "$25", "$25", "to", "3", "people."]


def test_a_language_with_no_grammar_is_reported():
    talker = Talker(Qwen3TTS(TINY), device="cpu")
    plan = talker.model.plan(SpeechRequest("Es sind 5.", language="german", normalize=True), talker.setup)
    assert "the numbers of a text in 'german' stay as written" in plan.warnings[0]


def test_stored_keys_change_only_where_the_spoken_text_does(monkeypatch):
    model = Qwen3TTS(TINY)

    def contents(text, normalize):
        return request_contents(model, SpeechRequest(text, normalize=normalize))

    assert contents("I have 2 cats.", None) == contents("I have 2 cats.", False) == {"text": "I have 2 cats."}
    assert contents("I have cats.", True) == {"text": "I have cats."}
    assert contents("I have 2 cats.", True) == {"text": "I have two cats."}
    monkeypatch.setattr(Qwen3TTS, "normalizes", True)
    assert contents("I have 2 cats.", None) == {"text": "I have two cats."}
    assert contents("I have 2 cats.", False) == {"text": "I have 2 cats."}
