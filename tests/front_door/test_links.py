"""The links of the pages outside the manual. Building the site checks those inside it."""

import re
import tomllib

import pytest

from tests.support import ROOT

OTHER_PAGES = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "outputs/README.md", "examples/chimes/README.md"]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)$", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", OTHER_PAGES)
def test_each_link_leads_to_a_file_and_to_a_heading_in_it(name):
    page = ROOT / name
    links = re.findall(r"\]\((?!https://)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8"))
    assert links
    for path, anchor in links:
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


def test_each_page_of_the_manual_is_in_the_sites_menu():
    menu = str(tomllib.loads((ROOT / "zensical.toml").read_text(encoding="utf-8"))["project"]["nav"])
    pages = {page.relative_to(ROOT / "docs").as_posix() for page in (ROOT / "docs").rglob("*.md")}
    assert set(re.findall(r"'([^']+\.md)'", menu)) == pages
