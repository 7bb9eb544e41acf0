"""Undoing what terminals, logs, chat tools and issue trackers do to a pasted table."""

import html
import re
import unicodedata

# A colour code, also where its escape character was spelt out or lost on the way.
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|(?:\^\[|\\033|\\x1b|\\u001b|\\e|\u241b|\ufffd)?\[[0-9;]{0,20}m")
_INVISIBLE = re.compile("[\u200b-\u200f\u2060\ufeff\x00]")
_LINE_BREAK = re.compile(r"\r\n?|(?:\\r)?\\n|<br ?/?>")
_BORDER = re.compile(r"\+[-=][-=+]{5,}")
_MOST_BARS_IN_A_ROW = 12


def paste_lines(text: str) -> list[str]:
    """The lines as the tool printed them, though perhaps with a log's prefix and with their spaces collapsed."""
    text = unicodedata.normalize("NFKC", html.unescape(_INVISIBLE.sub("", _COLOUR.sub("", text))))
    lines = _LINE_BREAK.sub("\n", text).replace("\\|", "|").replace("\u2502", "|").split("\n")
    lines = [line for line in lines if line]
    return [row for line in lines for row in (_unflatten(line) if line.count("|") > _MOST_BARS_IN_A_ROW else [line])]


def _unflatten(line: str) -> list[str]:
    """A table that was pasted outside a code block, and so was rendered as one line."""
    rows = []
    for block in _BORDER.split(line):
        cells: list[str] = []
        for cell in block.split("|")[1:]:
            if not cell.strip() and _may_end_a_row(cells):
                rows.append("|".join(["", *cells, ""]))
                cells = []
            else:
                cells.append(cell)
        rows += ["|".join(["", *cells]), "+------+"]
    return rows


def _may_end_a_row(cells: list[str]) -> bool:
    """Two kinds of blank cell lie inside a row: those that open A5's second line, and a nameless process's."""
    after_a_process_id = len(cells) == 2 and cells[1].strip().isdigit()
    return bool(cells) and bool(cells[-1].strip()) and not after_a_process_id
