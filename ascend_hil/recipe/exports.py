"""The variables that a pasted script, or its trace, gives the job. Nothing is run, so a branch may go either way."""

import re
from collections.abc import Iterator

from ascend_hil.doctor.variables import harms
from ascend_hil.recipe import shell
from ascend_hil.recipe.bounds import MAX_OVERRIDES, require_at_most
from ascend_hil.recipe.job import WITHHELD
from ascend_hil.recipe.lines import PastedLines

_TRACE = re.compile(r"\++ ")
_SEPARATOR = re.compile(r"""('[^']*'|"[^"]*")|&&|\|\||;""")  # the group is quoted text
_EXPORTS = re.compile(r"(?<!\S)(?:export|(?:declare|typeset)\s+-\w*x\w*|set\s+-a)(?=\s|$)")
_UNSETS = re.compile(r"(?<!\S)unset\s")
_OPENS = re.compile(r"(?:(?:then|else|do)\s+)?(?:(?:if|case|for|while|until)\s|(?:function\s+)?\w+\s*\(\))")
_CLOSES = re.compile(r"(?:fi|esac|done|\})(?:\s|$)")


def exported(lines: PastedLines) -> dict[str, str]:
    """A variable that `doctor` knows counts without `export` too, as the image may have exported it.

    Where a branch changes or removes a value, either may hold. That value is withheld, and so is a gap.
    """
    known = {harm.name for harm in harms()}
    found: dict[str, str] = {}
    assigned: dict[str, str] = {}
    depth, exports_all = 0, False
    for numbers, text in _joined(lines):
        is_traced = bool(_TRACE.match(text))  # so it ran
        for command, is_chained in _commands(text):
            depth = max(0, depth + bool(_OPENS.match(command)) - bool(_CLOSES.match(command)))
            is_certain = is_traced or not (depth or is_chained)
            exports, given = _EXPORTS.search(command), shell.assignments(command)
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
                _change(found, name, value, is_certain)
            if (exports or changes) and not shell.DOTTED_OVERRIDE.search(text):
                lines.take(numbers)
            require_at_most(len(assigned), MAX_OVERRIDES, "variables")
    return found


def _change(found: dict[str, str], name: str, value: str | None, is_certain: bool) -> None:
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
    text, start, is_chained = shell.without_comment(text), 0, False
    for separator in (each for each in _SEPARATOR.finditer(text) if not each[1]):
        yield text[start : separator.start()].strip(), is_chained
        start, is_chained = separator.end(), separator[0] != ";"
    yield text[start:].strip(), is_chained
