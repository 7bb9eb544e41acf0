"""Compile the fake CANN against one wheel's headers, once for each source, wheel and torch."""

import hashlib
import os
import re
import shlex
import subprocess
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from ascend_hil.errors import HilError
from ascend_hil.paths import cache_dir

from .cache import made_once

SOURCES = Path(__file__).resolve().with_name("csrc")
RUNTIME_LIBRARIES = ("libruntime_v100.so", "libruntime_v200.so")
_FLAGS = ("-std=c++20", "-O1", "-DNDEBUG", "-fPIC")
_OPERATOR_SOURCES = ("operators", "kernels")  # of libopapi.so, which alone links to torch
# The other libraries of CANN and the driver that the wheel links to or opens. Each is a link to libascendcl.so.
_ALIASES = (
    "hccl", "hcomm", "acl_op_compiler", "acl_tdt_channel", "ge_runner", "graph", "ascend_hal", "ascend_dump",
    "ascend_ml", "ascendsk", "msprofiler", "dcmi", "lcal",
)  # fmt: skip
_FUNCTION = re.compile(rb"(?:acl(?!nn)|Hccl|Msprof|Aml|Lc[ac]l|dcmi|(?<=\0)(?:rt|hal)[A-Z])\w+(?=\0)")
_KERNEL = re.compile(rb"(aclnn\w+)GetWorkspaceSize\0")


def built_libraries(wheel: Path, torch: Path) -> Path:
    """The folder for LD_LIBRARY_PATH. The arguments are the folders of the two packages."""
    digest = hashlib.sha256(os.uname().machine.encode())
    for file in (Path(__file__), *sorted(SOURCES.iterdir()), wheel / "version.py", torch / "version.py"):
        digest.update(file.read_bytes())
    # Two builds of one commit, such as PyPI's and conda's, can share a version.py.
    digest.update(str((torch / "lib" / "libc10.so").stat().st_size).encode())
    folder = cache_dir("cann") / digest.hexdigest()[:16]
    return made_once(folder, partial(_build, wheel, torch, folder.with_suffix(".log")))


def _build(wheel: Path, torch: Path, log: Path, folder: Path, environment: Mapping[str, str]) -> None:
    run = partial(_run_compiler, folder.parent, environment, log)
    # conda keeps torch's headers under its prefix, where the libraries' links lead.
    conda_headers = (torch / "lib" / "libc10.so").resolve().parents[1] / "include"
    headers = [wheel / "include", wheel / "include/third_party/acl/inc", torch / "include", conda_headers]
    options = [*_FLAGS, *(f"-isystem{each}" for each in headers)]
    sources = sorted(SOURCES.glob("*.cpp"), key=lambda file: file.stem not in _OPERATOR_SOURCES)  # the slowest first
    sources += _write_stubs(wheel, folder.parent)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(lambda source: run(*options, "-c", source, "-o", f"{source.stem}.o"), sources))

    def link(library: str, *inputs: str | Path) -> None:
        run("-shared", f"-Wl,-soname,{library}", "-o", folder / library, *inputs)

    for_operators = [f"{name}.o" for name in (*_OPERATOR_SOURCES, "kernel_stubs")]
    link("libascendcl.so", *(f"{file.stem}.o" for file in sources if f"{file.stem}.o" not in for_operators), "-ldl")
    dependencies: list[str | Path] = [
        folder / "libascendcl.so",
        f"-L{wheel}/lib",
        "-ltorch_npu",
        f"-L{torch}/lib",
        "-lc10",
        "-ltorch_cpu",
    ]
    link("libopapi.so", *for_operators, *dependencies)
    for library in RUNTIME_LIBRARIES:  # empty: being loaded is their whole job
        link(library, "-xc++", os.devnull)
    for name in _ALIASES:
        (folder / f"lib{name}.so").symlink_to("libascendcl.so")


def _write_stubs(wheel: Path, folder: Path) -> list[Path]:
    """A weak definition of each function that the wheel names, so that one which the fake lacks can say so."""
    binaries = [*wheel.glob("_C.*.so"), *wheel.glob("lib/*.so")]
    content = b"".join(file.read_bytes() for file in binaries)
    functions = {name.decode() for name in _FUNCTION.findall(content)}
    kernels = {name.decode() for name in _KERNEL.findall(content)}
    files = {
        folder / "function_stubs.cpp": {name: f'fake_cann_lacks("{name}")' for name in functions},
        folder / "kernel_stubs.cpp": dict.fromkeys(kernels, "0")
        | {f"{name}GetWorkspaceSize": f'fake_cann_skips("{name}")' for name in kernels},
    }
    for file, bodies in files.items():
        stubs = "".join(f"[[gnu::weak]] int {name}() {{ return {bodies[name]}; }}\n" for name in sorted(bodies))
        file.write_text(f'extern "C" {{\nint fake_cann_lacks(const char*), fake_cann_skips(const char*);\n{stubs}}}\n')
    return list(files)


def _run_compiler(folder: Path, environment: Mapping[str, str], log: Path, *arguments: str | Path) -> None:
    compiler = environment.get("CXX", "").strip() or "c++"
    try:
        command = [*shlex.split(compiler), *arguments]
        done = subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    except (OSError, ValueError):
        raise HilError(
            f"the fake CANN needs a C++ compiler, and `{compiler}` cannot be run",
            "Install g++ 10 or later, or set CXX to one.",
        ) from None
    if done.returncode != 0:
        log.write_bytes(done.stdout)
        raise HilError(
            f"`{compiler}` could not build the fake CANN; its output is in {log}",
            "Use g++ 10 or later (set CXX), and torch 2.13.0 or 2.10.0.",
        )
