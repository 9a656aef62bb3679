"""Scripts, word timings and the word machine."""

import json
import random
import shutil
import time
from collections import deque
from contextlib import suppress

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st

from stepgraph import Dia2, DialogueRequest, InputError
from stepgraph.components.text.sentences import has_words
from stepgraph.components.text.subtitles import subrip
from stepgraph.components.text.word_timings import read_word_timings
from stepgraph.components.text.wrapping import unwrap
from stepgraph.pipelines.models.dia2 import machine
from stepgraph.pipelines.models.dia2.script import ScriptEntry, parse_script, split_script, with_opening_tag
from tests.dialogues import DATA, MODEL, tiny_dialogue
from tests.support import NeverLoads, edit_json

VOICE = {"prefix_audio_1": DATA / "voice_1.wav", "prefix_words_1": DATA / "voice_1.words.json"}


@pytest.fixture(scope="module")
def model():
    return Dia2(MODEL)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"text": " \n"}, "empty"),
        ({"text": '[S1] <break time="1s"/> [S2][S1] :'}, "no letter or digit"),
        *(({"text": f"[S1] Hi {tag} there"}, "unknown speaker tag") for tag in ("[S3]", "[s1]", "x[Speaker 2]")),
        ({"text": "S1: Hi.\nSpeaker 3: Ho."}, "unknown speaker 'Speaker 3:'"),
        (VOICE | {"prefix_words_1": {"segments": [{"id": 0, "text": "Hi ho", "start": 0, "end": 1}]}}, "whole phrases"),
        (VOICE | {"prefix_words_1": {"chunks": [{"text": "Hi ho", "timestamp": [0, 1]}]}}, "whole phrases"),
        *(
            ({"text": f"Hi {tag} there"}, 'malformed break.*time="0.7s"')
            for tag in (
                "<break>",
                '<break time="1"/>',
                '<break time="-1s">',
                "<BREAK time=“1s”",
            )
        ),
        ({"text": 'Hi <break time="60s"/> there'}, "break takes 750 frames.*room for 105"),
        ({"text": "Hi " + "龘" * 99}, "word '龘.* takes 298 frames"),
        ({"text": "a " * 10**6}, "over the limit of 1000000"),
        ({"guidance_scale": float("nan")}, "guidance.scale is nan"),
        ({"guidance_filter_k": -1}, "guidance.filter_k is -1"),
        ({"prefix_audio_2": "a.wav"}, "prefix_audio_2 is set, and input.prefix_audio_1 is not"),
        ({"prefix_words_1": "a.json"}, "prefix_audio_1 is not"),
        ({"include_prefix": True}, "prefix_audio_1 is not"),
        (VOICE | {"prefix_audio_1": (np.zeros(9999, np.float32), 24000)}, "prefix_audio_1 is silent"),
        (VOICE | {"prefix_audio_1": (np.sin(np.arange(384000.0)), 24000)}, "take 200 frames.*context of 200"),
        (VOICE | {"prefix_words_1": None, "whisper": "nobody/nothing"}, "prefix_words_1 is not set.*hf download"),
        (VOICE | {"prefix_words_1": DATA / "README.md"}, "not valid JSON"),
        (VOICE | {"prefix_words_1": []}, "Give 1 to 2000 words"),
        (VOICE | {"prefix_words_1": [{"text": "Hi", "start": 0}]}, "Word 1 of input.prefix_words_1"),
        (VOICE | {"prefix_words_1": [{"text": "Hi", "start": 200, "end": 900}]}, "in seconds, within .* 1.93"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_refused_before_anything_is_loaded(model, fields, message):
    dialogue = tiny_dialogue(model, kernels=NeverLoads())
    with pytest.raises(InputError, match=message):
        dialogue.stream(DialogueRequest(**{"text": "[S1] Hi"} | fields))
    assert not dialogue.setup.encoders.loaded


def test_timings_read_the_same_however_they_were_saved(tmp_path):
    clean = read_word_timings("key", VOICE["prefix_words_1"], 2)
    entries = [{"word": f" {word.text}", "start": word.start, "end": word.end, "score": 1} for word in clean]
    (tmp_path / "words").write_bytes(json.dumps(entries, indent=1).replace("\n", "\r\n").encode("utf-16"))
    assert read_word_timings("key", tmp_path / "words", 2) == clean
    assert clean[1] == ("morning,", 0.22, 0.6)


WORDS = [{"word": " Good", "start": 0.1, "end": 0.4}, {"word": " morning.", "start": 0.4, "end": 0.9}]
SEGMENT = {"id": 0, "text": " Good morning.", "start": 0.1, "end": 0.9}


@pytest.mark.parametrize(
    "content",
    [
        {"text": " Good morning.", "segments": [SEGMENT | {"words": WORDS[:1]}, SEGMENT | {"words": WORDS[1:]}]},
        {"task": "transcribe", "segments": [SEGMENT], "words": WORDS},
        {"chunks": [{"text": " Good", "timestamp": [0.1, 0.4]}, {"text": " morning.", "timestamp": [0.4, None]}]},
    ],
    ids=["whisper", "openai", "transformers"],
)
def test_timings_are_read_as_transcribers_write_them(tmp_path, content):
    (tmp_path / "words.json").write_text(json.dumps(content))
    assert read_word_timings("key", tmp_path / "words.json", 0.9) == [("Good", 0.1, 0.4), ("morning.", 0.4, 0.9)]


LABELS = [
    "[S{}] ",
    "[S{}]",
    "**[S{}]** ",
    "[S{}]: ",
    "S{}: ",
    "s{}:",
    "Speaker {}: ",
    "**Speaker {}:** ",
    "SPEAKER {} : ",
]
SPEECHES = ["Did the ferry go?", "at noon", 'Wait <break time="1s"/> here.', "(laughs)", "It left at 10:30."]


@given(
    st.lists(st.tuples(st.sampled_from("12"), st.sampled_from(SPEECHES)), min_size=1, max_size=6),
    st.sampled_from(LABELS),
    st.sampled_from([" ", "\n", "\n\n"]),
)
def test_turns_are_the_same_however_they_are_labelled_typed_or_in_a_file(model, turns, label, gap):
    clean = parse_script(" ".join(f"[S{speaker}] {words}" for speaker, words in turns), model.tokenizer.encode, 12.5)
    script = gap.join(label.format(speaker) + words for speaker, words in turns)
    assert (
        parse_script(script, model.tokenizer.encode, 12.5)
        == parse_script(unwrap(script), model.tokenizer.encode, 12.5)
        == clean
    )


def test_what_looks_like_a_label_inside_a_sentence_is_a_word(model):
    entries = parse_script("[S1] My Galaxy S2: still fine.", model.tokenizer.encode, 12.5)
    assert [(entry.word, entry.speaker) for entry in entries[2:4]] == [("S2", "[S1]"), ("still", "[S1]")]


PARTS = ["[S1]", "[S2]", "S2:", "Hi", "a", ".", " ", " ", "\n", "*", "<", '<break time="0.3s"/>', "[", "3", "好"]


@given(st.lists(st.sampled_from(PARTS), max_size=60).map("".join))
def test_any_script_is_refused_or_cut_into_pieces_that_fit_and_hold_every_word(model, script):
    try:
        entries = parse_script(script, model.tokenizer.encode, 12.5)
        pieces = [entries[numbers.start : numbers.stop] for numbers in split_script(entries, 40)]
    except InputError:
        return
    words = [[(e.word, e.speaker) for e in part if has_words(e.word)] for part in (entries, *pieces)]
    assert words[0] == [word for piece in words[1:] for word in piece]
    assert not any(tag in entry.word for entry in entries for tag in ("[S1]", "[S2]"))
    assert all(sum(entry.usual_steps for entry in piece[1:]) <= 40 for piece in pieces)


@pytest.mark.parametrize("opening", ["<", "<break", "</", "[", "[S", ".", "\n", "S1"])
def test_time_is_linear_in_the_blanks_after_any_mark(model, opening):
    begin = time.process_time()
    with suppress(InputError):
        parse_script(f"Hi {opening}{' ' * 100_000}there", model.tokenizer.encode, 12.5)
    assert time.process_time() - begin < 1


def test_cues_and_tags_are_tokens_and_control_spellings_stay_text(model):
    assert model.tokenizer.encode("x[S2](laughs)")[1:] == [421, 422]
    assert min(model.tokenizer.encode("<|endoftext|><|reserved_2|>")) > 16


@pytest.mark.parametrize(
    "marked",
    [
        "[S1] a a [S2] a a |[S1] a [S2] a a a",
        "[S1] a [S2] a [S1] a |[S1] a a a a [S2] a",
        "[S1] a a a a |[S2] a a a a a",
        "[S2] a a yes. |A a a a a a |a a",
    ],
)
def test_a_long_script_is_cut_at_turns_or_else_sentences_and_each_piece_knows_its_speaker(marked):
    tokenizer = Dia2(MODEL, weights="random").tokenizer
    entries = parse_script(marked.replace("|", ""), tokenizer.encode, 12.5)
    pieces = split_script(entries, 39 if "yes" not in marked else 40)
    parts = [parse_script(part, tokenizer.encode, 12.5) for part in marked.split("|")]
    assert list(map(len, pieces)) == list(map(len, parts))
    for numbers in pieces:
        first = with_opening_tag(entries[numbers.start : numbers.stop], tokenizer)[0]
        assert first.tokens[:-1] == tuple(tokenizer.tag_ids[tag] for tag in sorted({"[S1]", first.speaker}))


def with_cursors(xp, entries, wishes, config, forced_steps=0):
    """Each step's two text ids. The first `forced_steps` are a prefix's."""
    tables, state = machine.tables_of(entries, config), xp.asarray(machine.first_state(config, 1)[:, None])
    padded = np.zeros((1, machine.table_rows(config), 2), np.int64)
    padded[0, : len(tables.tokens)] = tables.tokens
    for step, wish in enumerate(wishes):
        arrays = map(xp.asarray, ([0], tables.entries[None], padded, [wish]))
        state = machine.advance(xp, state, *arrays, config, step < forced_steps)
        yield state[machine.TEXT, 0].tolist()


def with_queues(entries, wishes, config):
    """The machine as the model's authors describe it."""
    left, pending, ahead, hold, budget = deque([*entries, None]), deque(), deque(), 2, 2
    for wish in wishes:
        word = False
        if not pending and hold <= 0 and (wish or budget <= 0) and left:
            entry = left.popleft()
            word, hold = entry is None or bool(entry.tokens), entry.hold if entry else 0
            if entry and word:
                pending += entry.tokens
                later = [other.tokens for other in left if other and other.tokens]
                ahead += later[config.words_ahead - 1] if len(later) >= config.words_ahead else ()
        budget, hold = (6, hold) if word else (budget - 1, hold - 1)
        second = config.new_word if word else ahead.popleft() if ahead else config.pad
        yield [pending.popleft() if pending else config.pad, second]


ENTRIES = st.builds(ScriptEntry, st.just(""), st.lists(st.integers(20, 99), max_size=4).map(tuple), st.integers(1, 9))


@given(st.lists(ENTRIES, max_size=12), st.lists(st.booleans(), min_size=31, max_size=31), st.integers(1, 3))
def test_cursors_into_tables_do_what_queues_would_in_numpy_and_torch(entries, wishes, words_ahead):
    config = Dia2(MODEL, weights="random").config
    config.context, config.words_ahead = 30, words_ahead
    for xp in (np, torch):
        assert list(with_cursors(xp, entries, wishes, config)) == list(with_queues(entries, wishes, config))


def with_one_stream(entries, wishes, config, forced_steps):
    """With no second stream ahead, a word's mark takes a step before its tokens, and the script's end has no mark."""
    left, pending, hold, budget = deque([*entries, ScriptEntry("", (), 0)]), deque(), 2, 2
    for step, wish in enumerate(wishes):
        is_due = wish if step < forced_steps else hold <= 0 and (wish or budget <= 0)
        if is_due and left and not pending:
            entry = left.popleft()
            pending, hold = deque(entry.tokens), entry.hold
            if pending:
                budget = 6
                yield [config.new_word] * 2
                continue
        budget, hold = budget - 1, hold - 1
        yield [pending.popleft() if pending else config.pad] * 2


@pytest.mark.parametrize("xp", [np, torch], ids=["numpy", "torch"])
def test_a_config_with_no_second_stream_ahead_feeds_both_streams_the_same_text(tmp_path, xp):
    shutil.copy(MODEL / "config.json", tmp_path)
    edit_json(tmp_path / "config.json", lambda config: config["data"].pop("second_stream_ahead"))
    config, draws = Dia2(tmp_path, weights="random").config, random.Random(0)
    config.context = 30
    mark, pad, script = (
        config.new_word,
        config.pad,
        [ScriptEntry("", (20, 21), 2), ScriptEntry("", (), 2), ScriptEntry("", (22,), 1)],
    )
    texts = [pad, pad, mark, 20, 21, pad, pad, mark, 22, pad, pad]
    assert list(with_cursors(xp, script, [True] * 11, config)) == [[text] * 2 for text in texts]
    for _ in range(60):
        words = [tuple(draws.sample(range(20, 99), draws.randint(0, 4))) for _ in range(draws.randint(0, 12))]
        entries, eagerness = [ScriptEntry("", tokens, draws.randint(1, 9)) for tokens in words], draws.random()
        case = entries, [draws.random() < eagerness for _ in range(31)], config, draws.choice([0, 12])
        assert list(with_cursors(xp, *case)) == list(with_one_stream(*case))


def test_subtitles_give_each_word_a_cue_in_which_it_stays_text():
    assert subrip([("Hi", 0.16), ("<i>a-->b", 0.48), ("{\\an8}", 3600.0)], 3600.4).replace("\u2060", "|") == (
        "1\n00:00:00,160 --> 00:00:00,480\nHi\n\n"
        "2\n00:00:00,480 --> 00:00:01,980\n<|i>a--|>b\n\n"
        "3\n01:00:00,000 --> 01:00:00,400\n{|\\an8}\n\n"
    )


def test_no_cue_has_zero_length():
    assert subrip([("Oh", 0.16), ("no", 0.16), ("way", 0.4)], 0.4) == (
        "1\n00:00:00,160 --> 00:00:00,400\nOh no\n\n2\n00:00:00,400 --> 00:00:00,480\nway\n\n"
    )
