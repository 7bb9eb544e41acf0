"""Which way verl will send weights from the trainer to a colocated rollout, worked out without running it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from ascend_hil.doctor.model import Facts, NodeProblem
from ascend_hil.node.mask import MOUNT_VARIABLE
from ascend_hil.node.versions import IPC_CANN_FLOOR, IPC_DRIVER_FLOOR, at_least, release_of

BUCKET_MB = 2048  # verl's default update_weights_bucket_megabytes


@dataclass(frozen=True)
class WeightPath:
    path: Literal["ipc", "shared-memory", "fails", "unknown"]
    reason: str


def weight_path(facts: Facts) -> WeightPath:
    if facts.live and not (facts.devices and facts.cann_version):
        return WeightPath("fails", "verl needs both npu-smi and CANN's version file")
    if facts.live and not _verl_finds_a_card(facts):
        return WeightPath("fails", "verl asks npu-smi about a card that is not here")
    if not facts.traits.ipc_has_floors and facts.verl.knows_a5:
        return WeightPath("ipc", "A5 is exempt from the version floors")
    floors = {"driver": (facts.driver_version, IPC_DRIVER_FLOOR), "CANN": (facts.cann_version, IPC_CANN_FLOOR)}
    known = {part: (version, floor) for part, (version, floor) in floors.items() if version and release_of(version)}
    if old := [f"{part} {v} is below {floor}" for part, (v, floor) in known.items() if not at_least(v, floor)]:
        return WeightPath("shared-memory", " and ".join(old))
    if unknown := [f"{part} {floor}" for part, (_, floor) in floors.items() if part not in known]:
        return WeightPath("unknown", f"IPC needs {' and '.join(unknown)} or later")
    return WeightPath("ipc", f"driver and CANN meet the floors, {IPC_DRIVER_FLOOR} and {IPC_CANN_FLOOR}")


def _verl_finds_a_card(facts: Facts) -> bool:
    """verl tries card 1, then the first mounted id, then half of that: https://github.com/verl-project/verl/issues/6773"""
    tried = {1}
    first = facts.environment.get(MOUNT_VARIABLE, "").split(",")[0].strip()
    if facts.verl.falls_back_from_card_1 and first.isdecimal() and len(first) < 10:
        tried |= {int(first), int(first) // 2}
    return any(device.card in tried for device in facts.devices)


def card_findings(facts: Facts) -> Iterator[NodeProblem]:
    if not facts.devices or _verl_finds_a_card(facts):
        return
    if not facts.live and facts.smi and not facts.smi.whole and facts.devices[-1].card == 0:
        return  # card 1 may just have been cut off
    remedy = f"Inside the container, `export {MOUNT_VARIABLE}={facts.devices[0].card}`."
    yield NodeProblem(
        "error" if facts.live and facts.verl.version else "warning",
        "card-1",
        f"there is no card 1, so verl's IPC check raises unless {MOUNT_VARIABLE} starts with a plain card id",
        remedy if facts.verl.falls_back_from_card_1 else f"Move to verl 0.8.0 or later. {remedy}",
    )


def ipc_findings(facts: Facts) -> Iterator[NodeProblem]:
    choice = weight_path(facts)
    if choice.path == "shared-memory" and not facts.traits.ipc_has_floors:
        problem = f"verl {facts.verl.version} applies the version floors to A5, so weights go through the host"
        yield NodeProblem("warning", "ipc", problem, "Move to verl 0.9.1 or later.")
    elif choice.path == "shared-memory":
        remedy = f"That is slower but correct. IPC needs driver {IPC_DRIVER_FLOOR} and CANN {IPC_CANN_FLOOR}."
        yield NodeProblem("note", "ipc", f"weights go through the host's shared memory: {choice.reason}", remedy)
    elif choice.path == "ipc" and not facts.traits.ipc_has_floors:
        problem = "verl always uses IPC on A5, but the vendor's documents disagree on whether the 950DT has it"
        yield NodeProblem("note", "ipc", problem, 'Settle it for the node with `pytest -m "a5 and ipc"`.')


def shm_findings(facts: Facts) -> Iterator[NodeProblem]:
    if facts.shm_free_mb is None or facts.shm_free_mb >= BUCKET_MB:
        return
    needed = weight_path(facts).path == "shared-memory"
    user = f"each rank's {BUCKET_MB} MB weight bucket" if needed else "Ray's object store and data loaders"
    yield NodeProblem(
        "error" if needed else "warning",
        "shm",
        f"/dev/shm has {facts.shm_free_mb} MB free, too little for {user}",
        "Start the container with a larger --shm-size, or clear what dead jobs left there.",
    )
