"""The pairs of --update-weight-mode and --update-weight-transport that slime's docs and scripts recommend."""

import html
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from ascend_hil.files import decode

_PROSE = (".md", ".mdx", ".markdown", ".rst", ".txt", ".html")
_SCRIPTS = (".sh", ".bash", ".slurm", ".py", ".yaml", ".yml", ".toml", ".json")
_NOT_ADVICE = ("slime", "tests")  # the validator and its tests name the pairs that it rejects
_KNOWN_VALUES = ("full", "delta", "nccl", "disk")
_DEFAULTS = {"mode": "full", "transport": "nccl"}
_FLAG = re.compile(
    r"""update[-_]\s*weight[-_]\s*(?P<flag>mode?|tr[a-z]*)\b
    (?P<gap>[\s=:,"'`\\>\#*]{0,200}
        (?:(?:to|is|\u8bbe\u4e3a|\u8bbe\u7f6e\u4e3a|\u4e3a)[\s"'`*]{1,9})?)   # "set it to", in both languages
    (?:\$\{\w+:?[-=]["']?)?                  # a shell variable's default
    (?P<value>(?!update[-_])[a-z0-9_]+\b(?![|/]\w))?   # but not a list of choices, as in full|delta
    """,
    re.VERBOSE | re.ASCII,  # Chinese puts no space after a value
)
_MARKUP = re.compile(r"</?(?:br|wbr|code|tt|kbd|b|strong|em|span)\b[^>\n]*>|\\(?=[-_])|[\u200b\u00ad]")
_DASHES = re.compile(r"[\u2010-\u2015\u2212]")
_FENCE = re.compile(r"[\s>]*(```|~~~)")
# An item that holds a flag and nothing else is part of one command with its neighbours.
_NEW_PASSAGE = re.compile(r"[\s>]*(\||([-*+]|\d+[.)])\s(?!\s*`?--[\w-]+[ =][\w/.-]+`?\s*$)|<tr|<li|$)")
_SENTENCE_END = re.compile(r"[.;]\s|[;\u3002]")


@dataclass(frozen=True)
class DocumentedPair:
    page: str
    line: int
    mode: str
    transport: str

    @property
    def pair(self) -> tuple[str, str]:
        return self.mode, self.transport

    def __str__(self) -> str:
        return f"{self.page}:{self.line}: {self.mode} with {self.transport}"


@dataclass(frozen=True)
class _Mention:
    flag: str
    value: str | None  # None for a variable or a placeholder
    start: int
    end: int


def advice_in_checkout(checkout: Path) -> list[DocumentedPair]:
    tops = [top for top in checkout.iterdir() if top.name not in _NOT_ADVICE and not top.name.startswith(".")]
    files = [file for top in tops for file in (top.rglob("*") if top.is_dir() else [top])]
    return [
        advice
        for file in sorted(files)
        if file.suffix.lower() in _PROSE + _SCRIPTS and file.is_file()
        for advice in advice_in(decode(file.read_bytes(), str(file)), file.relative_to(checkout).as_posix())
    ]


def advice_in(text: str, page: str) -> list[DocumentedPair]:
    """Flags pair up within a script, a block of code, a paragraph, an item of a list or a row of a table.

    A sentence that spells out a pair to warn against it counts as recommending it.
    """
    text = _DASHES.sub("-", unicodedata.normalize("NFKC", html.unescape(re.sub(r"\r\n?", "\n", text)))).lower()
    text = _MARKUP.sub(lambda found: " " if found[0].startswith("<") else "", text)
    if "update" not in text:
        return []
    passages = _passages(text) if page.lower().endswith(_PROSE) else [(1, text, True)]
    return [
        DocumentedPair(page, first_line + passage.count("\n", 0, place), values["mode"], values["transport"])
        for first_line, passage, is_code in passages
        for place, values in _pairs(passage, is_code)
    ]


def _passages(text: str) -> Iterator[tuple[int, str, bool]]:
    first, lines, in_code = 1, list[str](), False
    for number, line in enumerate(text.split("\n"), start=1):
        fence = _FENCE.match(line) is not None and line.count("```") < 2
        continued = bool(lines) and lines[-1].rstrip().endswith("\\")
        if fence or (not in_code and not continued and _NEW_PASSAGE.match(line)):
            yield first, "\n".join(lines), in_code
            first, lines, in_code = number, [], in_code != fence
        lines.append("" if fence else line)
    yield first, "\n".join(lines), in_code


def _pairs(passage: str, is_code: bool) -> Iterator[tuple[int, dict[str, str]]]:
    mentions = [_mention(found, is_code) for found in _FLAG.finditer(passage)]
    in_comments = [mention for mention in mentions if is_code and _in_comment(passage, mention.start)]
    in_force = [mention for mention in mentions if mention not in in_comments]
    for some, is_command in ((in_force, is_code), (in_comments, False)):
        for group in sorted(_grouped(passage, some, is_command), key=_start):
            if len(given := {mention.flag: mention.value for mention in group if mention.value}) == len(group):
                yield _start(group), _DEFAULTS | given


def _start(group: tuple[_Mention, ...]) -> int:
    return min(mention.start for mention in group)


def _grouped(passage: str, mentions: list[_Mention], is_command: bool) -> list[tuple[_Mention, ...]]:
    groups = _matched(mentions)
    matched = {mention for group in groups for mention in group}
    for single in (mention for mention in mentions if mention not in matched):
        others = [other for other in mentions if other.flag != single.flag]
        if near := [other for other in others if not _SENTENCE_END.search(_between(passage, single, other))]:
            groups.append((single, min(near, key=lambda other: abs(other.start - single.start))))
        elif is_command and not others:
            groups.append((single,))  # a command that gives one flag gets the other's default
    return groups


def _mention(found: re.Match[str], is_code: bool) -> _Mention:
    """Outside code, and in a comment, the word after a flag may only be the rest of the sentence."""
    value, text = found["value"], found.string
    in_span = text.count("`", 0, found.start()) % 2 == 1 and "`" not in found["gap"]
    as_written = in_span or (is_code and not _in_comment(text, found.start()))
    is_flag = text[: found.start()].endswith("--")  # else it may be a variable that is being assigned another
    trusted = value in _KNOWN_VALUES or (as_written and is_flag and "," not in found["gap"])
    return _Mention("mode" if found["flag"][0] == "m" else "transport", value if trusted else None, *found.span())


def _in_comment(text: str, place: int) -> bool:
    return re.search(r"(^|\s)#", text[text.rfind("\n", 0, place) + 1 : place]) is not None


def _between(passage: str, one: _Mention, other: _Mention) -> str:
    return passage[min(one.end, other.end) : max(one.start, other.start)]


def _matched(mentions: list[_Mention]) -> list[tuple[_Mention, ...]]:
    """Neighbours of different flags: as many pairs as can be made, and of those ways the one with the least gaps."""
    best: list[tuple[tuple[int, int], list[tuple[_Mention, ...]]]] = [((0, 0), []), ((0, 0), [])]
    for first, second in pairwise(mentions):
        (count, closeness), pairs = best[-2]
        with_pair = (count + 1, closeness - (second.start - first.end)), [*pairs, (first, second)]
        best.append(with_pair if first.flag != second.flag and with_pair[0] > best[-1][0] else best[-1])
    return best[-1][1]
