"""Compile the device once for each source and torch build, and print the library's path.

This also runs as a script, ahead of any rank, so it uses only the standard library and never imports torch.
"""

import fcntl
import hashlib
import importlib.util
import json
import os
import shlex
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

SOURCES = Path(__file__).resolve().with_name("csrc")
FLAGS = ("-std=c++20", "-O2", "-DNDEBUG", "-shared", "-fPIC", "-fvisibility=hidden")


class BuildError(ImportError):
    """One line, with the cause and the remedy."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause, self.remedy = cause, remedy

    def __str__(self) -> str:
        return f"{self.cause}. {self.remedy}"


def library() -> Path:
    torch = _torch_folder()
    built = _cache_folder() / f"device-{_key(torch)}.so"
    if not _is_whole(built):
        with built.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not _is_whole(built):
                _compile(torch, built)
    return built


def _is_whole(built: Path) -> bool:
    """A linker writes the table of sections last, and the ELF header says where that ends."""
    try:
        with built.open("rb") as file:
            magic, table, entry_size, entries = struct.unpack("=4s36xQ10xHH2x", file.read(64))
    except (OSError, struct.error):
        return False
    return bool(magic == b"\x7fELF" and table + entry_size * entries <= built.stat().st_size)


def _torch_folder() -> Path:
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None or not Path(spec.origin).with_name("version.py").exists():
        raise BuildError(
            f"The simulated device needs torch, which {sys.executable} lacks", "Install it, or run `make sim`."
        )
    return Path(spec.origin).parent


def _key(torch: Path) -> str:
    digest = hashlib.sha256(repr((FLAGS, os.uname().machine)).encode())
    for path in (torch / "version.py", *sorted(SOURCES.glob("*.h")), SOURCES / "device.cpp"):
        digest.update(path.read_bytes())
    # Two builds of one commit, such as PyPI's and conda's, can share a version.py.
    digest.update(repr([path.stat().st_size for path in sorted(torch.glob("lib/libc10.*"))]).encode())
    return digest.hexdigest()[:16]


def _cache_folder() -> Path:
    """The same choice as ascend_hil.paths.cache_dir, which the simulated stack must not import."""
    try:
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        folder = Path(os.environ.get("ASCEND_HIL_CACHE") or home / "ascend-hil") / "device"
        folder.mkdir(parents=True, exist_ok=True)
    except (OSError, RuntimeError):
        return _private_temporary()
    return folder if os.access(folder, os.W_OK) else _private_temporary()


def _private_temporary() -> Path:
    """For a read-only home. The library gets loaded, so another user's folder will not do."""
    base = Path(tempfile.gettempdir()) / f"ascend-hil-cache-{os.getuid()}"
    base.mkdir(mode=0o700, exist_ok=True)
    if base.lstat().st_uid != os.getuid():
        base = Path(tempfile.mkdtemp(prefix="ascend-hil-cache-"))
    (base / "device").mkdir(exist_ok=True)
    return base / "device"


def _headers(torch: Path) -> Path:
    """A wheel carries them. conda keeps them under its prefix, where the libraries' links lead."""
    carried = torch / "include"
    return carried if (carried / "ATen").is_dir() else (torch / "lib" / "libc10.so").resolve().parents[1] / "include"


def _compile(torch: Path, built: Path) -> None:
    compiler = os.environ.get("CXX", "").strip() or "c++"
    partial, log = built.with_suffix(".partial"), built.with_suffix(".log")
    arguments = [*FLAGS, "-isystem", str(_headers(torch)), f"{SOURCES}/device.cpp", "-o", str(partial)]
    arguments += [f"-L{torch}/lib", "-lc10", "-ltorch_cpu"]
    try:
        done = subprocess.run([*shlex.split(compiler), *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    except (OSError, ValueError):
        raise BuildError(
            f"The simulated device needs a C++ compiler, and `{compiler}` cannot be run",
            "Install g++ 10 or later, or set CXX to one.",
        ) from None
    if done.returncode or not partial.exists():
        log.write_bytes(done.stdout)
        raise BuildError(
            f"`{compiler}` could not build the simulated device; its output is in {log}",
            "Use g++ 10 or later (set CXX) and torch 2.9 or later.",
        )
    partial.replace(built)


if __name__ == "__main__":
    try:
        print(library())
    except (BuildError, OSError) as error:
        no_cache = BuildError(
            f"The simulated device cannot be cached: {error}", "Point ASCEND_HIL_CACHE at a writable folder."
        )
        failure = error if isinstance(error, BuildError) else no_cache
        print(json.dumps([failure.cause, failure.remedy]))  # for the harness
        sys.exit(str(failure))
