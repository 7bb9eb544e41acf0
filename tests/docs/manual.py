"""The manual's pages, read as Markdown: their blocks, commands, links and anchors."""

import re
import shlex
from dataclasses import dataclass
from functools import cache

from markdown_it import MarkdownIt

from ascend_hil.paths import root

PAGES = [str(path.relative_to(root())) for path in sorted([*root().glob("README*.md"), *root().glob("docs/*.md")])]
ENGLISH = [page for page in PAGES if not page.endswith(".zh.md")]


@dataclass(frozen=True)
class Block:
    language: str
    text: str


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse((root() / page).read_text(encoding="utf-8"))


def blocks(page):
    """An indented block is a shell's."""
    found = [token for token in tokens(page) if token.type in ("fence", "code_block")]
    return [Block(token.info if token.type == "fence" else "sh", token.content) for token in found]


def examples(page, language):
    return [block.text for block in blocks(page) if block.language == language]


def commands(page):
    """The words of each command in the shell blocks. A pipeline gives one for each of its parts."""
    found = []
    for line in "".join(examples(page, "sh")).replace("\\\n", " ").splitlines():
        for part in line.split(" | "):
            if words := [word for word in shlex.split(part, comments=True) if word not in ("nohup", "&")]:
                found.append(tuple(words))
    return found


def _inline(page, *kinds):
    return [child for token in tokens(page) for child in token.children or () if child.type in kinds]


def code_spans(page):
    return [token.content for token in _inline(page, "code_inline")]


def links(page):
    return [token.attrs.get("href") or token.attrs["src"] for token in _inline(page, "link_open", "image")]


def anchors(page):
    """As GitHub makes them from the headings."""
    titles = [tokens(page)[at + 1].content for at, token in enumerate(tokens(page)) if token.type == "heading_open"]
    return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
