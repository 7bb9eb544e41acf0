"""Tables and lists that print as terminal text or as Markdown. Whatever they hold stays text in both."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ascend_hil.text import columns, one_line

_WIDTH, _WHOLE_WIDTH = 600, 2000
_MAX_ITEMS = 40  # GitHub drops a job summary of more than 1 MiB
_MARKUP = re.compile(r"[\\`*_\[\]|~#!$@]|:(?=\S)|^[-+=]|(?<=www)\.")
_LIST_NUMBER = re.compile(r"^(\d+)([.)])")


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Item:
    text: str
    details: Sequence[str] = ()


@dataclass(frozen=True)
class Section:
    """Left out when it has no items."""

    heading: str
    items: Sequence[Item]

    def shown(self) -> list[Item]:
        rest = len(self.items) - _MAX_ITEMS
        if rest <= 0:
            return list(self.items)
        return [*self.items[:_MAX_ITEMS], Item(f"and {rest} more; --json lists them all")]


Block = Table | Section


def as_text(headline: str, blocks: Sequence[Block], whole: bool = False) -> str:
    """`whole` keeps every item of a long section, and more of a long line."""
    return framed([_plain(headline)], [list(text_lines(block, whole)) for block in blocks])


def framed(headline: Sequence[str], paragraphs: Sequence[Sequence[str]]) -> str:
    """The headline is the first line for people, and the last for scripts and logs."""
    body = [lines for lines in paragraphs if lines]
    return "\n\n".join("\n".join(lines) for lines in ([headline, *body, headline] if body else [headline]))


def as_markdown(headline: str, blocks: Sequence[Block]) -> str:
    paragraphs = ["\n".join(_markdown_lines(block)) for block in blocks]
    return "\n\n".join([f"## {_escaped(headline)}", *filter(None, paragraphs)])


def text_lines(block: Block, whole: bool = False) -> Iterator[str]:
    if isinstance(block, Table):
        yield from columns([[_plain(cell) for cell in row] for row in (block.header, *block.rows)])
    elif block.items:
        yield f"{block.heading}:"
        for item in block.items if whole else block.shown():
            yield f"  {one_line(item.text, _WHOLE_WIDTH if whole else _WIDTH)}"
            yield from (f"    {_plain(detail)}" for detail in item.details)


def _markdown_lines(block: Block) -> Iterator[str]:
    if isinstance(block, Table):
        header, *rows = (f"| {' | '.join(map(_escaped, row))} |" for row in (block.header, *block.rows))
        yield from (header, "|---" * len(block.header) + "|", *rows)
    elif block.items:
        yield f"### {block.heading}\n"
        for item in block.shown():
            yield f"- {_escaped(item.text)}"
            yield from (f"  - {_escaped(detail)}" for detail in item.details)


def _plain(text: str) -> str:
    return one_line(text, _WIDTH)


def _escaped(text: str) -> str:
    escaped = _LIST_NUMBER.sub(r"\1\\\2", _MARKUP.sub(r"\\\g<0>", _plain(text)))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
