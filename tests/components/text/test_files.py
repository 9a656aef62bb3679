"""What a file of prose, subtitles or lyrics gives the model."""

import textwrap
import time

import pytest

from stepgraph import SongRequest
from stepgraph.components.text.subtitles import subrip, words_of_subtitles
from stepgraph.components.text.wrapping import unwrap
from stepgraph.pipelines.contract.request import read_prose
from stepgraph.pipelines.models.yue2.lyrics import plain_lyrics

LONG = "All through that long and windy night the keeper stayed awake, and"


@pytest.mark.parametrize("line_end", ["\n", "\n   ", "\n\n", "\f\n"])
def test_hard_wrapping_and_blank_lines_are_undone(line_end):
    text = 'The well-known ferry left early. "It always does," she said, and so we all went home.'
    for width in range(12, 60):
        assert unwrap(line_end.join(textwrap.wrap(text, width))) == text


def test_wrapped_prose_with_names_numbers_and_dashes_is_joined():
    text = "Then Ada Moss and Tom Hale took 12 boats - all of them - to New York on May 3. Nobody saw Mary Ann go. " * 3
    for width in range(30, 100):
        assert unwrap(textwrap.fill(text, width)) == text.strip()


@pytest.mark.parametrize(
    "text",
    [
        "Packing\nTent\nStove\nMatches\nWe leave at six.",
        "eggs\nmilk\nbrown bread",
        "Bring these:\n- a tent\n- a stove, if you have one.\n- matches\nWe leave at six.",
        "1. Open the lid.\n2. Pour the water.\n\nThen wait.",
        "It was over.\n\nCHAPTER TWO\n\nThe morning came late.",
        "It was over.\nThe Second Day\nThe morning came late.",
        "It was over.\n\nChapter 2.\n\nThe morning came late.",
        "# Who goes there?\nNobody knew.",
        "We went home.\n\nTHE END",
        "第一章 出发\n天还没亮。",
        "帐篷\n炉子\n我们六点出发。",
    ],
)
def test_headings_and_items_keep_their_breaks(text):
    assert unwrap(text) == text


@pytest.mark.parametrize(
    ("saved", "text"),
    [
        ("今天天气\n很好。\n\n我们走吧。", "今天天气很好。我们走吧。"),
        ("오늘 날씨가\n좋아요.", "오늘 날씨가 좋아요."),
        ("Chapter One\n\n\n\nIt\u00a0was\nlate.", "Chapter One\n\nIt was late."),
        (f"{LONG} exam-\nined the ﬂame.", f"{LONG} examined the flame."),
        ("It did not dis\xad\nap\xadpear.", "It did not disappear."),
        ("He was exam\u2010\n\n\fining it.", "He was examining it."),
        ("A well-\nknown Anglo-\nSaxon of twenty-\nfive.", "A well-known Anglo-Saxon of twenty-five."),
        ("The look-\nout saw a look-out.", "The look-out saw a look-out."),
        ("Der Ein-\nund Aus-\ngang.", "Der Ein- und Ausgang."),
        (f"- {LONG}\n  slept.\n- Tea.", f"- {LONG} slept.\n- Tea."),
    ],
)
def test_lines_and_broken_words_are_joined(saved, text):
    assert unwrap(saved) == text


@pytest.mark.parametrize(
    "saved",
    [
        "1\r\n00:00:01,000 --> 00:00:02,500\r\nMind the\r\nstep.\r\n\r\n"
        "2\r\n00:00:03,000 --> 00:00:04,000\r\n<i>Row 12</i>",
        '1\n0:00:01,0 --> 0:00:02,5 X1:1\n{\\an8}<font color="red">Mind the step. Row\n12\n'
        "2\n00:00:03,000 --> 00:00:04,000",
        "WEBVTT - a film\nKind: captions\n\nNOTE by\nsomeone\n\nSTYLE\n::cue { color: red }\n\nfirst cue\n"
        "00:01.000 --> 00:02.500 align:start\n<v Ada Moss>Mind&nbsp;the step.\n\n"
        "00:03.000 --> 00:04.000\n<c.a>Row</c> 12",
        "WEBVTT\n\n00:01.000 --> 00:02.000\nMind<00:01.500><c> the step.</c>\n\n00:02.000 --> 00:03.000\n"
        "Mind the step.\nRow<00:02.500><c> 12</c>",
        subrip([("Mind", 0), ("the", 1), ("step.", 2), ("Row", 3), ("12", 4)], 5),
    ],
)
def test_subtitles_give_their_words(tmp_path, saved):
    (tmp_path / "cues").write_bytes(saved.encode("utf-8-sig"))
    assert read_prose("key", tmp_path / "cues") == "Mind the step. Row 12"


@pytest.mark.parametrize(
    "pasted",
    [
        "**[Verse 1]**\n[00:12.00]The tide is out\n[00:15.30]The lamp is lit\nThe tide is out\n",
        "[ti:Tide]\n[ar:Ada]\n\n[00:10.00][Verse 1]\n[00:12.00][00:20.00] The tide is out\n[00:15]The lamp is lit\n",
        "## [Verse 1]\n[00:12.00]<00:12.00> The <00:12.50> tide is out\n"
        "[0:15.300]The lamp is lit\n[01:00]The tide is out\n",
        *(
            f"```\n{tag}\nThe tide is out\nThe lamp is lit\nThe tide is out\n```\n"
            for tag in ("[**Verse 1**]", "_[Verse 1]_  ", "\\[Verse 1\\]", "### Verse 1", "**Verse 1:**", "`[Verse 1]`")
        ),
    ],
)
def test_pasted_lyrics_give_what_clean_ones_do(pasted):
    assert SongRequest("folk", pasted).lyrics == "[Verse 1]\nThe tide is out\nThe lamp is lit\nThe tide is out\n"


def test_clean_lyrics_stay_exactly_as_they_are():
    lyrics = "\n [Verse] \n  Hold *on*, it's 10:30  \n[Chorus: both]\n# 1 fan\n"
    assert plain_lyrics(lyrics) == lyrics


@pytest.mark.parametrize("unit", [" ", "\n", "a-", "a-\n", "<", "<i ", "{\\", "[00:01]", "*", "1\n", "\n\nNOTE"])
def test_time_is_linear(unit):
    begin, text = time.process_time(), f"WEBVTT\n\n00:01.000 --> 00:02.000\na{unit * (50_000 // len(unit))}b"
    for read in (unwrap, words_of_subtitles, plain_lyrics):
        read(text)
    assert time.process_time() - begin < 2
