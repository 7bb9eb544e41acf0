"""Findings about the chips: their kind, their health, who holds them, and which the mask leaves."""

from collections.abc import Iterable, Iterator

from ascend_hil.doctor.model import Facts, NodeProblem
from ascend_hil.node.generations import GENERATIONS
from ascend_hil.node.mask import MASK_VARIABLE
from ascend_hil.node.model import Device, is_busy, is_free, is_healthy, warns

RAY_NOSET_VARIABLE = "RAY_EXPERIMENTAL_NOSET_ASCEND_RT_VISIBLE_DEVICES"


def id_list(devices: Iterable[Device]) -> str:
    return ",".join(str(device.logical_id) for device in devices)


def generation_findings(facts: Facts) -> Iterator[NodeProblem]:
    if facts.devices and facts.generation not in GENERATIONS:
        yield NodeProblem(
            "error",
            "generation",
            f"{facts.soc_name or facts.devices[0].name} is not an A2, A3 or A5 chip, so no check applies to it",
            "Use another node. If this is a new name for one of the three, add it to ascend_hil/data/soc_names.toml.",
        )


def health_findings(facts: Facts) -> Iterator[NodeProblem]:
    for device in facts.devices:
        if is_healthy(device):
            continue
        chip = f" -c {device.chip}" if facts.traits.smi_takes_chip else ""
        yield NodeProblem(
            "error" if device in facts.visible and not warns(device) else "warning",
            "health",
            f"device {device.logical_id} (card {device.card}, chip {device.chip}) reports {device.health}",
            f"Read its error codes with `npu-smi info -t health -i {device.card}{chip}`, "
            f"and leave it out of {MASK_VARIABLE} until it is repaired.",
        )
    if facts.visible and all(map(warns, facts.visible)):
        remedy = f"To accept the warnings, name the devices: `pytest --devices {id_list(facts.visible)}`."
        yield NodeProblem("error", "health", "every device reports Warning, so a run would find none free", remedy)


def occupancy_findings(facts: Facts) -> Iterator[NodeProblem]:
    busy = [device for device in facts.visible if is_busy(device)]
    if not busy:
        return
    free = [device for device in facts.visible if is_free(device)]
    problem = f"these devices are in use: {id_list(busy)}"
    if hidden := [device for device in busy if not device.processes]:
        problem += f" ({id_list(hidden)} by a job that npu-smi does not list here, perhaps in another container)"
    if free:
        yield NodeProblem("warning", "busy", problem, f"Keep to the free ones: `pytest --devices {id_list(free)}`.")
    else:
        yield NodeProblem("error", "busy", problem, "None is free: wait for those jobs, or ask their owners.")


def mask_findings(facts: Facts) -> Iterator[NodeProblem]:
    if facts.mask is None or not facts.devices:
        return
    setting = f"{MASK_VARIABLE}={facts.mask!r}"
    if not facts.visible:
        yield NodeProblem("error", "mask", f"{setting} hides every device, without an error", _mask_remedy(facts))
    elif facts.mask.rstrip(", ") != id_list(facts.visible):
        problem = f"{setting} is silently read as {id_list(facts.visible)}"
        yield NodeProblem("error", "mask", problem, _mask_remedy(facts))
    # https://github.com/verl-project/verl/pull/7507
    if facts.environment.get(RAY_NOSET_VARIABLE) and facts.visible != facts.devices[: len(facts.visible)]:
        yield NodeProblem(
            "warning",
            "ray-mask",
            f"with {RAY_NOSET_VARIABLE} set, verl takes Ray's ids ({id_list(facts.visible)}) for device indices, "
            "which start at 0, so set_device will fail or pick the wrong chip",
            f"Unset {RAY_NOSET_VARIABLE}, or mount only these devices and drop the mask.",
        )


def _mask_remedy(facts: Facts) -> str:
    """The mask that was probably meant, or else the rule."""
    rule = f"It takes logical ids from 0 to {len(facts.devices) - 1}, ascending, with commas and no spaces or ranges."
    words = {word.strip() for word in (facts.mask or "").split(",")}
    for kind, remark in (("logical_id", ""), ("physical_id", " These look like npu-smi's ids.")):
        meant = [device for device in facts.devices if str(getattr(device, kind)) in words]
        if len(meant) == len(words):
            return f"{rule}{remark} Use `export {MASK_VARIABLE}={id_list(meant)}`."
    return rule


def count_findings(facts: Facts) -> Iterator[NodeProblem]:
    if facts.devices and facts.torch_device_count not in (None, len(facts.visible)):
        yield NodeProblem(
            "error",
            "device-count",
            f"torch_npu sees {facts.torch_device_count} devices, but npu-smi and the mask give {len(facts.visible)}",
            "Check that each /dev/davinciN is mounted, and that this user is in the driver's group (HwHiAiUser).",
        )


def paste_findings(facts: Facts) -> Iterator[NodeProblem]:
    if facts.live or facts.smi is None:
        return
    if not facts.smi.whole:
        problem = "the text has no process table, so it may be cut short: devices and their users may be missing"
        yield NodeProblem("note", "paste", problem, "Ask for the whole output of `npu-smi info`.")
    if facts.smi.driver_version is None:
        yield NodeProblem(
            "note", "paste", "the line with the driver's version is missing", "Ask for the first lines too."
        )
    if facts.smi.tables > 1:
        problem = f"the text holds {facts.smi.tables} tables, and only the first was read"
        yield NodeProblem("warning", "paste", problem, "Save the one that you mean in a file of its own.")
