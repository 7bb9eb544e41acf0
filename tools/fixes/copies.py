"""A copy of the installed packages with fixes applied."""

from collections.abc import Iterable
from pathlib import Path

from ascend_hil.defects import KnownDefect
from ascend_hil.defects.fixes import fixed_texts
from tools.faults.needs import package_of
from tools.faults.plant import copy_package, installed_file, replace_file


def texts_with_fixes(defects: Iterable[KnownDefect]) -> dict[str, str]:
    return fixed_texts([each.fix for each in defects if each.fix], lambda file: installed_file(file).read_text())


def copy_with_fixes(defects: Iterable[KnownDefect], folder: Path) -> None:
    """`folder` then goes first on the path."""
    texts = texts_with_fixes(defects)
    for file in {package_of(file): file for file in texts}.values():
        copy_package(file, folder)
    for file, text in texts.items():
        replace_file(file, text, folder)
