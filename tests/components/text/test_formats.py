"""What each format's reader keeps and leaves out. The files in tests/data/documents were made for these tests."""

import io
import time
import zipfile

import pytest

from stepgraph import InputError
from stepgraph.components.text.documents import read_document
from stepgraph.components.text.omissions import Omission, Reason
from tests.books import epub, picture, read
from tests.support import ROOT

DOCUMENTS = ROOT / "tests" / "data" / "documents"
PARAGRAPHS = {
    "accented-names.epub": "Summer|The hay was in.",
    "address-in-cjk.md": "出发|购票网址：，每人限购两张。我们明天早上七点在东门集合。|别忘了带水。",
    "broken-contents.epub": "One|The tide went out.|Two|The tide came back.",
    "chapter-beside-contents.epub": "Title page.|One|The first chapter is in the file of the contents.|Two|Second.",
    "deep-list.md": "|".join([*(f"Level {level}" for level in range(14)), "After the list."]),
    "gutenberg-layout.txt": "I|The carts left at dawn, and it was very cold.|II|"
    "They reached the coast on the third day.",
    "header-and-footer.epub": "Chapter One|All happy families.|The night was DARK.|He wrote this part down.|Yours, Ada",
    "indented.md": "Novel|It was late.|She opened the door, and went out.|Nobody followed her.|The end.",
    "literal-marks.md": "It happened long ago.|1984. That was the year.|1. Mix.|2. Bake. See step 1.|"
    "Press <Enter> to go on. If a<b and c>d then stop. 2*3*4 is 24.|The wrong right one. $x^2$ and $$\\frac{a}{b}$$.",
    "note-marks.epub": "The Toll|The toll was raised in 1820 and never lowered. The carters paid in salt. "
    "The yard measured 40 m² in all.|Notes|1 Parish ledger.|2 County roll.",
    "one-bad-byte.html": "It’s café, déjà vu.",
    "page-break-class.epub": "One|First chapter.|Two|Second chapter.|Three|Opening line.|Third chapter.",
    "picture-initial.epub": "One|The barge came at noon.|Two|Winter shut the canal.",
    "powers.html": "It costs 10⁶ dollars, 2¹⁰ bytes, and 1 1⁄2 cups. Was $30.|5. Five|6. Six",
    "printed-contents.epub": "The Orchard|A story of one year.|First Frost|The grass turned white.|"
    "Late Blossom|The trees woke in May.|Windfall|Apples lay in the lane.",
    "sound-tags.md": "The Visit|Well <laugh> that is a surprise.|<sigh> I suppose you had better come in.",
    "styled-chapters.epub": "Chapter One|The last train was late.|Chapter Two|A card hung on the door.|NO ENTRY|"
    "He went in all the same.|Chapter Three|The levers were cold.",
    "tag-as-word.md": "Web|Put it in a <style> element, and more.|Second paragraph.|Next|Third.",
    "unclosed-paragraphs.html": "Story|First.|Second.|Two|Third.",
    "verse.html": "I|A Parcel by the Late Post|One scene.|Next scene.|II|The Song|and down into the orchard,",
}
CHAPTERS = {
    "broken-contents.epub": ["One", "Two"],
    "contents-titles.epub": ["1. The Plough", "2. The Seed", "3. The Harvest"],
    "gutenberg-layout.txt": ["I", "II"],
    "named-chapters.txt": ["Prologue", "Chapter 1", "Chapter 2", "Epilogue"],
    "printed-contents.epub": ["First Frost", "Late Blossom", "Windfall"],
    "styled-chapters.epub": ["Chapter One", "Chapter Two", "Chapter Three"],
    "verse.html": ["I: A Parcel by the Late Post", "II: The Song"],
}


def stored(name):
    return read_document("key", str(DOCUMENTS / name))


def paragraphs_of(prose):
    return prose.text.replace("\n\n", "|")


def titles_of(prose):
    return [heading.title for heading in prose.chapters]


def with_package(book, old, new):
    """Returns the EPUB with a change to its package file."""
    changed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(book)) as source, zipfile.ZipFile(changed, "w") as target:
        assert old in source.read("OPS/book.opf").decode()
        for name in source.namelist():
            content = source.read(name)
            target.writestr(name, content.replace(old.encode(), new.encode()) if name.endswith(".opf") else content)
    return changed.getvalue()


@pytest.mark.parametrize("name", PARAGRAPHS)
def test_a_document_gives_its_prose(name):
    assert paragraphs_of(stored(name)) == PARAGRAPHS[name]


@pytest.mark.parametrize("name", CHAPTERS)
def test_a_document_gives_its_chapters(name):
    assert titles_of(stored(name)) == CHAPTERS[name]


@pytest.mark.parametrize(
    ("page", "paragraphs"),
    [
        ('In 1820<a href="#n">1</a> and<a href="n.html#a">[a]</a> so.<sup>2, 3</sup>', "In 1820 and so."),
        ('Salt<span style="vertical-align: super"><a href="#n">4</a></span> came.', "Salt came."),
        ('Of 20<a href="#n">1</a> men. 好。<a href="#m">2</a>', "Of 20 men. 好。"),
        ('See <a href="#c">3</a>, §<a href="#d">4</a>, p.<a href="#e">5</a>.', "See 3, §4, p.5."),
        ('<a epub:type="noteref" href="#n">The battle</a> was lost.', "The battle was lost."),
        ("The 1<sup>st</sup> H<sub>2</sub>O, 101<sub>2</sub>, 10<sup>-3</sup>", "The 1st H2O, 101₂, 10⁻³"),
        ('<span class="pagenum">[Pg 7]</span>Go <span class="pagenum">on, never closed.', "Go on, never closed."),
        ('<div class="toc"><p>A whole chapter.</p></div>', "A whole chapter."),
        ('<div class="toc">See <a href="https://example.org">the map</a></div>', "See the map"),
        ('<div class="footnote">Never closed.<h2>Two</h2>More.', "Never closed.|Two|More."),
        ("<h1>Tides</h1><main>Inside.</main><p>After.</p><aside>Ads</aside><footer>Ours", "Tides|Inside.|After."),
        ("<header>Chapter One</header><p>Text.</p><footer>Yours, Ada</footer>", "Chapter One|Text.|Yours, Ada"),
        ('<h2><img alt="The Storm"></h2><p><img alt="A ship">It blew.', "The Storm|It blew."),
        ('<script src="a.js"/><p class="footnote"/>Still here.', "Still here."),
        ('<p><a href="#a">Go left.</a><p><a href="#b">Go right.</a>', "Go left.|Go right."),
        ('<p><a href="#a">One</a><p><a href="#b">Two</a><h2>One</h2>A.<h2>Two</h2>B.', "One|A.|Two|B."),
        ("詳細はhttps://example.org/aをご覧ください。", "詳細はをご覧ください。"),
        ("See www.example.org—and then go. Awww.That hurt.", "See—and then go. Awww.That hurt."),
    ],
)
def test_html_loses_only_what_is_surely_not_prose(tmp_path, page, paragraphs):
    assert paragraphs_of(read(tmp_path, "a.html", page)) == paragraphs


@pytest.mark.parametrize(
    ("text", "paragraphs"),
    [
        ("One.\n\n~~~\n\nTwo.\n\n~~~\n\nThree.", "One.|Two.|Three."),
        ("One.\n\n```\n\nThe fence is *never* closed.", "One.|The fence is never closed."),
        ("One.\n\n<!-- never closed\n\nTwo.", "One.|<!-- never closed|Two."),
        ("<style>\np { color: red }\n</style>\n\nA <b>bold</b> word.<br>Next.", "A bold word.\nNext."),
        ("Open with <script> and close with </script>.", "Open with <script> and close with </script>."),
        ('<voice name="vivian">Hello.</voice>', '<voice name="vivian">Hello.</voice>'),
        ("[Ada]: Hello.\n\n[a]: https://example.org\n\nSee [this][a].", "[Ada]: Hello.|See this."),
        ("---\nAda: Hello.\n---\nBye.", "Ada: Hello.|Bye."),
        ("| a | b |\n|---|---|\n| c | d | *e* |", "a, b|c, d, e"),
        ("In 1820[^7] it fell.", "In 1820 it fell."),
        ("1. Mix.\n1. Bake.\n7. Eat.", "1. Mix.|2. Bake.|7. Eat."),
    ],
)
def test_markdown_keeps_what_its_writer_meant_as_words(tmp_path, text, paragraphs):
    assert paragraphs_of(read(tmp_path, "a.md", text)) == paragraphs


@pytest.mark.parametrize(
    ("text", "titles"),
    [
        ("1\n\nIt rained.\n\n2\n\nIt cleared.", ["1", "2"]),
        ("It rained on\n\n1\n\nMonday and on\n\n2\n\nTuesday.", []),
        ("CHAPTER I.\nThe Pool\n\nIt rained.\n\nI\n\nStill.\n\nII\n\nMore.", ["CHAPTER I: The Pool"]),
        ("Introduction of the wheel came late.\n\nEpilogue: Home\n\nWe stayed.", ["Epilogue: Home"]),
        (
            "Contents\n\n CHAPTER I. Ebb ... 1\n CHAPTER II. Flood ... 9\n\nA word first.\n\n"
            "CHAPTER I.\nEbb\n\nOut.\n\nCHAPTER II.\nFlood\n\nIn.",
            ["CHAPTER I: Ebb", "CHAPTER II: Flood"],
        ),
    ],
)
def test_plain_text_has_the_chapters_that_its_headings_name(tmp_path, text, titles):
    prose = read(tmp_path, "a.txt", text)
    assert titles_of(prose) == titles
    assert "Contents" not in prose.text
    assert ("A word first." in prose.text) == ("A word first." in text)


def test_gutenberg_files_give_their_title_and_author_and_may_be_joined(tmp_path):
    prose = stored("gutenberg-layout.txt")
    assert (prose.title, prose.author) == ("The Salt Road", "Anonymous")
    twice = (DOCUMENTS / "gutenberg-layout.txt").read_text().replace("\n", "\r\n") * 2
    assert read(tmp_path, "a.txt", twice).text == f"{prose.text}\n\n{prose.text}"


@pytest.mark.parametrize(
    ("declaration", "encoding", "text"),
    [
        ('<meta charset="iso-8859-1">', "cp1252", "It’s “fine” — café"),
        ('<meta charset="shift_jis">', "cp932", "①あ"),
        ('<?xml version="1.0" encoding="windows-1251"?><html>', "cp1251", "Привет"),
        ('<?xml version="1.0" encoding="utf-16"?><html>', "utf-8", "café"),
        ('<meta charset="utf-8">', "utf-16", "café"),
        ("", "utf-8", "café"),
    ],
)
def test_a_page_is_read_in_the_encoding_that_it_declares(tmp_path, declaration, encoding, text):
    assert read(tmp_path, "a.html", f"{declaration}<p>{text}".encode(encoding)).text == text


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.html", lambda: "<p>café".encode("cp1252"), "not valid UTF-8. Save it"),
        ("a.txt", (DOCUMENTS / "other-format.fb2").read_bytes, "an FB2 book. Convert it"),
        ("a.xml", lambda: '<?xml version="1.0"?><book>Hi.</book>', "is XML"),
        ("a.md", lambda: "> " * 120 + "Deep.", "nested past the limit"),
        ("a.epub", lambda: epub(["<p>a</p>" * 300_000] * 2), "tags, over the limit of 1,000,000"),
        ("a.md", lambda: "a\n\n" * 300_000, "over the limit of 500,000"),
        ("a.txt", lambda: "a\n" * 1_000_001, "lines, over the limit of 1,000,000"),
    ],
)
def test_what_cannot_be_read_rightly_is_refused_quickly(tmp_path, name, content, message):
    begin = time.process_time()
    with pytest.raises(InputError, match=message):
        read(tmp_path, name, content())
    assert time.process_time() - begin < 3


def test_what_is_left_out_is_listed_and_logged(tmp_path, caplog):
    prose = read(tmp_path, "a.md", "Go[^1] on. ![A map](a.png)\n\n```sh\nls -l\n```\n\n[^1]: A note.")
    assert prose.left_out[1:] == (
        Omission(Reason.PICTURE, "A map"),
        Omission(Reason.CODE, "ls -l"),
        Omission(Reason.NOTE, "A note."),
    )
    assert "6 characters are read, and 20 are left out" in caplog.text
    assert "7 of footnotes, such as 'A note.'" in caplog.text
    caplog.clear()
    assert (read(tmp_path, "a.md", "# One\n\nGo *on*.").left_out, caplog.text) == ((), "")


def test_an_entry_of_the_contents_is_a_chapter_wherever_it_leads(tmp_path):
    pages = ['<p>Out.<br/><a name="b"/>In.<span class="pagenum" id="c">7</span></p><p>Slack.</p>', "<p>Dry.</p>"]
    links = ["page%200.xhtml", "../text/page%200.xhtml#b", "page%200.xhtml#c", "page%201.xhtml#absent"]
    prose = read(tmp_path, "a.epub", epub(pages, list(zip(links, ["A & B", "C", "D", "E"], strict=True)), version=2))
    openings = [(heading.title, prose.text[heading.offset :][:3]) for heading in prose.chapters]
    assert openings == [("A & B", "Out"), ("C", "In."), ("D", "Sla"), ("E", "Dry")]


def test_contents_of_one_entry_give_way_to_headings(tmp_path):
    book = epub(["<h1>One</h1>A.<h1>Two</h1>B."], [("page%200.xhtml", "Start")])
    assert titles_of(read(tmp_path, "a.epub", book)) == ["One", "Two"]


def test_a_page_outside_the_reading_order_is_read_if_the_contents_list_it(tmp_path):
    for contents, text in [([], "Story."), ([("page%200.xhtml", "Preface")], "Preface.\n\nStory.")]:
        book = with_package(epub(["Preface.", "Story."], contents), 'idref="p0"', 'idref="p0" linear="no"')
        assert read(tmp_path, "a.epub", book).text == text


def test_only_those_who_wrote_a_book_are_its_authors(tmp_path):
    assert stored("creator-roles.epub").author == "Ilse Varga"
    illustrator = '<dc:creator id="b">Tom Reed</dc:creator><meta refines="#b" property="role">ill</meta></metadata>'
    assert read(tmp_path, "a.epub", with_package(epub(["Hi."]), "</metadata>", illustrator)).author == "Zoë Marsh"


def test_a_cover_is_found_on_the_page_that_the_guide_names_or_by_its_path(tmp_path):
    with zipfile.ZipFile(DOCUMENTS / "unmarked-cover.epub") as archive:
        assert stored("unmarked-cover.epub").cover == archive.read("OEBPS/cover.png")
    book = with_package(epub(["Hi."], version=2), 'content="art"', 'content="art.png"')
    assert read(tmp_path, "a.epub", book).cover == picture()


@pytest.mark.parametrize("name", ["a.md", "a.html", "a.txt"])
def test_time_is_linear(tmp_path, name):
    units = ["<a ", "<b>", "<![CDATA[", "<!--", "(http://a", "www.a", "_", "[Illustration:", ". ", "```a\n", "<sup>1"]
    opening = "*** START OF THE PROJECT GUTENBERG EBOOK A ***\nContents\n"
    for unit in units:
        begin = time.process_time()
        read(tmp_path, name, f"{opening}{unit * (30_000 // len(unit))}b")
        assert time.process_time() - begin < 2, unit
