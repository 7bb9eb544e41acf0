"""The `subject` fixture."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ascend_hil.errors import HilError, NotCovered, absent
from ascend_hil.record.model import Subject
from ascend_hil.subjects.features import Feature, is_too_old, missing_in
from ascend_hil.subjects.packages import locate, published_name


@dataclass(frozen=True)
class Subjects:
    recorded: Sequence[Subject]
    search_path: Sequence[str]

    def get(self, name: str) -> Subject | None:
        """By the name under which the package is published, as in `megatron-core`."""
        return next((subject for subject in self.recorded if subject.name == name), None)

    def require(self, module: str, install: str) -> Path:
        """The folder of a package that a run may lack. Without it the check is not covered."""
        folder = locate(module, self.search_path)
        if folder is None:
            raise not_installed(module, install)
        return folder

    def has(self, feature: Feature) -> bool:
        """Whether this release must have the feature."""
        found = self.get(feature.subject)
        return not is_too_old(feature, found.version if found else None)

    def missing(self, feature: Feature) -> HilError:
        """What to raise on finding that the feature is not there. It excuses only a release that is too old."""
        found = self.get(feature.subject)
        return missing_in(feature, found.version if found else None)


def not_installed(module: str, install: str) -> NotCovered:
    return NotCovered(f"{module} is not installed", f"Install it with: {install}", absent(published_name(module)))
