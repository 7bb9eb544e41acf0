"""Setting up a simulated node from a profile, at either depth. The fakes themselves are in mocks/."""

import functools
import importlib.util
import json
import os
import subprocess
import sys
import zlib
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from types import MappingProxyType, ModuleType

from ascend_hil.errors import HilError
from ascend_hil.files import write_whole
from ascend_hil.node.cann import HOME_VARIABLE
from ascend_hil.node.model import Node
from ascend_hil.node.probe import SIM_NODE_VARIABLE, is_fake
from ascend_hil.node.profile_model import NodeFiles, Profile, TorchNpu
from ascend_hil.paths import root
from ascend_hil.record.model import Subject
from ascend_hil.subjects.packages import locate
from ascend_hil.subjects.provenance import describe, describe_subjects

INTERPRET_VARIABLE = "TRITON_INTERPRET"
QUESTIONS_VARIABLE = "ASCEND_HIL_SIM_QUESTIONS"
INTERPRETED_TRITON = "3.5.0"  # the release whose interpreter mocks/site/torch_npu/_toolchain patches
_PLANNING_TORCH = "2.13."  # the release whose private names mocks/site/torch_npu/_plans.py uses
_BESIDE_THE_WHEEL = ("cann/fake_cann_operators", "site/npu_formulas", "site/mindspeed", "site/acl")


def light_node(
    profile: Profile,
    folder: Path,
    *,
    torch_npu: TorchNpu = "present",
    environment: Mapping[str, str | None] = MappingProxyType({}),
) -> AbstractContextManager[NodeFiles]:
    """Make this process see `profile`, for code that only asks what the node is. There are no tensors.

    `environment` is applied last, and `None` unsets a variable. Everything is restored on exit.
    """
    return _mock("node.light").light_node(profile, folder, torch_npu, environment)


def simulated_environment(profile: Profile, folder: Path, base: Mapping[str, str]) -> dict[str, str]:
    """The variables to set over `base` so that a process, and all its children, run on the full simulated node."""
    folder = folder.absolute()
    environment = _node_variables(profile, folder, base)
    environment["PYTHONPATH"] = _put_first(_site(), base.get("PYTHONPATH", ""))
    search_path = base.get("PYTHONPATH", "").split(os.pathsep)
    if runnable_vllm(search_path):
        environment[INTERPRET_VARIABLE] = "1"
    if mindspeed := runnable_mindspeed(search_path):
        environment |= {
            "PYTHONPATH": _put_first(_holding_only(mindspeed, folder), environment["PYTHONPATH"]),
            INTERPRET_VARIABLE: "1",
            "ATB_HOME_PATH": str(folder / "atb"),  # MindSpeed asks only that it be set
            "TORCH_EXTENSIONS_DIR": str(folder / "extensions"),
        }
    return environment


def real_wheel_environment(profile: Profile, folder: Path, base: Mapping[str, str]) -> dict[str, str]:
    """The same, with the vendor's torch_npu over the fake CANN. The first call downloads one and builds the other."""
    folder = folder.absolute()
    search_path = [entry for entry in base.get("PYTHONPATH", "").split(os.pathsep) if entry and Path(entry) != _site()]
    wheel, torch = _mock("cann.wheel").matching_wheel(search_path), locate("torch", search_path)
    libraries = _mock("cann.build").built_libraries(wheel, torch)
    environment = _node_variables(profile, folder, base)
    home = Path(environment[HOME_VARIABLE])
    environment |= _mock("cann.node").cann_variables(profile, folder, home, libraries, base)
    if locate("torch_npu", search_path) is None:
        search_path.insert(0, str(wheel.parent))
    ours = [str(_holding_only(root() / "mocks" / package, folder)) for package in _BESIDE_THE_WHEEL]
    return environment | {"PYTHONPATH": os.pathsep.join([*ours, *search_path])}


def is_on_the_fake_cann(node: Node) -> bool:
    return node.simulated and not node.torch_npu_version.endswith("+simulated")


def _node_variables(profile: Profile, folder: Path, base: Mapping[str, str]) -> dict[str, str]:
    files: NodeFiles = _mock("node.files").write_node_files(profile, folder)
    description = folder / "node.json"
    write_whole(description, json.dumps(_device_description(profile)))
    return {
        "PATH": _put_first(files.smi.parent, base.get("PATH", os.defpath)),
        HOME_VARIABLE: str(files.cann_home),
        SIM_NODE_VARIABLE: str(description),
        "TORCHDYNAMO_DISABLE": "1",  # Inductor has no backend for a simulated device
        "GLOO_SOCKET_IFNAME": "lo",  # the ranks of a simulated node are all on this machine
    }


def runnable_mindspeed(search_path: Sequence[str]) -> Path | None:
    """The real MindSpeed, if it is installed and its kernels can be interpreted. Otherwise the stand-in runs."""
    return _runnable("mindspeed", search_path)


def runnable_vllm(search_path: Sequence[str]) -> Path | None:
    """The same for vllm-ascend, with its vLLM."""
    return _runnable("vllm", search_path) and _runnable("vllm_ascend", search_path)


def _runnable(module: str, search_path: Sequence[str]) -> Path | None:
    others = [entry for entry in search_path if entry and Path(entry) != _site()]
    triton = describe("triton", others)
    interprets = triton and triton.version == INTERPRETED_TRITON and not describe("triton-ascend", others)
    return locate(module, others) if interprets else None


def describe_simulated_subjects(search_path: Sequence[str]) -> tuple[Subject, ...]:
    """As a simulated node imports them: its torch_npu is ours, and so is MindSpeed unless the real one runs."""
    subjects = describe_subjects([str(_site()), *search_path])
    real = runnable_mindspeed(search_path) and describe("mindspeed", search_path)
    return tuple(real if real and each.name == real.name else each for each in subjects)


def release_device() -> bool:
    """Whether imports have learnt this process's chip. If they initialised it, that is undone for its forks' sake."""
    fake = _imported_fake()
    return bool(fake and fake._runtime.release())


def answers_of(description: str, questions: Sequence[str]) -> list[object]:
    """What the simulated device of that node would answer. Only for a child process that has the device."""
    device = importlib.import_module("torch_npu._node")
    node = device.read_without_asking(description)
    return [device.answer(node, question) for question in questions]


def share_sharding_plans(folder: Path) -> None:
    """Among all forks of this process, and of others that name the same folder. Only the simulated device can."""
    fake = _imported_fake()
    if fake and fake.__version__.startswith(_PLANNING_TORCH) and "torch.distributed.tensor" in sys.modules:
        importlib.import_module("torch_npu._plans").share_in(folder)


def _imported_fake() -> ModuleType | None:
    torch_npu = sys.modules.get("torch_npu")
    return torch_npu if torch_npu and is_fake(torch_npu) else None


def prepare_device() -> None:
    """Build the simulated device's C++ library, unless it is cached."""
    script = _site() / "torch_npu" / "_build.py"
    # -P keeps the script's own folder off sys.path, where the fake's modules would shadow others.
    build = subprocess.run(
        [sys.executable, "-P", str(script)], stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
    )
    if build.returncode != 0 and build.stdout:
        raise HilError(*json.loads(build.stdout))
    if build.returncode != 0:
        cause = f"the build of the simulated device ended with status {build.returncode}"
        raise HilError(cause, f"Run `{sys.executable} {script}` to see more.")


def _mock(name: str) -> ModuleType:
    package, module = name.split(".")
    return importlib.import_module(f"{_package_of_mocks(package).__name__}.{module}")


@functools.cache
def _package_of_mocks(name: str) -> ModuleType:
    """Loaded by path: in a wheel, mocks/ is data, and `mocks` may be another project's name."""
    spec = importlib.util.spec_from_file_location(f"_ascend_hil_{name}_mocks", root() / "mocks" / name / "__init__.py")
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _site() -> Path:
    return root() / "mocks" / "site"


def _holding_only(package: Path, folder: Path) -> Path:
    """A path entry to go ahead of the stand-in. The package's own parent may hold much else, such as `tools`."""
    entry = folder / f"{package.name}-{zlib.crc32(bytes(package)):08x}"
    entry.mkdir(exist_ok=True)
    with suppress(FileExistsError):
        (entry / package.name).symlink_to(package)
    return entry


def _device_description(profile: Profile) -> dict[str, object]:
    return {
        "profile": profile.name,
        "soc_name": profile.soc_name,
        "generation": profile.generation,
        "driver_version": profile.driver_version,
        "cann_version": profile.cann_version,
        "memory_total_mb": [chip.memory_total_mb for chip in profile.chips],
        "memory_used_mb": [chip.memory_used_mb for chip in profile.chips],
    }


def _put_first(folder: Path, search_path: str) -> str:
    others = [entry for entry in search_path.split(os.pathsep) if entry != str(folder)] if search_path else []
    return os.pathsep.join([str(folder), *others])
