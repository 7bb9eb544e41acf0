"""The releases that the installer has put in the place of pins that it could not fetch."""

import json
import sys
from pathlib import Path

# In a venv's top folder: "NAME==VERSION" -> the pin whose place the installer gave that release there.
FALLBACKS_FILE = "ascend-hil-stand-ins.json"


def pin_replaced_by(package: str, version: str | None) -> str | None:
    """The pin for which this release is a stand-in in this venv."""
    fallbacks = Path(sys.prefix, FALLBACKS_FILE)
    replaced: dict[str, str] = json.loads(fallbacks.read_text()) if fallbacks.is_file() else {}
    return replaced.get(f"{package}=={version}")
