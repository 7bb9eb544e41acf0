"""A defect's fix: a few replaced lines. It is shown or applied to a copy, and never to an installed package."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ascend_hil.errors import HilError


@dataclass(frozen=True)
class Replacement:
    file: str  # as imported, like verl/utils/device.py
    old: str  # must occur exactly once in the file
    new: str


@dataclass(frozen=True)
class Fix:
    made_for: str  # the package and its release: "verl 0.9.1"
    edits: tuple[Replacement, ...]


def fixed_texts(fixes: Iterable[Fix], read: Callable[[str], str]) -> dict[str, str]:
    """The new text of each file that the fixes change. `read` gives a file's present text."""
    texts: dict[str, str] = {}
    for fix in fixes:
        for edit in fix.edits:
            text = texts[edit.file] if edit.file in texts else read(edit.file)
            if text.count(edit.old) != 1:
                raise HilError(
                    f"the fix was made for {fix.made_for}, and does not fit this copy of {edit.file}",
                    f"Use {fix.made_for}, or the defect's workaround.",
                )
            texts[edit.file] = text.replace(edit.old, edit.new)
    return texts
