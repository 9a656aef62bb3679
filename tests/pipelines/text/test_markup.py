"""Voices, aliases and other SSML in a text, and the voices that their names stand for."""

import shutil
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given, strategies as st

from stepgraph import DialogueRequest, InputError, SpeechRequest, Voice
from stepgraph.components.text.ssml import without_tags
from stepgraph.pipelines.speech.cast import Role
from stepgraph.pipelines.text.cutters import SentenceCutter
from stepgraph.pipelines.text.planner import Piece, TextPlanner, plan_whole_text
from tests.dialogues import tiny_dialogue
from tests.support import DATA, TINY_BASE, EndsSoon, tiny_talker

SAVED = DATA / "voice-format-1.safetensors"
LEAVES = [
    *(
        "a ",
        "went. ",
        "New ",
        "York ",
        "<",
        "<laugh> ",
        "<token> ",
        "x<s y ",
        "&amp; ",
        "&",
        "<!-- no -->",
        "<!",
        "\n\n",
    ),
    *('<break time="1s"/>', '<mark name="m"/>', '<sub alias="New">N.</sub> ', "<sub alias=''>gone</sub>"),
]
WRAPPERS = [
    *('<voice name="ada">{}</voice>', "<VOICE name=“Tom Lee”>{}</VOICE >", '<voice gender="male">{}</voice>'),
    *("<speak>{}</speak>", "<p>{}</p>", "<s>{}</s>", '<amazon:effect name="whispered">{}</amazon:effect>'),
]
MARKED_UP = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: st.builds(str.format, st.sampled_from(WRAPPERS), inner) | st.lists(inner, max_size=6).map("".join),
)


def planner():
    return TextPlanner(SentenceCutter(60, 20), {"New York": "Noo Yawk"})


def said(text):
    return [(item.text, item.voice) for item in plan_whole_text(planner(), text) if isinstance(item, Piece)]


@given(MARKED_UP, st.sets(st.integers(0, 300)))
def test_the_pieces_their_voices_and_their_spans_are_the_same_however_the_text_arrives(text, cuts):
    def planned(fragments):
        each = planner()
        for fragment in fragments:
            each.add(fragment)
        each.end()
        return list(iter(each.pop, None)), each.ignored_tags

    fragments = [text[start:end] for start, end in pairwise([0, *sorted(cuts), len(text) + 300])]
    items, _ = planned([text])
    assert planned(fragments) == planned(text) == planned([text])
    assert not any(word in item.text for item in items if isinstance(item, Piece) for word in ("name=", "</", "gone"))


@pytest.mark.parametrize(
    ("text", "pieces", "transcript"),
    [
        (
            '"<voice name="a">Go <voice name=b>now</voice>!</voice>" he said.',
            [("Go", "a"), ("now", "b"), ('" he said.', None)],
            '"Go now!" he said.',
        ),
        ('<voice name="a">Yes.</voice><voice name="b">No.</voice>', [("Yes.", "a"), ("No.", "b")], "Yes. No."),
        ('The <sub alias="R &amp; D">lab</sub>\'s door', [("The R & D's door", None)], "The lab's door"),
        (
            "<?xml version='1.0'?>\n<speak>\n<p><s>A &lt; b</s><s>Yes</s></p></speak>",
            [("A < b Yes", None)],
            "A < b Yes",
        ),
        ("Use <token>, <audio> &amp; <laugh>", [("Use <token>, <audio> &amp; <laugh>", None)], None),
    ],
)
def test_what_is_said_by_whom_and_how_it_is_written_down(text, pieces, transcript):
    assert (said(text), without_tags(text).strip()) == (pieces, transcript or text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('<voice name="a">Hi.', "named 'a' that never ends"),
        ("Hi.</voice>", "closes nothing"),
        ('<voice name="a>Hi.</voice>', "malformed tag"),
        ('<voice name="a"/>Hi.', "malformed tag"),
        ('<sub alias="a">Hi.', "with no </sub>"),
    ],
)
def test_a_tag_that_would_be_read_aloud_or_give_a_wrong_voice_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        said(text)


def test_a_named_voice_sounds_as_that_speaker_does_and_ignored_tags_are_named_once():
    text = '<emphasis>Hi.</emphasis> <say-as interpret-as="x">Go</say-as> <emphasis>on.</emphasis>'
    with tiny_talker(sampler=EndsSoon()) as talker:
        tagged, live, own = talker.generate(
            [
                SpeechRequest(f'<voice name="Ada">{text}</voice>', cast={"ada": "Vivian"}, stream_text=False),
                SpeechRequest(iter([text])),
                SpeechRequest("Hi. Go on.", speaker="vivian"),
            ]
        )
    assert tagged.codes.tolist() == own.codes.tolist()
    assert tagged.warnings == live.warnings[:1]
    assert tagged.warnings[0].endswith("only their words are read: <emphasis>, <say-as>.")


def test_a_name_is_looked_up_in_the_cast_and_the_folder_and_is_never_a_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("voices/Zoë.safetensors", "parts/tom.safetensors"):
        (tmp_path / name).parent.mkdir()
        shutil.copy(SAVED, name)
    (tmp_path / "voices" / "bad.safetensors").write_text("no voice")
    (tmp_path / "parts" / "cast.yaml").write_text("\ufeffNo: tom.safetensors\r\nThe Queen: zoë\r\nI: default\r\n")
    model = tiny_talker(TINY_BASE).model
    request = SpeechRequest("Hi.", voice=Voice.load(SAVED), cast="parts/cast.yaml")
    zoe = Role(voice="voices/Zoë.safetensors")
    roles = [model.role_named(request, name) for name in ("no", "the queen", "ZOE\u0308", "I")]
    assert roles == [Role(voice="parts/tom.safetensors"), zoe, zoe, None]
    for name in ("parts/tom.safetensors", "../parts/tom", str(SAVED)):
        with pytest.raises(InputError, match=r"no such voice.*default, Zoë, bad\."):
            model.role_named(request, name)
    with pytest.raises(InputError, match="'bad' can't be used") as refusal:
        model.role_named(request, "bad")
    assert "voices" not in str(refusal.value)


def test_a_voice_s_error_names_no_path_and_keeps_its_own_words(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = tiny_talker(TINY_BASE).model
    (tmp_path / "voice").write_text("no voice")  # its path is also a word of the message
    request = SpeechRequest("Hi.", cast={"Ada": Path("voice"), "Tom": tmp_path / "gone.safetensors"})
    with pytest.raises(InputError, match="The saved voice is 'Ada', which is damaged, or is not a saved voice"):
        model.role_named(request, "Ada")
    with pytest.raises(InputError, match="The saved voice is 'Tom', which can't be read") as refusal:
        model.role_named(request, "Tom")
    assert str(tmp_path) not in str(refusal.value)


def test_a_dialogue_takes_an_alias_and_refuses_a_named_voice():
    dialogue = tiny_dialogue()
    dialogue.check(DialogueRequest('<speak>[S1] <sub alias="Yes">Y</sub> [S2] here</speak>'))
    with pytest.raises(InputError, match="has no voices by name"):
        dialogue.check(DialogueRequest('[S1] <voice name="ada">Yes</voice>'))
