"""The options of a run, checked once, and the node that they mean: this machine's, or simulated ones."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from ascend_hil.errors import HilError
from ascend_hil.node.generations import GENERATIONS, OTHER
from ascend_hil.node.mask import MASK_VARIABLE
from ascend_hil.node.model import Node
from ascend_hil.node.probe import ascend_traces
from ascend_hil.node.profile_model import Profile
from ascend_hil.paths import root

_MOST_DEVICES = 1024


@dataclass(frozen=True)
class Settings:
    node: str = "auto"
    level: str = "standard"
    verl: Path | None = None
    slime: Path | None = None
    stack: str | None = None
    devices: tuple[int, ...] | None = None
    model: Path | None = None
    ray: str | None = None
    deadline_scale: float = 1.0
    repeat: int = 1
    spawn: bool = False
    reuse: bool = True

    @property
    def search_path(self) -> list[str]:
        """What child processes search before the interpreter's own path."""
        inherited = [Path(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
        folders = [root(), self.verl, self.slime, *inherited]
        return list(dict.fromkeys(str(folder.absolute()) for folder in folders if folder))


def package_folder(option: str, value: str | None) -> Path | None:
    """The folder that holds the package named like the option: a checkout or an unpacked wheel."""
    if value is None:
        return None
    folder = Path(value).expanduser().resolve()
    if (folder / option / "__init__.py").is_file():
        return folder
    remedy = f"Name the folder that holds the {option} package: a checkout or an unpacked wheel."
    if folder.name == option and (folder / "__init__.py").is_file():
        remedy = f"That is the package itself; use --{option}={folder.parent}"
    raise HilError(f"--{option}={value} has no {option}/__init__.py", remedy)


def parse_devices(text: str) -> tuple[int, ...]:
    """`8-11`, `8,9` or a mix, in any order. Sorted, because CANN sees no device in an unsorted mask."""
    tidy = re.sub(r"\s*[-\u2013]\s*", "-", text.strip())
    devices: set[int] = set()
    for part in filter(None, re.split(r"[,\uff0c\s]+", tidy)):
        span = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", part)
        first, last = sorted(int(end) for end in span.groups(span[1])) if span else (0, _MOST_DEVICES)
        if last >= _MOST_DEVICES:
            raise HilError(f"--devices cannot take {part!r}", f"Give ids below {_MOST_DEVICES}, as in 8-11 or 8,9.")
        devices.update(range(first, last + 1))
    if not devices:
        raise HilError("--devices names no device", "Give ids, as in 8-11 or 8,9.")
    return tuple(sorted(devices))


def spell_devices(ids: tuple[int, ...] | list[int]) -> str:
    """The shortest text that `parse_devices` reads back."""
    spans: list[list[int]] = []
    for device in sorted(ids):
        if spans and spans[-1][1] == device - 1:
            spans[-1][1] = device
        else:
            spans.append([device, device])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in spans) or "none"


def profiles_to_simulate(settings: Settings) -> tuple[Profile, ...]:
    """Empty where this machine's own node is meant. Any trace of Ascend means that, however broken it is."""
    from ascend_hil.node.profile import load_profile  # it imports pydantic, which child processes do not need

    option = settings.node
    if settings.ray:
        if option not in ("auto", "real"):
            raise HilError(f"--node {option} simulates a node, and --ray uses the cluster's", "Leave out one of them.")
        if settings.devices:
            raise HilError("--devices cannot bound what Ray hands out", f"Start Ray with those in {MASK_VARIABLE}.")
        return ()
    if option in ("auto", "real") and ascend_traces():
        return ()
    if option == "real":
        raise HilError(
            "--node real, but this machine has no torch_npu, npu-smi, /dev/davinci* or CANN",
            "Run on an Ascend node, or leave out --node to simulate one.",
        )
    if settings.spawn:
        raise HilError(
            "--spawn is for a node that is found, and this run simulates its own",
            "Rehearse it with: ascend-hil sim a5 -- pytest -m a5 --spawn",
        )
    if option not in ("auto", "sim"):
        profile = load_profile(option)
        refuse_other_chip(profile.generation, profile.soc_name)
        return (profile,)
    return tuple(load_profile(generation) for generation in GENERATIONS)


def require_real(node: Node, option: str) -> None:
    if option == "real" and node.simulated:
        raise HilError(
            f"--node real, but this node is simulated (profile {node.profile})",
            "Run outside `ascend-hil sim`, with no fake torch_npu or npu-smi on the path.",
        )


def refuse_other_chip(generation: str, soc_name: str) -> None:
    if generation == OTHER:
        raise HilError(
            f"this node's chip, {soc_name}, is none of A2, A3 and A5",
            "Run on one of those; `ascend-hil doctor` describes this one.",
        )
