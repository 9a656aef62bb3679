import pytest

from stepgraph import InputError
from stepgraph.components.loading.tables import Table


def texts_of(tmp_path, name, content, encoding="utf-8"):
    (tmp_path / name).write_bytes(content.encode(encoding))
    return {number: row["text"] for number, row in Table("key", tmp_path / name).rows()}


@pytest.mark.parametrize("separator", ["\t", "|"])
@pytest.mark.parametrize(
    "texts",
    [
        ['"Shut the gate," said the farmer.', "The sheep were gone.", '"Too late."'],
        ['"I will not go, she said.', "The ferry has gone.", 'And that was the end."', "Last."],
        ['"Too late."', '"Never closed.'],
    ],
)
def test_quotation_marks_that_a_person_typed_are_text(tmp_path, separator, texts):
    expected = dict(enumerate(texts, 2))
    for row in (f"{{id}}{separator}{{text}}", f"{{text}}{separator}{{id}}", "{text}"):
        lines = [row.format(id="id", text="text"), *(row.format(id=n, text=text) for n, text in expected.items())]
        assert texts_of(tmp_path, "a.tsv", "\n".join(lines)) == expected


def test_quotation_marks_that_a_spreadsheet_added_are_removed(tmp_path):
    saved = 'id\ttext\r\na\t"""Shut it,"" he said."\r\nb\t"Two\nlines."\r\nc\t"Well, no."\r\n'
    assert texts_of(tmp_path, "a.txt", saved, "utf-16") == {2: '"Shut it," he said.', 3: "Two\nlines.", 5: "Well, no."}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "id,sentence\n1,Hello.\n2,Bye.\n3"),
        ("a.csv", "id, sentence\n1, Hello.\n3"),
        ("a.csv", "My lines\nid;sentence\n1;Hello.\n2;Bye."),
        ("a.csv", "id,sentence\n1,Hello.\n2,text\n3,Bye."),
        ("a.csv", "Satz\nHallo.\nTschüss."),
        ("a.csv", "prompt\nslow piano\nfast drums"),
        ("a.txt", "id\tsentence\n1\tHello.\n2\tBye."),
    ],
)
def test_a_header_and_ids_are_never_spoken(tmp_path, name, content):
    with pytest.raises(InputError, match="names no column `text`"):
        texts_of(tmp_path, name, content)


@pytest.mark.parametrize(
    "lines", [["Well, it cost 1,000.", "Bye."], ["Hello.", "Text", "Bye."], ["slow piano", "drums"]]
)
def test_a_lone_column_needs_no_header(tmp_path, lines):
    assert list(texts_of(tmp_path, "a.csv", "\n".join(lines)).values()) == lines
