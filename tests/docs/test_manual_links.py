"""Whatever the manual points to exists."""

import re
from urllib.parse import unquote, urlsplit

import pytest
from manual import ENGLISH, PAGES, anchors, code_spans, links

from ascend_hil.defects import load_defects
from ascend_hil.paths import root

_SOURCE = re.compile(r"(ascend_hil|fixtures|mocks|requirements|suites|tests|tools)/[a-z0-9_/.-]*")


def target(page, link):
    path = urlsplit(link).path
    return ((root() / page).parent / path).resolve() if path else root() / page


def resolves(page, link):
    file, anchor = target(page, link), unquote(urlsplit(link).fragment)
    return file.exists() and (not anchor or anchor in anchors(str(file.relative_to(root()))))


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_and_their_anchors_resolve(page):
    assert [link for link in links(page) if not urlsplit(link).scheme and not resolves(page, link)] == []


@pytest.mark.parametrize("page", PAGES)
def test_the_paths_that_it_names_exist(page):
    named = {span for span in code_spans(page) if _SOURCE.fullmatch(span)}
    in_verl = {"tests/utils/test_bucketed_weight_transfer.py"}
    assert [path for path in named - in_verl if not (root() / path).exists()] == []


def test_the_readme_links_to_every_page():
    linked = {target("README.md", link) for link in links("README.md")}
    assert [page for page in ENGLISH if root() / page not in linked] == ["README.md"]


def test_the_readmes_count_the_defects_rightly():
    defects = load_defects(root() / "suites")
    known, still_open = len(defects), sum(defect.open for defect in defects)
    assert f"{known} upstream defects, {still_open} of them open" in (root() / "README.md").read_text("utf-8")
    assert f"{known} 个上游缺陷，其中 {still_open} 个" in (root() / "README.zh.md").read_text("utf-8")  # noqa: RUF001
