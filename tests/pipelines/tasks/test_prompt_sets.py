import pytest

from stepgraph import InputError
from stepgraph.pipelines.tasks.prompt_sets import read_prompts

TEXTS = ["Good morning; come in, do.", 'Mind the "step".']


def read(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode("utf-8-sig"))
    return list(read_prompts(str(tmp_path / name)).values())


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "{0}\n\n {1}"),
        ("a.csv", 'ID;Text\r\na1;"{0}"\r\n\r\na2;{1}\r\n;\r\n'),
        ("a.csv", 'sep=,\nMy prompts\n\n"id", "TEXT ",note\n1, "{0}",\n2,"Mind the ""step"".",x'),
        ("a.txt", "text\tid\n{0}\t1\n{1}\t2"),
        ("a.csv", "id|text\n1|{0}\n2|{1}"),
        ("a.csv", "Text\n{0}\n{1}"),
        ("a.csv", '"{0}"\n{1}'),
        ("a.jsonl", '{{"id": 1, "Text": "{0}"}}\n\n{{"text": "Mind the \\"step\\"."}}'),
        ("a.txt", '\x1b[32m{0}\x1b[0m\nMind\xa0the "step".'),
        ("meta.lst", "a|{0}\nb|{1}"),
    ],
)
def test_prompts_are_the_same_however_they_were_saved(tmp_path, name, content):
    assert read(tmp_path, name, content.format(*TEXTS)) == [{"text": text} for text in TEXTS]


def test_a_sentence_is_no_header(tmp_path):
    assert read(tmp_path, "a.txt", "Call, text, or write.\nYes.")[0] == {"text": "Call, text, or write."}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("meta.lst", "one|It is late.|wavs/a.wav|Go home.|true/one.wav"),
        ("list.txt", "one|It is late.|wavs/a.wav|Go home."),
        ("a.csv", "Text,Ref Text,ref_audio,speaker\nGo home.,It is late.,wavs/a.wav,"),
        ("a.jsonl", '{"text": "Go home.", "ref_text": "It is late.", "ref_audio": "wavs/a.wav", "speaker": null}'),
    ],
)
def test_a_row_brings_its_recording_from_beside_the_file(tmp_path, name, content):
    recording = str(tmp_path / "wavs" / "a.wav")
    assert read(tmp_path, name, content) == [{"text": "Go home.", "ref_text": "It is late.", "ref_audio": recording}]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "id,words\n1,Hi", "line 1 is 'id,words', and names no column `text`"),
        ("a.csv", "id,text\n1,Hi\n2,Well, no", "line 3 has more cells"),
        ("a.csv", 'id,text\n1,"Hi\n2,No', "line 2 is not valid CSV"),
        ("a.csv", "id,text\n1,", "line 2 has no text"),
        ("a.csv", "id,text\n", "has 0 prompts"),
        ("a.jsonl", '{"text": "Hi"}\nHo', "line 2 is 'Ho'"),
        ("meta.lst", "a|b|c", "line 1 has 3 fields"),
    ],
)
def test_an_ambiguous_file_is_refused_at_its_line(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, name, content)
