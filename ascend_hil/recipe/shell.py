"""Reads a paste as a shell script: its lines, its commands and the variables that it exports. Nothing is run."""

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from ascend_hil.doctor.variables import harms
from ascend_hil.errors import HilError
from ascend_hil.recipe.job import WITHHELD
from ascend_hil.recipe.parsing import (
    MAX_CHARACTERS,
    MAX_LINES,
    MAX_OVERRIDES,
    PRINT_THE_CONFIG,
    require_at_most,
    require_small,
)
from ascend_hil.text import count, printable

SECTIONS = (
    *("actor_rollout_ref", "algorithm", "critic", "trainer", "data", "reward", "reward_model", "distillation"),
    *("ray_kwargs", "model", "engine", "optim", "checkpoint"),
)

# Of Ray, torchrun, a CI job's clock and a quoted reply. One space belongs to each; more are the indentation of YAML.
_WRITER = r"\([\w.: ]{1,100} pid=\d+[^)]{0,100}\)|\[(?:rank|default)\d+\]:"
_PREFIXES = re.compile(rf"(?:(?:(?P<writer>{_WRITER})|\d{{4}}-\d\d-\d\dT[\d:.]+Z|>(?= |$)) ?)*")
_REPEATS = re.compile(r" \[repeated \d+x across cluster\].*")
_FENCE = re.compile(r"\s*(?:```|~~~)[\w-]*\s*")
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\xa0\u3000\uff1d", "''\"\"  =", "\u200b\ufeff")
_LOG = re.compile(
    r"\[?(?:\d{4}-\d\d-\d\d[ T]\d\d:|(?:DEBUG|INFO|WARN|WARNING|ERROR)\b|[IWE]\d{4} )|\S+:\d+: \w*Warning: "
    r"|\s*warnings\.warn\(|\++ (?![+~]*\w+\.[\w.]+ ?=)"  # the last is a trace of `set -x`
)
_BLANK_OR_COMMENT = re.compile(r"\s*(?:#.*|-{3,}|\.\.\.|\\)?")
_SETTING = re.compile(
    rf"""(?<![\w./-])(?:{"|".join(SECTIONS)})\.[\w.]{{1,200}}["'`*]{{0,3}} ?[=:\uff1a]"""  # anywhere in a line
    r"""|^[\s"'`*+~|-]*(?:[a-z_]\w*\.[\w.]+["'`*]{0,3}\s*=|model_engine\s*[=:]|actor_rollout_ref\b)"""
)

OVERRIDE = re.compile(r"""["']?(?:\+{0,2}[A-Za-z_][\w.@/-]*=|~[A-Za-z_][\w.]*)""")
DOTTED_OVERRIDE = re.compile(r"""(?<![^\s;&|])["']?[+~]{0,2}(?:[A-Za-z_]\w*\.[\w.]+|model_engine)=""")
_SUBSTITUTION = re.compile(r"\$\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)|\$\{[^{}]*\}")
_COMMENT = re.compile(r"""('[^']*'|"[^"]*")|`#[^`]*`|(?<!\S)#.*""")
_END_OF_COMMAND = re.compile(r"""('[^']*'|"[^"]*"|\\.)|(?<!\S)\d?[<>]|[|&;]""")  # the group is quoted text
_ASSIGNMENT = re.compile(r"""(?<!\S)([A-Za-z_]\w{0,80})=("[^"]*"|'[^']*'|[^\s;]*)""")
_REDIRECTED_VARIABLE = re.compile(r"""(?:[\d&]?[<>]{1,2}+\s*+(?:&\d|[^\s|&;]++)\s++)++["']?\$(?!\{?[@*])""")
_AFTER_COMMENT = "A comment stands inside the command. A shell stops there; the overrides after it were read."

_TRACE = re.compile(r"\++ ")
_SEPARATOR = re.compile(r"""('[^']*'|"[^"]*")|&&|\|\||;""")  # the group is quoted text
_EXPORTS = re.compile(r"(?<!\S)(?:export|(?:declare|typeset)\s+-\w*x\w*|set\s+-a)(?=\s|$)")
_UNSETS = re.compile(r"(?<!\S)unset\s")
_OPENS = re.compile(r"(?:(?:then|else|do)\s+)?(?:(?:if|case|for|while|until)\s|(?:function\s+)?\w+\s*\(\))")
_CLOSES = re.compile(r"(?:fi|esac|done|\})(?:\s|$)")


class PastedLines:
    """Each reader takes the lines that it uses. A line that may hold a setting must not be left over."""

    def __init__(self, text: str) -> None:
        require_at_most(text.count("\n"), MAX_LINES, "lines")
        self.texts: list[str] = []  # without prefixes and fences
        self.writers: list[str] = []  # the process that Ray or torchrun names
        self._fenced: list[bool] = []
        self._taken: set[int] = set()
        fenced = False
        for line in printable(text.translate(_TYPOGRAPHY)).split("\n"):
            prefixes = _PREFIXES.match(line)
            assert prefixes
            rest = _REPEATS.sub("", line[prefixes.end() :]).rstrip()
            if _FENCE.fullmatch(rest):
                fenced, rest = not fenced, ""
            self.texts.append(rest)
            self.writers.append(prefixes["writer"] or "")
            self._fenced.append(fenced)

    def take(self, numbers: Iterable[int]) -> None:
        self._taken.update(numbers)

    def left(self) -> list[int]:
        """Those that were not taken, and are neither empty nor a comment."""
        numbered = enumerate(self.texts)
        return [
            number for number, text in numbered if number not in self._taken and not _BLANK_OR_COMMENT.fullmatch(text)
        ]

    def is_log(self, number: int) -> bool:
        return bool(self.writers[number] or _LOG.match(self.texts[number]))

    def account_for_the_rest(self, form: str, among_other_text: bool) -> tuple[str, ...]:
        """Refuses a line that is left over, or says in a note that it was skipped.

        A script or a log has other text around its recipe, as a message has around its Markdown fence. A file that
        holds only a recipe has none.
        """
        left, has_fence = self.left(), any(self._fenced)
        for number in left:
            if self.is_log(number):
                continue
            if _SETTING.search(self.texts[number]):
                raise HilError(
                    f"line {number + 1} has a setting, and is no part of the {form}",
                    "Move it there, or put # before it. Of a script, give what `bash -x YOUR_SCRIPT --cfg job` prints.",
                )
            if not (among_other_text or (has_fence and not self._fenced[number])):
                raise HilError(
                    f"line {number + 1} cannot be read as a part of the {form}", "Correct it, or put # before it."
                )
        if not left:
            return ()
        return (f"Skipped as holding no setting: {count(len(left), 'line')}, from line {left[0] + 1} on.",)


@dataclass(frozen=True)
class PastedCommand:
    arguments: tuple[str, ...]
    last_line: int
    notes: tuple[str, ...]


def command_from(lines: Sequence[str], first_line: int, column: int) -> PastedCommand:
    """It goes on where a paste has lost a backslash or gained an empty line."""
    parts, last_line = [without_comment(lines[first_line][column:])], first_line
    notes: tuple[str, ...] = ()
    after_comment = False
    for number in range(first_line + 1, len(lines)):
        if not (text := without_comment(lines[number])):
            after_comment |= bool(lines[number])
            continue
        if not (parts[-1].endswith("\\") or DOTTED_OVERRIDE.match(text)):
            break
        if after_comment:
            notes = (_AFTER_COMMENT,)
        parts.append(text)
        last_line = number
    text = " ".join(part.removesuffix("\\") for part in parts)
    return PastedCommand(words(text, first_line), last_line, notes)


def without_comment(line: str) -> str:
    return _COMMENT.sub(lambda match: match[1] or "", line).strip()


def words(text: str, line: int) -> tuple[str, ...]:
    """To the end of the command. A substitution stays in its word, as it was written."""
    require_small(text)
    text = _SUBSTITUTION.sub(lambda match: re.sub(r"""[\s"'|&;<>]""", "", match[0]), text)
    end = next((match.start() for match in _END_OF_COMMAND.finditer(text) if not match[1]), len(text))
    if DOTTED_OVERRIDE.search(text, end):
        raise HilError(
            f"an override comes after the ; & | < or > that ends the command of line {line + 1}",
            "Quote a value that has one of these, and give one command.",
        )
    if _REDIRECTED_VARIABLE.match(text, end):
        raise HilError(
            f"a variable of the shell's comes after the < or > in the command of line {line + 1}", PRINT_THE_CONFIG
        )
    try:
        return tuple(shlex.split(text[:end].replace(" \\ ", " ")))  # continuations that were joined into one line
    except ValueError:
        raise HilError(
            f"the command of line {line + 1} has a quote that is never closed", "Paste the whole command."
        ) from None


def assignments(text: str) -> dict[str, str]:
    """Of variables, as after `export` or before a program's name."""
    require_at_most(len(text), MAX_CHARACTERS, "characters of settings")
    return {name: value.strip("\"'") for name, value in _ASSIGNMENT.findall(without_comment(text))}


def exported(lines: PastedLines) -> dict[str, str]:
    """The variables that the script gives the job.

    One that `doctor` knows counts without `export` too, because the image may have exported it. If a branch changes or
    removes a value, we cannot tell which value the job gets. It is then withheld, and becomes a gap.
    """
    known = {harm.name for harm in harms()}
    found: dict[str, str] = {}
    assigned: dict[str, str] = {}
    depth, exports_all = 0, False
    for numbers, text in _joined(lines):
        is_traced = bool(_TRACE.match(text))  # so it ran
        for command, is_chained in _commands(text):
            if _OPENS.match(command):
                depth += 1
            if _CLOSES.match(command):
                depth = max(0, depth - 1)
            is_certain = is_traced or not (depth or is_chained)
            exports, given = _EXPORTS.search(command), assignments(command)
            exports_all |= bool(exports and exports[0].startswith("set"))
            changes: dict[str, str | None] = {
                name: value for name, value in given.items() if exports or exports_all or name in known or name in found
            }
            assigned |= given
            if exports:  # as in `export NAME`, without a value
                changes = {name: assigned[name] for name in command.split() if name in assigned} | changes
            elif _UNSETS.search(command):
                changes = {name: None for name in command.split() if name in found}
            for name, value in changes.items():
                _set_variable(found, name, value, is_certain)
            if (exports or changes) and not DOTTED_OVERRIDE.search(text):
                lines.take(numbers)
            require_at_most(len(assigned), MAX_OVERRIDES, "variables")
    return found


def _set_variable(found: dict[str, str], name: str, value: str | None, is_certain: bool) -> None:
    if not is_certain and found.get(name, value) != value:
        found[name] = WITHHELD
    elif value is None:
        del found[name]
    else:
        found[name] = value


def _joined(lines: PastedLines) -> Iterator[tuple[list[int], str]]:
    """Each line that is left, with its continuations."""
    numbers: list[int] = []
    left = lines.left()
    for number, following in zip(left, [*left[1:], None], strict=False):
        numbers.append(number)
        if not (lines.texts[number].endswith("\\") and following == number + 1):
            yield numbers, " ".join(lines.texts[each].removesuffix("\\") for each in numbers)
            numbers = []


def _commands(text: str) -> Iterator[tuple[str, bool]]:
    """Each command of a line, and whether && or || decides that it runs."""
    text, start, is_chained = without_comment(text), 0, False
    for separator in (each for each in _SEPARATOR.finditer(text) if not each[1]):
        yield text[start : separator.start()].strip(), is_chained
        start, is_chained = separator.end(), separator[0] != ";"
    yield text[start:].strip(), is_chained
