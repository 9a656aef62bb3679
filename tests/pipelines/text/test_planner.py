"""From a caller's text, in any fragments, to pieces, pauses and their spans."""

from itertools import pairwise

import pytest
from hypothesis import given, strategies as st

from stepgraph import InputError
from stepgraph.components.text.breaks import without_breaks
from stepgraph.pipelines.contract.markers import Flush, Pause
from stepgraph.pipelines.text.cutters import SentenceCutter
from stepgraph.pipelines.text.planner import Piece, TextPlanner
from stepgraph.pipelines.text.reader import respelled

LEXICON = {"Siobhan": "Shivawn", "New York": "Noo Yawk City", "café": "caffay"}
BREAK = '<break time="250ms"/>'
WORDS = ["Siobhan", "New", "York", "cafe\u0301", "1,000", "a", "went.", "Yes,", "好。", "<", BREAK, "Dr.", "\n\n"]
TEXTS = st.lists(st.sampled_from(WORDS), max_size=40).map(" ".join)


def live_planner():
    return TextPlanner(SentenceCutter(60, 20, lambda text: 0, None), LEXICON)


def planned(*fragments):
    planner = live_planner()
    for fragment in fragments:
        if isinstance(fragment, Flush):
            planner.flush(fragment)
        else:
            planner.add(fragment)
    planner.end()
    return list(iter(planner.pop, None))


def texts_of(items):
    return [item.text.strip() for item in items if isinstance(item, Piece)]


def letters_of(text):
    return [character for character in text if character.isalnum()]


@given(TEXTS, st.sets(st.integers(0, 400)))
def test_the_pieces_are_the_same_however_the_text_arrives(text, cuts):
    fragments = [text[start:end] for start, end in pairwise([0, *sorted(cuts), len(text) + 400])]
    assert planned(*fragments) == planned(text) == planned(*text)


@given(TEXTS)
def test_no_word_is_lost_no_break_is_spoken_and_the_spans_cover_the_callers_words_in_order(text):
    items = planned(text)
    pieces = [item for item in items if isinstance(item, Piece)]
    assert letters_of("".join(texts_of(items))) == letters_of(without_breaks(respelled(text, LEXICON)))
    assert [item for item in items if isinstance(item, Pause)] == [Pause(0.25)] * text.count(BREAK)
    assert all(before.start <= after.start and before.end <= after.end for before, after in pairwise(pieces))
    covered = {place for piece in pieces for place in range(piece.start, piece.end)}
    assert letters_of("".join(text[place] for place in sorted(covered))) == letters_of(without_breaks(text))


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("It costs 1,", "000 pounds.", ["It costs", "1,000 pounds."]),
        ("It is 3.", "14 now.", ["It is", "3.14 now."]),
        ("Hello Sio", "bhan.", ["Hello", "Shivawn."]),
        ("Go to New ", "York.", ["Go to", "Noo Yawk City."]),
        ("Wait <bre", 'ak time="1s"/> here.', ["Wait", "here."]),
    ],
)
def test_a_writers_silence_splits_no_number_word_entry_or_tag(before, after, expected):
    assert texts_of(planned(before, Flush(is_automatic=True), after)) == expected


def test_what_precedes_a_malformed_break_is_still_spoken():
    planner = live_planner()
    planner.add('Good so far. <break time="soon"/> Never.')
    assert planner.pop().text.strip() == "Good so far."
    with pytest.raises(InputError, match="malformed break"):
        planner.pop()
