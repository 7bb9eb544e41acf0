"""A defect's fix: a few replaced lines. It is shown or applied to a copy, and never to an installed package."""

import difflib
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ascend_hil.errors import HilError
from ascend_hil.subjects.packages import MODULES, locate, published_name


@dataclass(frozen=True)
class Replacement:
    file: str  # as imported, like verl/utils/device.py
    old: str  # must occur exactly once in the file
    new: str


@dataclass(frozen=True)
class Fix:
    made_for: str  # the package and its release: "verl 0.9.1"
    edits: tuple[Replacement, ...]


@dataclass(frozen=True)
class Patch:
    diff: str
    folders: tuple[str, ...]  # where its paths start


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


def patch_for(defect_id: str, fix: Fix, search_path: Sequence[str]) -> Patch:
    """The fix as a unified diff against the copy that `import` would find. That copy is only read."""
    folders = {edit.file: _folder_of(edit.file, fix, search_path) for edit in fix.edits}
    present = {file: _text(folder / file) for file, folder in folders.items()}
    if all(_is_made(edit, present[edit.file]) for edit in fix.edits) and any(edit.new for edit in fix.edits):
        raise HilError(f"this copy already has the fix for {defect_id}", "There is nothing to apply.")
    # An edit that only adds lines fits a second time, as after another fix that needed the same import.
    left = tuple(edit for edit in fix.edits if not (edit.old in edit.new and edit.new in present[edit.file]))
    fixed = fixed_texts([replace(fix, edits=left)], present.__getitem__)
    diff = "".join(line for file, text in fixed.items() for line in _diff(file, present[file], text))
    return Patch(diff, tuple(dict.fromkeys(map(str, folders.values()))))


def _folder_of(file: str, fix: Fix, search_path: Sequence[str]) -> Path:
    name = published_name(file.replace("/", "."))
    module = MODULES.get(name, file.partition("/")[0])
    package = locate(module, search_path)
    if package is None:
        remedy = "Install it, or name a checkout with --verl=PATH." if module == "verl" else "Install it."
        raise HilError(f"the fix was made for {fix.made_for}, and {module} is not installed here", remedy)
    return package.parents[module.count(".")]


def _text(path: Path) -> str:
    """With its own line ends, which a diff must repeat. No fix fits a file that this release lacks."""
    return path.read_bytes().decode(errors="surrogateescape") if path.is_file() else ""


def _is_made(edit: Replacement, text: str) -> bool:
    return edit.new in text and (edit.old in edit.new or edit.old not in text)


def _diff(file: str, old: str, new: str) -> Iterator[str]:
    """Without git's own header, with which `git apply` would skip the file in a subfolder of a repository."""
    before, after = (io.StringIO(text, newline="\n").readlines() for text in (old, new))
    for line in difflib.unified_diff(before, after, f"a/{file}", f"b/{file}"):
        yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
