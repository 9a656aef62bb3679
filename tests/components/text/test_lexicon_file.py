import pytest

from stepgraph import InputError
from stepgraph.components.text.lexicon_file import MOST_ENTRIES, read_lexicon

NAMES = {"Siobhan": "Shivawn", "quay": "key"}


def read(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode("utf-8-sig"))
    return read_lexicon(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "Siobhan: Shivawn  # Irish\n// boats\nquay = key // not: kway"),
        ("a.txt", "Siobhan：Shivawn\t#a=b\n  # more\nquay\tkey"),
        ("a.yaml", "Siobhan: Shivawn  # Irish\nquay: key"),
        ("a.csv", "Siobhan,Shivawn\r\nquay,key\r\n"),
        ("a.csv", "Pronunciation,Word\nShivawn,Siobhan\nkey,quay"),
        ("a.csv", "Spelling;Pronunciation\nSiobhan;Shivawn\nquay;key"),
        ("a.csv", "Word to replace,How to say it\nSiobhan,Shivawn\nquay,key"),
        ("a.csv", "spoken_text,original_text\nShivawn,Siobhan\nkey,quay"),
        ("a.csv", 'sep=,\nMy names,,\n\nNote,Word,Say as\n"Irish, old",Siobhan,Shivawn\n,quay,key'),
        ("a.txt", "\tWort\tAussprache\n0\tSiobhan\tShivawn\n1\tquay\tkey"),
    ],
)
def test_a_lexicon_is_the_same_however_it_was_saved(tmp_path, name, content):
    assert read(tmp_path, name, content) == NAMES


@pytest.mark.parametrize(
    ("name", "content", "entries"),
    [
        ("a.txt", "room #5: room five\nC#: C sharp", {"room #5": "room five", "C#": "C sharp"}),
        ("a.txt", 'hash: "a # sign"\nword: say', {"hash": "a # sign", "word": "say"}),
        ("a.csv", "10:30,half past ten", {"10:30": "half past ten"}),
        ("a.csv", "word,say\nQ&amp;A,Q and A", {"Q&amp;A": "Q and A"}),
        ("a.csv", "quay,key", {"quay": "key"}),
        ("a.json", '{"\\ud842\\udfb7": "yoshi", "No": "1984"}', {"𠮷": "yoshi", "No": "1984"}),
    ],
)
def test_an_entry_may_look_like_a_comment_or_a_header(tmp_path, name, content, entries):
    assert read(tmp_path, name, content) == entries


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "Word,Zub\nquay,key", "line 1 is 'Word,Zub', which may be a header or an entry"),
        ("a.csv", "word,say,note\nquay,,boats", "line 2 is 'quay,,boats'"),
        ("a.yaml", "quay: key\nquay: kway", "line 2 respells 'quay' again"),
        ("a.yaml", "quay: [key]", "line 1 is not a word and its spelling"),
        ("a.json", '{"quay": null}', "line 1 gives 'quay' no spelling"),
        ("a.json", "[" * 5000, "line 1 is not a word and its spelling"),
        ("a.json", '{"a": "\\UFFFFFFFF"}', "not valid YAML or JSON"),
        ("a.txt", "\n".join(f"a{n}: b" for n in range(MOST_ENTRIES + 1)), "over the limit of 10000 entries"),
    ],
    ids=range(8),
)
def test_a_lexicon_that_could_be_misread_is_refused(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, name, content)
