"""Generated prose keeps every word, once and in order, under any markup."""

import re
from itertools import count

import pytest
from hypothesis import given, settings, strategies as st

from tests.books import epub, read

WORD = re.compile(r"w\d+x")  # the words are numbered, so that a lost, doubled or fused one shows
CLASSES = ["page-break", "pagebreak", "pagenum", "lnum", "noteref", "toc", "navigation", "note", "header", "sidebar"]
ELEMENTS = ["div", "section", "article", "blockquote", "h1", "h3", "li", "pre", "center", "figure", "details", "main"]

# In each form, "@" stands for a word and "{}" for what the form is put around.
HTML_INLINE = [
    *("@ @.", "<em>@</em>", "<b>@", "@</i>", "@<br/>@", "<a id='a'/>@", "@ < @", "@ &amp; @", "<![CDATA[@]]>"),
    *("<a href='https://example.org'>@</a>", "@ <a href='#a'>@</a>", "@<sup><a href='#n'>1</a></sup>", "<sup>@</sup>"),
    *("<ruby>@<rt>yomi</rt></ruby>", "@<!-- no -->", "https://example.org/a，@", "<x-y>@</x-y>", "<img alt='A map'>@"),
    *(f"<span class='{name}'>@ @</span>" for name in CLASSES),
]
HTML_BLOCKS = [
    *("<p>{}", "<p>{}</p>", "<table><tr><td>{}", "<table>{}</table>", "<ol><li>{}</ol>", "<dl><dt>@<dd>{}</dl>"),
    *("<p class='footnote'>A note.<p>{}", "<title/>{}", "<nav><a href='#a'>Home</a></nav>{}", "</div>{}", "<hr>{}"),
    *("<section><header>@</header>{}<footer>@</footer></section>", "<div epub:type='pagebreak'>{}</div>"),
    *(f"<{name}>{{}}</{name}>" for name in ELEMENTS),
    *(f"<div class='{name}'>@ {{}}</div>" for name in CLASSES),
]
MARKDOWN_INLINE = [
    *("@ @.", "*@*", "**@", "_@_", "`@`", "~~@~~", "[@](https://example.org)", "[@]", "@[^1]", "<@>", "@<@ and @>@"),
    *("<style> @", "<textarea> @", "<title> @", "<!-- @", "<? @", "<b>@</b>", "<laugh> @", "@ | @", "@\n@", "$@$"),
    *("https://example.org/a。@", "![A map](a.png) @", "^[@]", "<div @", "&@;", "\\<@"),
]
MARKDOWN_BLOCKS = [
    *("{}", "# {}", "{}\n===", "> {}", "- {}", "1984. {}", "    {}", "\t{}", "- - - - - - - - - - - - {}", "[@]: @."),
    *("~~~\n\n{}", "---\n{}\n\n---", "<div>\n{}\n</div>", "| @ |\n|---|\n| @ | {} |", "* * *\n{}", "<p>{}"),
]
PLAIN_INLINE = ["@ @.", "_@_", "[@]", "<@>", "@\n@", "“@,”", "@ - @", "https://example.org/@"]
PLAIN_BLOCKS = ["{}", "Chapter 1\n{}", "I\n\n{}", "Contents\n\n{}", "- {}", "    {}", "\f{}", "Prologue\n\n{}", "# {}"]


def documents(inline, blocks, nests):
    line = st.lists(st.sampled_from(inline), min_size=1, max_size=4).map(" ".join)

    def inside_a_block(content):
        return st.builds(str.format, st.sampled_from(blocks), content)

    block = st.recursive(inside_a_block(line), inside_a_block, max_leaves=3) if nests else inside_a_block(line)
    return st.lists(block, min_size=1, max_size=6).map("\n\n".join)


FORMATS = {
    "a.html": documents(HTML_INLINE, HTML_BLOCKS, nests=True),
    "a.epub": documents(HTML_INLINE, [*HTML_BLOCKS, "<header>{}</header>", "<aside>{}</aside>"], nests=True),
    "a.md": documents(MARKDOWN_INLINE, MARKDOWN_BLOCKS, nests=False),
    "a.txt": documents(PLAIN_INLINE, PLAIN_BLOCKS, nests=False),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("documents")


@pytest.mark.parametrize("name", FORMATS)
@settings(max_examples=200)
@given(data=st.data())
def test_no_word_is_lost(folder, name, data):
    numbers = count()
    document = re.sub("@", lambda _: f"w{next(numbers)}x", data.draw(FORMATS[name]))
    words = WORD.findall(document)
    found = WORD.findall(read(folder, name, epub([document]) if name == "a.epub" else document).text)
    if "<table>" in document:  # a browser shows stray text in a table above it
        found.sort(key=words.index)
    assert found == words
