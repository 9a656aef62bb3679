"""Books as their prose, and the lexicon."""

from functools import partial

import pytest
from hypothesis import given, strategies as st

from stepgraph import InputError
from stepgraph.components.text.formats import epub_archive
from stepgraph.components.text.formats.epub_package import ENCRYPTION
from stepgraph.pipelines.text.reader import respelled
from tests.books import epub, picture, read
from tests.texts import book_pieces

PROSE = 'One\n\nThe café was shut, so we left.\n\nWait. <break time="1s"/> Go.\n\nTwo\n\nBread\n\nTea, 3'
MARKDOWN = """---
title: "Tides & Times"
author: [Zoë Marsh]
date: 2020-01-01
---
One
===
The **café** was [shut](https://example.org/a_b "Shut"),
so we left.[^1] <https://example.org> ![A map](map.png)

<!-- a note to self -->
Wait. <break time="1s"/> Go. (www.example.org/x)

* * *

```python
print("no")
```

[^1]: Not this.

# Two
- Bread

| Tea | 3 |
|---|---|
"""
PAGES = [
    """<h1>One</h1><p>The <em>caf&eacute;</em> was shut,
    so we left.<a epub:type="noteref" href="#n">1</a><sup><a href="#m">[2]</a></sup><span class="pagenum">7</span>
    <p>Wait. <break time="1s"/> Go.<aside epub:type="footnote" id="n"><p>Not this.</p></aside>""",
    "<h1>Two</h1><ul><li>Bre&shy;ad</ul><table><tr><td>Tea<td></td><td>3</table><p hidden>Nor this.</p>",
]
HTML = """<!DOCTYPE html><html><head><meta charset="{}"><title>Tides &amp; Times</title><style>p {{}}</style>
<meta name="Author" content="Zoë Marsh"></head><body><nav>Home</nav><script>go()</script>{}<footer>Ours</footer>"""


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.md", lambda: MARKDOWN),
        ("a.MD", lambda: MARKDOWN.replace("\n", "\r\n").encode("utf-16")),
        ("a.html", lambda: HTML.format("utf-8", "".join(PAGES))),
        ("saved", lambda: HTML.format("windows-1252", "".join(PAGES)).encode("cp1252")),
        ("a.epub", lambda: epub(PAGES)),
        ("a.zip", lambda: epub(PAGES, version=2)),
    ],
)
def test_a_book_is_the_same_prose_in_any_format(tmp_path, name, content):
    prose = read(tmp_path, name, content())
    assert (prose.text, prose.title, prose.author) == (PROSE, "Tides & Times", "Zoë Marsh")
    assert prose.chapters == ((0, "One"), (PROSE.index("Two"), "Two"))
    assert prose.cover == (picture() if name in ("a.epub", "a.zip") else None)


@pytest.mark.parametrize("version", [2, 3])
def test_pages_with_no_heading_have_the_chapters_of_the_contents(tmp_path, version):
    contents = [("page%200.xhtml", "Cover"), ("page%201.xhtml", "Ebb"), ("page%201.xhtml#b", "Flood")]
    prose = read(tmp_path, "a.epub", epub(['<img src="a"/>', '<p>Out.</p><p id="b">In.</p>'], contents, version))
    assert (prose.text, prose.chapters) == ("Out.\n\nIn.", ((0, "Ebb"), (6, "Flood")))


@pytest.mark.parametrize(
    ("name", "content", "title", "chapters"),
    [
        ("a.md", "# Tides\n## One\nA.\n### Aside\nB.\n## Two\nC.", "Tides", ["One", "Two"]),
        ("a.md", "# 1\n## Ebb\nA.\n# 2\n## Flood\nB.", None, ["1: Ebb", "2: Flood"]),
        ("a.md", "---\nNo front matter.\n\n---\n# One\nA.", None, ["One"]),
        ("a.txt", "CHAPTER I\n\nIt was\nlate.\n\nChapter 2: Dawn\nIt was not.", None, ["CHAPTER I", "Chapter 2: Dawn"]),
        ("a.txt", "Part one.\n\nBook it.\n\nChapter closed: we left, and that was that.", None, ["Part one."]),
    ],
)
def test_headings_make_chapters(tmp_path, name, content, title, chapters):
    prose = read(tmp_path, name, content)
    assert (prose.title, [heading.title for heading in prose.chapters]) == (title, chapters)
    assert ("No front matter" in prose.text) == ("No front matter" in content)


def test_tags_that_are_never_closed_may_be_many(tmp_path):
    assert read(tmp_path, "a.html", "<p>Hi." * 3000).text.count("Hi.") == 3000


def test_a_book_that_cannot_be_read_says_why(tmp_path, monkeypatch):
    lock = '<encryption><CipherReference URI="OPS/{}"/></encryption>'
    assert read(tmp_path, "a.epub", epub(PAGES, extra={ENCRYPTION: lock.format("font.otf")})).text == PROSE
    for content, message in [
        (epub(PAGES, extra={ENCRYPTION: lock.format("text/page%201.xhtml")}), "locked by DRM"),
        (epub(PAGES)[:-40], "damaged EPUB"),
        (epub(PAGES, extra={"OPS/book.opf": "<package"}), "damaged EPUB"),
        (epub(["a" * 2**20]), "unpacks to over the limit of 1 MiB"),
    ]:
        monkeypatch.setattr(epub_archive, "MOST_UNPACKED_BYTES", 2**20)
        with pytest.raises(InputError, match=message):
            read(tmp_path, "a.epub", content)


@given(
    st.lists(st.sampled_from(["Go on.", "Dr. Lee came,", "好。", "a" * 30, " ", "\n", "\n\n", "*", "<break time=1s>"]))
)
def test_pieces_are_slices_that_hold_every_word_once_and_no_break(parts):
    text = "".join(parts * 3)
    spans = book_pieces(text, 20)
    assert all(text[s.start : s.end] == s.text and len(s.text) <= 20 and "\n\n" not in s.text for s in spans)
    letters = filter(str.isalnum, text.replace("<break time=1s>", ""))
    assert [*filter(str.isalnum, "".join(span.text for span in spans))] == [*letters]


def test_an_edit_to_one_endless_paragraph_changes_only_the_pieces_near_it():
    sentences = [f"The boat number {number} came in late." for number in range(1000, 1600)]
    before, after = (
        book_pieces(" ".join(each), 400) for each in (sentences, ["It was a dark, wet night.", *sentences])
    )
    assert len({span.text for span in after} - {span.text for span in before}) <= 8 < 50 < len(after) < 75


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "# names\nSiobhan: Shivawn\nSt. John = Sinjin\n\nUS -> U S\nquay: key\n长安: 常安"),
        ("a.csv", 'Word;Spelling\r\nSiobhan;Shivawn\r\n"St. John";Sinjin\r\nUS,U S,\r\n;\r\nquay\tkey\r\n长安,常安'),
        ("a.yaml", "Siobhan: Shivawn\n'St. John': Sinjin\nUS: U S\nquay: key\n长安: 常安"),
        ("a.json", '{"Siobhan": "Shivawn", "St. John": "Sinjin",\n\t"US": "U S", "quay": "key", "长安": "常安"}'),
    ],
)
def test_a_lexicon_respells_whole_words(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode("utf-8-sig"))
    spoken = partial(respelled, lexicon=tmp_path / name)(
        "SIOBHAN’s bus took St.\nJohn and us to the US Quay. Word, Siobhans. 去长安了"
    )
    assert spoken == "Shivawn’s bus took Sinjin and us to the U S key. Word, Siobhans. 去常安了"


def test_a_lexicon_leaves_markup_alone_and_refuses_what_is_ambiguous(tmp_path):
    assert respelled('[S1] time <break time="1s"/>', {"time": "thyme", "S1": "x"}) == '[S1] thyme <break time="1s"/>'
    for content, message in [("a: b\nc", "line 2 is 'c'"), ("a: b\na: c", "line 2 respells 'a' again")]:
        (tmp_path / "a.txt").write_text(content)
        with pytest.raises(InputError, match=message):
            respelled("Hi.", tmp_path / "a.txt")
