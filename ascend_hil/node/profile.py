"""Node profiles, by name or path. docs/simulation.md describes the file."""

from pathlib import Path

from ascend_hil.errors import HilError
from ascend_hil.node.profile_file import read_profile
from ascend_hil.node.profile_model import Chip, Profile
from ascend_hil.paths import root

__all__ = ["Chip", "Profile", "built_in_profiles", "load_profile"]


def built_in_profiles() -> dict[str, Path]:
    return {path.stem: path for path in sorted((root() / "mocks" / "profiles").glob("*.toml"), key=lambda p: p.stem)}


def load_profile(name_or_path: str) -> Profile:
    """A built-in profile by its name, or a user's by its path."""
    built_in = built_in_profiles()
    path = built_in.get(name_or_path.lower()) or Path(name_or_path).expanduser()
    if name_or_path.lower() not in built_in and not _names_a_file(name_or_path):
        raise HilError(
            f"there is no node profile called {name_or_path!r}",
            f"Give the path of a profile file, or one of: {', '.join(built_in)}.",
        )
    return read_profile(path)


def _names_a_file(text: str) -> bool:
    try:
        return "/" in text or text.endswith(".toml") or Path(text).is_file()
    except OSError:  # too long for a file name
        return False
