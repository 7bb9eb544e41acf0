"""Reads the entries of known defects, and refuses an entry that could excuse any failure."""

from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from ascend_hil.defects.model import EXPOSURES, SEVERITIES, KnownDefect
from ascend_hil.defects.predictions import require_pattern
from ascend_hil.errors import HilError
from ascend_hil.files import read_own_toml
from ascend_hil.validation import from_json


def load_defects(suites: Path) -> tuple[KnownDefect, ...]:
    """Ours have a file each. A lab may list its own in `known_defects.toml`."""
    files = [*sorted(suites.glob("defects/*.toml")), *suites.glob("known_defects.toml")]
    return tuple(defect for file in files for defect in _read(file))


def reproducer_of(defect: KnownDefect, suites: Path) -> Path | None:
    script = suites / "defects" / f"{defect.id}.py"
    return script if script.is_file() else None


def _read(path: Path) -> list[KnownDefect]:
    entries = read_own_toml(path).get("defect", [])
    if not isinstance(entries, list):
        raise HilError(f"{path}: defect is not a list of tables", "Start each entry with [[defect]].")
    defects = []
    for number, entry in enumerate(entries, start=1):
        try:
            defects.append(_validated(from_json(KnownDefect, entry)))
        except ValueError as error:
            raise HilError(f"{path}, defect {number}: {error}", "Correct that entry.") from None
    return defects


def _validated(defect: KnownDefect) -> KnownDefect:
    if defect.severity not in SEVERITIES:
        raise ValueError(f"severity must be one of {', '.join(SEVERITIES)}")
    if defect.exposure not in EXPOSURES:
        raise ValueError(f"exposure must be one of {', '.join(EXPOSURES)}")
    require_pattern(defect.signature)
    if defect.explains(""):
        raise ValueError("the signature matches any failure")
    if bool(defect.signature) == bool(defect.measurements or defect.weights or defect.exceptions or defect.values):
        raise ValueError("predict the failure with measurements, weights, exceptions or values, and give no signature")
    if not defect.open and not defect.fixed_in:
        raise ValueError("a defect that is not open needs fixed_in, the release to move to")
    for ranges in defect.affects:
        for bound in SpecifierSet(",".join(ranges.values())):
            Version(bound.version.removesuffix(".*"))
    return defect
