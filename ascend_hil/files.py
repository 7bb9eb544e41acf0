"""Reading files as people save them, and writing files whole or not at all."""

import codecs
import contextlib
import os
import re
import tomllib
from pathlib import Path
from typing import Any

from ascend_hil.errors import HilError

MIB = 1 << 20
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def decode(raw: bytes) -> str:
    """Text with `\\n` line ends, whichever editor or shell wrote the bytes."""
    return _decode(raw).replace("\r\n", "\n").replace("\r", "\n")


def _decode(raw: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if raw.startswith(mark):
            return raw.decode(encoding, errors="replace")
    head = raw[:256]
    if head.count(0) > len(head) // 4:  # UTF-16 without its mark
        little_endian = head[1::2].count(0) > head[::2].count(0)
        return raw.decode("utf-16-le" if little_endian else "utf-16-be", errors="replace")
    return raw.decode("utf-8-sig", errors="replace")


def read_text(path: Path, what: str, limit: int = MIB) -> str:
    """The text of a user's file. `what` names it in errors: "node profile", "policy"."""
    try:
        with path.open("rb") as file:
            raw = file.read(limit + 1)
    except OSError as error:
        raise HilError(f"cannot read the {what} {path}: {error.strerror}", "Check the path.") from None
    if len(raw) > limit:
        raise HilError(f"the {what} {path} is larger than {limit / MIB:g} MiB", "Check that it is the right file.")
    return decode(raw)


def read_toml(path: Path, what: str) -> dict[str, Any]:
    text = read_text(path, what)
    with contextlib.suppress(tomllib.TOMLDecodeError, RecursionError):
        return tomllib.loads(text)
    try:
        return tomllib.loads(_as_before_pasting(text))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise HilError(f"the {what} {path} is not valid TOML: {error}", "Correct that line.") from None


def _as_before_pasting(text: str) -> str:
    """Without the fence and the no-break spaces that a web page adds. Line numbers stay."""
    return re.sub(r"(?m)^[ \t]*(```|~~~)\w*[ \t]*$", "", text).replace("\xa0", " ")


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
