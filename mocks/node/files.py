"""The simulated node's files: the npu-smi executable and the CANN tree."""

import os
import platform
from pathlib import Path

from ascend_hil.errors import HilError
from ascend_hil.node.cann import INFO_FILE
from ascend_hil.node.profile_model import NodeFiles, Profile

from .smi_script import smi_script


def write_node_files(profile: Profile, folder: Path) -> NodeFiles:
    """CANN is laid out for the architecture that processes will see, which a profile cannot change at full depth."""
    architecture = platform.machine()
    home = folder / "cann"
    files = NodeFiles(folder / "bin" / "npu-smi", home, home / f"{architecture}-linux" / INFO_FILE)
    _write(files.smi, smi_script(profile), mode=0o755)
    _write(files.cann_info, _install_info(profile.cann_version, architecture, home), mode=0o644)
    if os.pathsep in str(folder) or not os.access(files.smi, os.X_OK):  # PATH would fall through to a real npu-smi
        raise HilError(
            f"the simulated npu-smi cannot be run from {folder}",
            "Point TMPDIR and ASCEND_HIL_CACHE at a folder that is not mounted noexec and has no colon in its path.",
        )
    return files


def _install_info(version: str, architecture: str, home: Path) -> str:
    """The keys of a real file, whose `innerversion` and `compatible_version` trip a careless search for `version=`."""
    return (
        "package_name=Ascend-cann-toolkit\n"
        f"version={version}\n"
        "innerversion=V100R001C25SPC001B212\n"
        "compatible_version=[V100R001C21],[V100R001C23]\n"
        f"arch={architecture}\n"
        "os=linux\n"
        f"path={home}/{architecture}-linux\n"
    )


def _write(path: Path, text: str, mode: int) -> None:
    """In one step: another `ascend-hil sim` may be running the file."""
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(text.encode(errors="replace"))
        partial.chmod(mode)
        partial.replace(path)
    except OSError as error:
        raise HilError(f"cannot write {path}: {error.strerror}", "Free some space there.") from None
