"""A document's numbered chapters, its publisher's pages and its scenes, and the tags that it passes on."""

import pytest

from stepgraph import InputError
from stepgraph.components.text.chapters import chapters_of, chosen_chapters, running_text_of
from tests.books import PAGE, epub, read

STORY = "<h1>Ebb</h1><p>Out.</p>"
PREFACE = '<section epub:type="preface"><h1>Preface</h1><blockquote epub:type="epigraph">Once.</blockquote></section>'


def listed(prose):
    return [(each.title, each.is_publishers) for each in chapters_of(prose)]


def test_marked_pages_are_chapters_that_are_read_only_if_chosen(tmp_path, caplog):
    pages = [
        '<p>Tides</p><div epub:type="frontmatter copyright-page"><p>All rights.</p></div><p>For Ada</p>',
        PREFACE,
        STORY,
        '<section role="doc-colophon"><h1>About the type</h1><p>Set in Bembo.</p></section>',
    ]
    prose = read(tmp_path, "a.epub", epub(pages))
    assert listed(prose) == [
        *(("Tides & Times", False), ("Copyright page", True), ("Tides & Times", False)),
        *(("Preface", False), ("Ebb", False), ("About the type", True)),
    ]
    assert running_text_of(prose, None).split("\n\n") == ["Tides", "For Ada", "Preface", "Once.", "Ebb", "Out."]
    assert "chapter 2 ('Copyright page'), chapter 6 ('About the type')" in caplog.text
    assert (running_text_of(prose, "2"), running_text_of(prose, "all")) == ("All rights.", prose.text)


def test_a_landmark_marks_a_short_page_and_never_a_whole_book(tmp_path):
    links = "".join(f'<a epub:type="copyright-page" href="text/page%20{n}.xhtml">Rights</a>' for n in (0, 1))
    landmarks = {"OPS/nav.xhtml": PAGE.format(f'<nav epub:type="landmarks">{links}</nav>')}
    prose = read(tmp_path, "a.epub", epub(["<p>All rights.</p>", STORY + "<p>And in.</p>" * 1000], extra=landmarks))
    assert listed(prose) == [("Copyright page", True), ("Ebb", False)]


@pytest.mark.parametrize(
    ("choice", "numbers"),
    [("2-3,5", [2, 3, 5]), ("4, 1,4", [1, 4]), ("4-", [4, 5]), (3, [3]), ([1, "3-4"], [1, 3, 4]), ("[2,3]", [2, 3])],
)
def test_chapters_are_chosen_by_numbers_and_ranges(tmp_path, choice, numbers):
    chapters = chapters_of(read(tmp_path, "a.md", "".join(f"# Day {n}\n\nRain.\n\n" for n in range(5))))
    assert [each.number for each in chosen_chapters(chapters, choice)] == numbers
    for wrong in ("0", "6", "2-9", "Day 1", "", "1,,2"):
        with pytest.raises(InputError, match="from 1 to 5"):
            chosen_chapters(chapters, wrong)
    with pytest.raises(InputError, match="Give 2-3"):
        chosen_chapters(chapters, "3-2")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "One.\n\nTwo.\n\n     *   *   *\n\nThree."),
        ("a.txt", "One.\n\n…\n\nTwo.\n\n#\n\nThree."),
        ("a.md", "One.\n\nTwo.\n\n---\n\nThree."),
        ("a.md", "One.\n\nTwo.\n\n~~~\n\nThree."),
        ("a.html", "<p>One.<p>Two.<hr><p>Three."),
        ("a.html", "<p>One.<p>Two.<p>⁂<p>Three."),
    ],
)
def test_a_scene_break_is_known_and_is_not_read(tmp_path, name, content):
    prose = read(tmp_path, name, content)
    assert prose.text == "One.\n\nTwo.\n\nThree."
    assert prose.scene_starts - {len(prose.text) + 2} == {prose.text.index("Three")}


@pytest.mark.parametrize("name", ["a.md", "a.html"])
def test_a_page_passes_on_its_speech_tags_and_reads_those_in_code_as_words(tmp_path, name):
    tagged = '<voice name="a_b">Hi, <sub alias="doctor">Dr</sub> <prosody rate="slow">Who</prosody></voice>'
    prose = read(tmp_path, name, f"{tagged} and <code>&lt;p&gt;</code> H<sub>2</sub>O")
    assert prose.text == f"{tagged} and p H2O"


def test_a_typed_table_of_contents_with_column_headings_is_left_out_and_the_chapters_have_its_names(tmp_path):
    contents = "CONTENTS\n\nCHAPTER        PAGE\n\n I. THE EBB    11\n\nII. THE FLOOD  25\n\n"
    prose = read(tmp_path, "a.txt", f"{contents}CHAPTER I.\n\nTHE EBB\n\nOut.\n\nCHAPTER II.\n\nTHE FLOOD\n\nIn.")
    assert listed(prose) == [("CHAPTER I: THE EBB", False), ("CHAPTER II: THE FLOOD", False)]
