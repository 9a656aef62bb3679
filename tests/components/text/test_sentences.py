import time
from itertools import pairwise

import pytest
from hypothesis import given, settings, strategies as st

from stepgraph.components.text.sentences import Break, breaks_in, has_words
from stepgraph.pipelines.text.cutters import SentenceCutter
from stepgraph.pipelines.text.planner import TextPlanner
from tests.texts import split

WORDS = [
    *("Tide", "bis 3", "* * *", "." * 20, "\n", "…", "?"),
    "rose",
    "Dr.",
    "3.14",
    "好",
    "。",
    "，",
    "」",
    ". ",
    "! ",
    ", ",
    " ",
    " ",
    "\n\n",
    '"',
    "e\u0301",
    " " * 50,
]
TEXTS = st.lists(st.sampled_from(WORDS), max_size=120).map("".join)


@pytest.mark.parametrize(
    "marked",
    [
        "Dr. Lee paid 3.14 dollars. |Mrs. Ng of St. Ives did not! |Why? |Ask J. R. Hale, e.g. Tuesday.",
        'She said "Stop." |"Why?" he asked. |Well... |No. 5 is late. |It left at 10:30. |We said no. |Fine.',
        "See example.com for v1.2. |It works.",
        "A heading\n\n|A line that is\nWrapped goes on.",
        "Am 3. Oktober kam z. B. Prof. Weber. |« Oui. » |Il part.",
        "圆周率是3.14。|你知道吗？|他说：“知道！”|然后走了。",
        "「はい。」と言った。|３．１４です。|そうですか!|はい。",
    ],
)
def test_where_sentences_end(marked):
    text = marked.replace("|", "")
    cuts = sorted(cut for cut, kind in breaks_in(text).items() if kind is Break.SENTENCE)
    assert "|".join(text[start:end] for start, end in pairwise([0, *cuts, len(text)])) == marked


def test_text_up_to_the_limit_is_one_piece_and_untouched():
    text = "\n One.  Two!\n\n" + "x" * 385 + " "
    assert (len(text), split(text, 400)) == (400, [text])
    assert split(text + "y", 400) == ["\n One.  Two!", "x" * 385 + " y"]


@pytest.mark.parametrize(
    ("text", "pieces"),
    [
        ("One two. Three four. Five, six seven. Go.", ["One two. Three four.", "Five, six seven. Go."]),
        ("Yes. I met Dr. Moss now. Ok.", ["Yes.", "I met Dr. Moss now.", "Ok."]),
        ("one two, three four five six", ["one two,", "three four five six"]),
        ("one two three four five", ["one two three four", "five"]),
        ("今天天气很好。我们去公园散步吧！你觉得怎么样？", ["今天天气很好。我们去公园散步吧！", "你觉得怎么样？"]),
        ("the van is late. we wait, here.", ["the van is late.", "we wait, here."]),
        ("is it? we wait, all of us", ["is it?", "we wait, all of us"]),
        ("ask dr. moss, or me now.", ["ask dr. moss,", "or me now."]),
        ("Gut. Zu bis 3. Oktober.", ["Gut.", "Zu bis 3. Oktober."]),
        ("Gut. Freitag 13. Dezember", ["Gut.", "Freitag 13. Dezember"]),
        ("Gut. Ludwig XIV. Sohn", ["Gut.", "Ludwig XIV. Sohn"]),
        ("Wir feiern ihren 3. Geburtstag", ["Wir feiern ihren", "3. Geburtstag"]),
        ("Take 1. Take 2. Take 3. Go", ["Take 1. Take 2.", "Take 3. Go"]),
        ("We all went on home.\n\n* * *", ["We all went on home."]),
        ("* * *\n\nWe all went on home.", ["We all went on home."]),
        ("x" * 19 + "e\u0301z", ["x" * 19, "e\u0301z"]),
    ],
)
def test_pieces_hold_whole_sentences_or_else_clauses_words_and_characters(text, pieces):
    assert split(text, 20) == pieces


@given(TEXTS)
def test_no_piece_is_too_long_or_blank_and_nothing_is_lost(text):
    pieces = split(text, 30)
    assert all(has_words(piece) and len(piece) <= 30 for piece in pieces)
    assert list(filter(str.isalnum, "".join(pieces))) == list(filter(str.isalnum, text))


@pytest.mark.parametrize("unit", [".", " ", "\n", "。", "，", '"', ". ", ".\n", "1. ", "a", "\u0301"])
def test_time_is_linear_in_a_run_of_any_mark(unit):
    begin = time.process_time()
    split(f"Hi{unit * (100_000 // len(unit))}there", 400)
    assert time.process_time() - begin < 1


@settings(max_examples=300)
@given(TEXTS, st.integers(1, 9))
def test_arriving_text_is_cut_in_the_same_places_and_what_is_known_holds(text, step):
    def pieces_of(fragments):
        planner, pieces, known = TextPlanner(SentenceCutter(30, 12, lambda known: len(known) - 1), None), [], []
        for fragment in [*fragments, None]:
            planner.end() if fragment is None else planner.add(fragment)
            pieces += (piece.text for piece in iter(planner.pop, None))
            known += [(len(pieces), opening.text) for opening in [planner.growing_piece()] if opening]
        assert all(pieces[index].startswith(opening) for index, opening in known if opening.strip())
        return pieces

    assert pieces_of([text[start : start + step] for start in range(0, len(text), step)]) == pieces_of([text])
