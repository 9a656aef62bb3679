import textwrap
from itertools import pairwise

import pytest
from hypothesis import given, settings, strategies as st

from stepgraph.components.text.sentences import Splitter, sentence_breaks, split
from stepgraph.components.text.wrapping import unwrap

WORDS = [
    "Tide",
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
    assert "|".join(text[start:end] for start, end in pairwise([0, *sentence_breaks(text), len(text)])) == marked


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
        ("x" * 19 + "e\u0301z", ["x" * 19, "e\u0301z"]),
    ],
)
def test_pieces_hold_whole_sentences_or_else_clauses_words_and_characters(text, pieces):
    assert split(text, 20) == pieces


@given(TEXTS)
def test_no_piece_is_too_long_or_blank_and_nothing_is_lost(text):
    pieces = split(text, 30)
    assert all(piece.strip() and len(piece) <= 30 for piece in pieces)
    assert "".join("".join(pieces).split()) == "".join(text.split())


@settings(max_examples=300)
@given(TEXTS, st.integers(1, 9))
def test_arriving_text_is_cut_in_the_same_places_and_what_is_known_holds(text, step):
    def pieces_of(fragments):
        splitter, pieces, known = Splitter(30, 12), [], []
        for fragment in [*fragments, None]:
            splitter.end() if fragment is None else splitter.add(fragment)
            pieces += iter(splitter.pop, None)
            known.append((len(pieces), splitter.known()[:-1]))
        assert all(pieces[index].startswith(opening) for index, opening in known if opening.strip())
        return pieces

    assert pieces_of([text[start : start + step] for start in range(0, len(text), step)]) == pieces_of([text])


@pytest.mark.parametrize("line_end", ["\n", "\n   ", "\n\n", "\f\n"])
def test_hard_wrapping_and_blank_lines_are_undone(line_end):
    text = 'The well-known ferry left early. "It always does," she said, and so we all went home.'
    for width in range(12, 60):
        assert unwrap(line_end.join(textwrap.wrap(text, width))) == text


def test_chinese_lines_join_without_a_space_and_a_heading_keeps_its_pause():
    assert unwrap("今天天气\n很好。\n\n我们走吧。") == "今天天气很好。我们走吧。"
    assert unwrap("오늘 날씨가\n좋아요.") == "오늘 날씨가 좋아요."
    assert unwrap("Chapter One\n\n\n\nIt\u00a0was\nlate.") == "Chapter One\n\nIt was late."
