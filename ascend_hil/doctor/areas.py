"""The areas that a pasted environment cannot run. A package is absent only where the paste shows that."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from ascend_hil.record.model import Subject
from ascend_hil.subjects.lookup import Subjects, not_installed
from ascend_hil.subjects.packages import MODULES, published_name
from ascend_hil.subjects.requirements import UnmetRequirement, unmet_by

_NEEDED = ("verl", "transformers", "megatron-core", "megatron-bridge", "vllm", "vllm-ascend", "mooncake", "slime")
_SAID_ABSENT = re.compile(
    r"No module named '(?P<module>[\w.]{1,60})'"
    r"|Package\(s\) not found: (?P<packages>[\w, .-]{1,500})"  # pip show
    r"|(?<![\w-])(?P<package>[\w-]{1,40}) ?: ?not (?:found|installed)\b"  # verl's diagnose.py
)
_LIST_HEADER = re.compile(r"[> ]*Package Version\b")
_LIST_ROW = re.compile(r"[> ]*(?:(?P<name>\w[\w.-]{0,100}) \d|-{3})")


def absent_in(lines: Sequence[str]) -> set[str]:
    """By published name. `lines` are `plain`."""
    absent = _missing_from_pip_list(lines)
    for said in _SAID_ABSENT.finditer("\n".join(lines)):
        if module := said["module"]:
            absent.update(name for name in _NEEDED if f"{MODULES[name]}.".startswith(f"{module}."))
        else:
            absent.update(_normalised(said["packages"] or said["package"]).replace(",", " ").split())
    return absent.intersection(_NEEDED)


def _missing_from_pip_list(lines: Sequence[str]) -> set[str]:
    """A filtered list has no header or no pip. One that is shortened tells only up to its first gap."""
    header = next((number for number, line in enumerate(lines) if _LIST_HEADER.match(line)), len(lines))
    listed = []
    for line in lines[header + 1 :]:
        if not (row := _LIST_ROW.match(line)):
            break
        listed.append(_normalised(row["name"] or ""))
    if "pip" not in listed:
        return set()
    # Mooncake has several distributions, all named mooncake-transfer-engine*.
    present = {"mooncake" if name.startswith("mooncake") else name for name in listed}
    return {name for name in _NEEDED if name not in present and name < listed[-1]}


def _normalised(name: str) -> str:
    return name.lower().replace("_", "-")


def unmet_in_paste(versions: Mapping[str, str], absent: Collection[str]) -> tuple[UnmetRequirement, ...]:
    """What the paste says nothing of is taken to be there, in a release that will do."""
    present = [Subject(name, versions.get(name), "") for name in _NEEDED if name in versions or name not in absent]
    return unmet_by(_PastedSubjects(present, ()))


class _PastedSubjects(Subjects):
    def require(self, module: str, install: str) -> Path:
        """This machine's files say nothing of the paste's."""
        if self.get(published_name(module)) is None:
            raise not_installed(module, install)
        return Path(*module.split("."))
