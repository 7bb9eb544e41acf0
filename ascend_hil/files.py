"""Reading files as people save them, and writing files whole or not at all."""

import codecs
import contextlib
import math
import os
import re
import tempfile
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ascend_hil.errors import HilError

MIB = 1 << 20
MAX_DEPTH = 32  # of tables and lists in a TOML file
# A paste from a web page brings a Markdown fence and no-break spaces. They go, with comments; strings stay.
_PASTED = re.compile(
    r"""(?P<string>"{3}(?:[^\\]|\\[\s\S])*?(?:"{3,5}|\\?\Z)|'{3}[\s\S]*?(?:'{3,5}|\Z)|"(?:[^"\\\n]|\\.)*+"?|'[^'\n]*+'?)"""
    r"|#.*|^[ \t]*+(?:```|~~~)\w*+[ \t]*+$|\xa0",
    re.MULTILINE,
)
# tomllib's time and memory are quadratic in the parts of a dotted key.
_LONG_KEY = re.compile(rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{MAX_DEPTH}}}""")
SET_TMPDIR = "Set TMPDIR to a folder that is writable and has free space."
_WRONG_FILE = "Check that it is the right file."


def decode(raw: bytes, source: str = "the input") -> str:
    """A user's text with `\\n` line ends, whichever editor or shell saved it. Our own files are always UTF-8."""
    import charset_normalizer  # not at the top: the installer imports this module before any venv exists

    best = charset_normalizer.from_bytes(raw, cp_isolation=_possible_encodings(raw), threshold=math.inf).best()
    if best is None:
        raise HilError(f"{source} is not UTF-8, and its encoding cannot be told for certain", "Save it as UTF-8.")
    return str(best).replace("\r\n", "\n").replace("\r", "\n")


def _possible_encodings(raw: bytes) -> list[str]:
    """A name or two among ASCII keys is too little for the library: given every choice, it garbles even UTF-8."""
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or raw.count(0) > len(raw) / 4:
        return ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
    if raw.decode(errors="ignore").encode() == raw:
        return ["utf_8"]
    if re.search(rb"[\xa1-\xfe]{4}", raw):  # two Chinese characters
        return ["gb18030"]
    if re.search(rb"[\xa1-\xfe][\x80-\xfe]", raw):  # one Chinese character, or two accented letters
        return ["utf_8"]
    return ["cp1252"]


def read_bytes(path: Path, what: str, limit: int = MIB) -> bytes:
    """`what` names the file in errors: "node profile", "policy"."""
    try:
        with path.open("rb") as file:
            raw = file.read(limit + 1)
    except OSError as error:
        raise HilError(f"cannot read the {what} {path}: {error.strerror}", "Check the path.") from None
    except ValueError:  # a path from a file may hold characters that this locale, or any, has no name for
        raise HilError(
            f"cannot read the {what} {str(path)!a}: this system cannot spell that path", "Rename it."
        ) from None
    if len(raw) > limit:
        raise HilError(f"the {what} {path} is larger than {limit / MIB:g} MiB", _WRONG_FILE)
    return raw


def read_text(path: Path, what: str, limit: int = MIB) -> str:
    return decode(read_bytes(path, what, limit), f"the {what} {path}")


def read_own_toml(path: Path) -> dict[str, Any]:
    """A table that ships with ascend-hil. `read_toml` is for files that users write."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise HilError(f"cannot read {path} as TOML in UTF-8: {error}", "Correct or restore that file.") from None


def read_toml(path: Path, what: str, limit: int = MIB) -> dict[str, Any]:
    text = _PASTED.sub(lambda match: match["string"] or " ", read_text(path, what, limit))
    try:
        if _LONG_KEY.search(text):
            raise RecursionError
        table = tomllib.loads(text)
        _check_limits(table, MAX_DEPTH)
    except tomllib.TOMLDecodeError as error:
        raise HilError(f"the {what} {path} is not valid TOML: {error}", "Correct that line.") from None
    except RecursionError:
        raise HilError(f"the {what} {path} nests keys or lists more than {MAX_DEPTH} deep", _WRONG_FILE) from None
    except ValueError:  # also Python's own limit on the digits of an integer
        raise HilError(f"the {what} {path} holds an integer of more than 64 bits", "Correct that number.") from None
    return table


def _check_limits(value: object, depth: int) -> None:
    if depth < 0:
        raise RecursionError
    if isinstance(value, int) and value.bit_length() > 64:
        raise ValueError
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _check_limits(item, depth - 1)


def write_whole(path: Path, content: str | bytes) -> None:
    """Replace `path` in one step, so that a crash or a full disk leaves the old file readable."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        partial.write_bytes(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
        partial.replace(path)
    except OSError as error:
        raise HilError(f"cannot write {path}: {error.strerror}", "Free some space or choose another folder.") from None
    finally:
        if os.path.lexists(partial):
            partial.unlink()


@contextlib.contextmanager
def temporary_folder(prefix: str) -> Iterator[Path]:
    try:
        folder = tempfile.TemporaryDirectory(prefix=prefix)
    except OSError as error:
        raise HilError(f"cannot create a temporary folder: {error.strerror}", SET_TMPDIR) from None
    with folder as name:
        yield Path(name)
