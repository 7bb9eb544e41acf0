"""Splits a pasted command as a shell would. Nothing is run or expanded."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from ascend_hil.errors import HilError
from ascend_hil.recipe.bounds import MAX_CHARACTERS, require_at_most, require_small
from ascend_hil.recipe.documents import PRINT_THE_CONFIG

OVERRIDE = re.compile(r"""["']?(?:\+{0,2}[A-Za-z_][\w.@/-]*=|~[A-Za-z_][\w.]*)""")
DOTTED_OVERRIDE = re.compile(r"""(?<![^\s;&|])["']?[+~]{0,2}(?:[A-Za-z_]\w*\.[\w.]+|model_engine)=""")
_SUBSTITUTION = re.compile(r"\$\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)|\$\{[^{}]*\}")
_COMMENT = re.compile(r"""('[^']*'|"[^"]*")|`#[^`]*`|(?<!\S)#.*""")
_END_OF_COMMAND = re.compile(r"""('[^']*'|"[^"]*"|\\.)|(?<!\S)\d?[<>]|[|&;]""")  # the group is quoted text
_ASSIGNMENT = re.compile(r"""(?<!\S)([A-Za-z_]\w{0,80})=("[^"]*"|'[^']*'|[^\s;]*)""")
_REDIRECTED_VARIABLE = re.compile(r"""(?:[\d&]?[<>]{1,2}+\s*+(?:&\d|[^\s|&;]++)\s++)++["']?\$(?!\{?[@*])""")
_AFTER_COMMENT = "A comment stands inside the command. A shell stops there; the overrides after it were read."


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
