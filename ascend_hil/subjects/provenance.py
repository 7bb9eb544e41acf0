"""The version and commit of the copy of each subject that `import` would load, found without importing it."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ascend_hil.record.model import Subject
from ascend_hil.subjects.checkouts import checkout_commit, checkout_is_dirty
from ascend_hil.subjects.digests import digest_of, file_hashes
from ascend_hil.subjects.installs import editable_install, installs_owning
from ascend_hil.subjects.packages import MODULES, locate
from ascend_hil.subjects.stand_ins import pin_replaced_by

__all__ = ["checkout_commit", "describe", "describe_subjects", "locate"]

# An edit makes these dirty. In the others, which vendors' images patch, it changes only the digest.
_PINNED = ("verl", "transformers", "megatron-core", "megatron-bridge", "mindspeed", "slime", "vllm", "vllm-ascend")
_ALWAYS_READ = 1 << 20  # bytes, in a pinned package. Reading every library would cost each run seconds


def describe_subjects(search_path: Sequence[str]) -> tuple[Subject, ...]:
    described = (describe(name, search_path) for name in MODULES)
    return tuple(subject for subject in described if subject)


def describe(name: str, search_path: Sequence[str]) -> Subject | None:
    package = locate(MODULES[name], search_path)
    if package is None:
        return None
    path_entry = package.parents[MODULES[name].count(".")]
    subject = _from_install(name, package, path_entry) or _from_source(name, package, path_entry)
    return replace(subject, stand_in_for=pin_replaced_by(name, subject.version))


def _from_install(name: str, package: Path, path_entry: Path) -> Subject | None:
    installs = installs_owning(name, package, path_entry)
    if not installs:
        return None
    last = installs[-1]
    if name not in _PINNED:
        return Subject(name, last.version, str(package), last.commit, digest=digest_of(last.present(package, 0)))
    for install in installs:
        present = install.present(package, _ALWAYS_READ)
        if present == install.recorded(package):
            digest = None if install.commit else digest_of(present)
            return Subject(name, install.version, str(package), install.commit, dirty=False, digest=digest)
    # The files may be another release's, copied over this one.
    version = _declared_version(package) or last.version
    return Subject(name, version, str(package), last.commit, dirty=True, digest=digest_of(present))


def _from_source(name: str, package: Path, path_entry: Path) -> Subject:
    root = path_entry.parent if path_entry.name in ("src", "python") else path_entry
    version = _declared_version(package) or _project_version(name, root)
    commit = checkout_commit(root)
    dirty = checkout_is_dirty(root, package) if commit else None
    digest = None if dirty is False else digest_of(file_hashes(package, {}))
    return Subject(name, version, str(package), commit, dirty, digest=digest)


def _declared_version(package: Path) -> str | None:
    """What the package would report as its own version."""
    if version := _text(package / "version" / "version").strip():  # verl
        return version
    info = _text(package / "package_info.py")  # Megatron
    if numbers := re.findall(r"^(?:MAJOR|MINOR|PATCH) *= *(\d+)", info, re.MULTILINE):
        return ".".join(numbers) + (_assigned("PRE_RELEASE", info) or "")
    texts = (_text(package / file) for file in ("__init__.py", "version.py", "_version.py"))
    assigned = filter(None, (_assigned("__version__", text) for text in texts))
    return next((each for each in assigned if re.match(r"v?\d", each)), None)  # vLLM assigns "dev" as a fallback


def _project_version(name: str, root: Path) -> str | None:
    for text in (_text(root / "pyproject.toml"), _text(root / "setup.py")):
        project = _assigned("(?:name|__package_name__)", text) or ""  # the second spellings are MindSpeed's
        if project.lower().replace("_", "-") == name and (version := _assigned("(?:version|__version__)", text)):
            return version
    install = editable_install(name, root)
    return install.version if install else None


def _assigned(variable: str, source: str) -> str | None:
    found = re.search(rf"""^\s*{variable}(?: *: *str)? *= *["']([^"'\n]*)["']""", source, re.MULTILINE)
    return found[1] if found else None


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
