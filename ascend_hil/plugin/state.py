"""What the plugin's parts and the fixtures share."""

from dataclasses import dataclass
from pathlib import Path

import pytest

from ascend_hil.defects import KnownDefect
from ascend_hil.evidence import Evidence
from ascend_hil.lab.lab import Lab
from ascend_hil.plugin.blame import Reliance
from ascend_hil.record.model import Check, Subject


@dataclass(frozen=True)
class Session:
    lab: Lab
    folder: Path
    subjects: tuple[Subject, ...]
    defects: tuple[KnownDefect, ...]


SESSION = pytest.StashKey[Session]()
PLANNED = pytest.StashKey[Check]()
RELIANCE = pytest.StashKey[Reliance]()
EVIDENCE = pytest.StashKey[Evidence]()


def is_worker(config: pytest.Config) -> bool:
    return hasattr(config, "workerinput")
