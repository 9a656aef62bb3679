"""A text's own words with the times of those that were heard, and the cues that are made of them."""

from itertools import pairwise

import pytest
from hypothesis import given, strategies as st

from stepgraph.components.text.subtitles import readable_cues, text_of, webvtt_of, words_of_subtitles
from stepgraph.components.text.word_alignment import SpokenWord, align_words
from stepgraph.components.text.word_timings import TimedWord

WORDS = st.sampled_from(["the", "Tide,", "went.", "42", "—", "“Go”", "好", "你好。", "a<b", "-->", "R&D"])


def heard(*words):
    return [TimedWord(word, second, second + 0.8) for second, word in enumerate(words)]


def test_words_keep_their_spelling_and_take_the_times_of_what_was_heard_in_their_place():
    words = align_words("Siobhán said: four two, my dear (laughs)", heard("Shivawn", "said", "42", "Dear."), 4)
    assert [word.text for word in words] == ["Siobhán", "said:", "four", "two,", "my", "dear"]
    assert [(word.start, word.end) for word in (words[0], words[1], words[5])] == [(0, 0.8), (1, 1.8), (3, 3.8)]
    assert (words[2].start, words[4].end) == (2, pytest.approx(2.8))


@given(st.lists(WORDS, max_size=60), st.lists(st.tuples(WORDS, st.floats(-1, 30), st.floats(-1, 30))), st.floats(1, 20))
def test_whatever_is_heard_every_word_has_its_own_time_and_is_in_one_readable_cue(written, times, seconds):
    text = " ".join(["So", *written])
    words = align_words(text, [TimedWord(*each) for each in times], seconds)
    edges = [0, *(time for word in words for time in (word.start, word.end)), seconds]
    assert all(before <= after + 1e-9 for before, after in pairwise(edges))
    assert all(word.start < word.end for word in words)

    cues = list(readable_cues(words))
    assert ([word for cue in cues for word in cue], text_of(words)) == (words, text)
    assert all(len(cue) == 1 or (len(text_of(cue)) <= 84 and cue[-1].end - cue[0].start <= 7) for cue in cues)
    file = webvtt_of((str(number), cue) for number, cue in enumerate(cues))
    assert words_of_subtitles(file).replace(" ", "") == text.replace(" ", "")


def test_a_cue_ends_with_a_sentence_where_one_is_near():
    text = "The ferry left at noon, with Dr. Lee on board. It came back in the evening with the tide and with the mail."
    words = [SpokenWord(word, number / 4, (number + 1) / 4) for number, word in enumerate(text.split())]
    assert [cue[-1].text for cue in readable_cues(words)] == ["board.", "mail."]
